"""Opt-in checks for patterns that the band lets through, over one flat record for each group."""

import math
from collections.abc import Iterable

import numpy as np

from askew.data.arrays import Record
from askew.data.enums import word
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.checks.nelson import NELSON_FIELDS, step_nelson
from askew.scoring.checks.shape import SHAPE_FIELDS, step_shape
from askew.scoring.checks.stuck import STUCK_FIELDS, step_stuck
from askew.v1.spec_pb2 import Check

# All zeros is a group that has seen nothing.
CHECK_STATE = record_type(
    windows=np.int64,
    last_value=np.float64,
    repeats=np.int64,  # windows in a row that have equalled the one before
    **STUCK_FIELDS,
    **NELSON_FIELDS,
    **SHAPE_FIELDS,
)
_PHRASES = {
    "nelson_1": "a window lies over three standard deviations from the expected value",
    "nelson_2": "nine windows in a row lie on one side of the expected value",
    "nelson_3": "six windows in a row rise or fall steadily against the expected value",
    "nelson_4": "fourteen windows in a row go up and down in turn",
    "nelson_5": "two of three windows lie over two standard deviations to one side of the expected value",
    "nelson_6": "four of five windows lie over one standard deviation to one side of the expected value",
    "nelson_7": "fifteen windows in a row lie within one standard deviation of the expected value",
    "nelson_8": "eight windows in a row lie over one standard deviation from the expected value, on both sides",
    "stuck": "the value used to vary and is now stuck",
    "shape": "recent windows are spread around the expected value differently than they used to be",
}
# Bit i of a mask means NAMES[i].
NAMES: tuple[str, ...] = tuple(_PHRASES)
_STUCK, _SHAPE = (1 << NAMES.index(name) for name in ("stuck", "shape"))
_NELSON = _STUCK - 1


@kernel
def step_checks(state: Record, enabled: int, value: float, z: float) -> int:
    """Take a judged window and its residual in standard deviations. Return the enabled checks that hold at it."""
    state.repeats = state.repeats + 1 if state.windows > 0 and value == state.last_value else 0
    state.windows += 1
    state.last_value = value
    if math.isnan(z):  # no error over no spread
        z = 0.0
    holding = 0
    if enabled & _NELSON:
        holding |= step_nelson(state, z)
    if enabled & _STUCK and step_stuck(state):
        holding |= _STUCK
    if enabled & _SHAPE and step_shape(state, z):
        holding |= _SHAPE
    # The residuals of a constant series show only how its model settles.
    always_constant = 0 < state.repeats == state.windows - 1
    return 0 if always_constant else holding & enabled


def describe(mask: int) -> str:
    """Say what the checks in a mask saw, as a phrase for a finding.

    >>> describe(1 << NAMES.index("nelson_2") | 1 << NAMES.index("stuck"))
    'nine windows in a row lie on one side of the expected value; the value used to vary and is now stuck'
    """
    return "; ".join(phrase for bit, phrase in enumerate(_PHRASES.values()) if mask >> bit & 1)


def mask_of(checks: Iterable[int]) -> int:
    """Turn a spec's checks into a mask. `nelson` stands for all eight rules."""
    chosen = {word(Check, check) for check in checks}
    return sum(1 << bit for bit, name in enumerate(NAMES) if {name, name.partition("_")[0]} & chosen)

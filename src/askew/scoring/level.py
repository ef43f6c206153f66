"""The slowly moving level that a model's output sits on, and the usual size of an error around their sum."""

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.data.state import record_type

LEVEL = record_type(
    level=np.float64,
    level_gain=np.float64,
    spread_floor=np.float64,
    spread_base=np.float64,
    spread_slope=np.float64,
    held_level=np.float64,  # where the level would be if the present incident were normal
    held=np.bool_,
)
_LARGEST_PULL = 3.0  # in spreads
_HELD_GAIN = 0.2


@kernel
def spread_at(state: Record, output: float) -> float:
    return float(max(state.spread_floor, state.spread_base + state.spread_slope * output))


@kernel
def follow(state: Record, residual: float, spread: float, hold: bool) -> None:
    """Learn from a window's value less the model's output. A window of an incident is held, and teaches nothing."""
    if not hold:
        pull = _LARGEST_PULL * spread
        state.level += state.level_gain * min(max(residual - state.level, -pull), pull)
    elif state.held:
        state.held_level += _HELD_GAIN * (residual - state.held_level)
    else:
        state.held_level = residual
    state.held = hold


@kernel
def accept_held(state: Record) -> None:
    if state.held:
        state.level, state.held = state.held_level, False

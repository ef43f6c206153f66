"""A change in the distribution of residuals: a recent histogram against the group's long-run one.

It needs some dozens of windows to tell, and in time takes a lasting change as normal.
"""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel

SHAPE_FIELDS = {
    **{f"{memory}_{number}": np.float32 for memory in ("recent", "usual") for number in range(7)},
    "shape_windows": np.float32,  # stops at _USUAL_WINDOWS
    "last_place": np.float32,
    "place_mean": np.float32,
    "place_square": np.float32,
    "move_square": np.float32,
    "reshaped_windows": np.int32,
}
_RECENT_WINDOWS, _USUAL_WINDOWS, _FEWEST_WINDOWS = 64, 2000, 200
_NEW_NORMAL_WINDOWS = 500
_BIN_WIDTH = 0.75  # in standard deviations
# Set by simulation on Gaussian and t3 noise.
_CHANGED = 0.085
_TINY = 1e-9


@kernel
def step_shape(state: Record, z: float) -> bool:
    """Take a residual, and say whether the recent ones are distributed differently from the usual."""
    state.shape_windows = min(state.shape_windows + 1, _USUAL_WINDOWS)
    slow = 1 / state.shape_windows
    gains = max(slow, 1 / _RECENT_WINDOWS), slow
    place = min(max(z / _BIN_WIDTH + 3, 0.0), 6.0)
    # A kernel cannot loop over a record's fields.
    state.recent_0, state.usual_0, gap_0 = _step_bin(state.recent_0, state.usual_0, place, gains)
    state.recent_1, state.usual_1, gap_1 = _step_bin(state.recent_1, state.usual_1, place - 1, gains)
    state.recent_2, state.usual_2, gap_2 = _step_bin(state.recent_2, state.usual_2, place - 2, gains)
    state.recent_3, state.usual_3, gap_3 = _step_bin(state.recent_3, state.usual_3, place - 3, gains)
    state.recent_4, state.usual_4, gap_4 = _step_bin(state.recent_4, state.usual_4, place - 4, gains)
    state.recent_5, state.usual_5, gap_5 = _step_bin(state.recent_5, state.usual_5, place - 5, gains)
    state.recent_6, state.usual_6, gap_6 = _step_bin(state.recent_6, state.usual_6, place - 6, gains)
    divergence = (gap_0 + gap_1 + gap_2 + gap_3 + gap_4 + gap_5 + gap_6) * _step_independence(state, place, slow)
    # It ends well below where it starts, so that one change is seldom more than one finding.
    limit = _CHANGED / 5 if state.reshaped_windows else _CHANGED
    reshaped = state.shape_windows >= _FEWEST_WINDOWS and divergence > limit
    state.reshaped_windows = state.reshaped_windows + 1 if reshaped else 0
    if state.reshaped_windows >= _NEW_NORMAL_WINDOWS:
        # Start again: left to fade, the old shape would hover around the limit for thousands of windows.
        state.shape_windows = 0
    return bool(reshaped)


@kernel
def _step_bin(recent: float, usual: float, distance: float, gains: tuple[float, float]) -> tuple[float, float, float]:
    """Return the bin's new shares, and its term of the divergence: four times the squared Hellinger distance."""
    # Neighbouring bins share a residual, so that the few values of a count do not jump between them.
    weight = max(1 - abs(distance), _TINY)
    recent += gains[0] * (weight - recent)
    usual += gains[1] * (weight - usual)
    return recent, usual, 2 * (math.sqrt(recent) - math.sqrt(usual)) ** 2


@kernel
def _step_independence(state: Record, place: float, gain: float) -> float:
    """Return one less the lag-one autocorrelation, at most 1. Residuals that follow each other are less evidence."""
    move = place - state.last_place if state.shape_windows > 1 else 0.0
    state.last_place = place
    state.move_square += gain * (move**2 - state.move_square)
    state.place_mean += gain * (place - state.place_mean)
    state.place_square += gain * (place**2 - state.place_square)
    variance = state.place_square - state.place_mean**2
    return float(min(state.move_square / max(2 * variance, _TINY), 1.0))

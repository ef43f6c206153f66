"""Nelson's eight rules for control charts. They assume independent Gaussian residuals."""

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel

# Each trail has a bit for each of the last 16 windows, with the newest lowest.
_TRAILS = ("above", "below", "above_1", "below_1", "above_2", "below_2", "rose", "fell")
NELSON_FIELDS = {"last_z": np.float64, **dict.fromkeys(_TRAILS, np.uint16)}


@kernel
def step_nelson(state: Record, z: float) -> int:
    """Return a bit for each rule that the windows up to this one meet, with rule 1 lowest."""
    state.above, state.below = _push(state.above, z > 0), _push(state.below, z < 0)
    state.above_1, state.below_1 = _push(state.above_1, z > 1), _push(state.below_1, z < -1)
    state.above_2, state.below_2 = _push(state.above_2, z > 2), _push(state.below_2, z < -2)
    state.rose = _push(state.rose, state.windows > 1 and z > state.last_z)
    state.fell = _push(state.fell, state.windows > 1 and z < state.last_z)
    state.last_z = z

    far = state.above_1 | state.below_1
    rules = (
        abs(z) > 3,
        _all(state.above, 9) or _all(state.below, 9),
        # n windows make n - 1 moves, and n - 2 turns.
        _all(state.rose, 5) or _all(state.fell, 5),
        _all(state.rose & (state.fell >> 1) | state.fell & (state.rose >> 1), 12),
        _count(state.above_2, 3) >= 2 or _count(state.below_2, 3) >= 2,
        _count(state.above_1, 5) >= 4 or _count(state.below_1, 5) >= 4,
        # Fifteen equal values are a flat series, and say nothing of its spread.
        state.windows >= 15 and _all(~far, 15) and state.repeats < 14,
        _all(far, 8) and not _all(state.above_1, 8) and not _all(state.below_1, 8),
    )
    holding = 0
    for bit, holds in enumerate(rules):
        holding |= holds << bit
    return holding


@kernel
def _push(trail: int, newest: bool) -> int:
    return (trail << 1 | newest) & 0xFFFF


@kernel
def _all(trail: int, windows: int) -> bool:
    wanted = (1 << windows) - 1
    return trail & wanted == wanted


@kernel
def _count(trail: int, windows: int) -> int:
    count = 0
    for age in range(windows):
        count += trail >> age & 1
    return count

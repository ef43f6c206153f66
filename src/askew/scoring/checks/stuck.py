"""A value that repeats for much longer than its own past makes plausible."""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel

STUCK_FIELDS = {
    "repeat_count": np.float64,  # fading, as is the next
    "change_count": np.float64,
    "run_surprise": np.float64,  # minus the log of the chance of the present run of repeats
    "run_repeats": np.float64,
    "longest_repeats": np.float64,  # among the runs that have ended
}
_KEPT = 1 - 1 / 2000
# Far beyond any false alarm rate, because repeats cluster: a zero follows a zero more often than a three a three.
_IMPLAUSIBLE = math.log(1e12)
# A pause such as a nightly one is remembered if it comes back within about 25 times its length.
_FORGOTTEN_PER_CHANGE = 1 / 50


@kernel
def step_stuck(state: Record) -> bool:
    """Take the window that `state.repeats` has counted, and say whether the value is stuck."""
    state.repeat_count *= _KEPT
    state.change_count *= _KEPT
    if state.repeats == 0:
        state.change_count += 1
        state.longest_repeats = max(state.longest_repeats - _FORGOTTEN_PER_CHANGE, state.run_repeats)
        state.run_surprise = state.run_repeats = 0.0
        return False
    # Laplace's rule of succession, so that a short past needs a longer run.
    state.run_surprise -= math.log((state.repeat_count + 1) / (state.repeat_count + state.change_count + 2))
    state.repeat_count += 1
    state.run_repeats += 1
    return bool(state.run_surprise > _IMPLAUSIBLE and state.run_repeats > 2 * state.longest_repeats)

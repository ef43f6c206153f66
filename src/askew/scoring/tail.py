"""How surprising a distance from the expected value is, on one side of it.

Surprise is minus the natural logarithm of the share of that side's normal windows that lie farther out. Beyond
`start` it follows a generalised Pareto tail; up to there, a parabola that is close to the normal law's.
"""

import math

import numpy as np

from askew.data.arrays import Floats, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type

TAIL_FIELDS = ("start", "start_surprise", "scale", "shape")
# `edge` is the distance at which the band ends.
TAIL = record_type(**dict.fromkeys([*TAIL_FIELDS, "edge"], np.float64))
ABOVE, BELOW = 0, 1
LEAST_SHAPE = 1e-6  # stands for an exponential tail, without a case of its own
_LINEAR_SHARE = 0.4
_FARTHEST = 1e100


@kernel
def surprise_at(tail: Record, distance: float) -> float:
    if distance < tail.start:
        share = distance / tail.start
        return float(tail.start_surprise * share * (_LINEAR_SHARE + (1 - _LINEAR_SHARE) * share))
    excess = min((distance - tail.start) / tail.scale, _FARTHEST)
    return float(tail.start_surprise + math.log1p(tail.shape * excess) / tail.shape)


def distance_at(tails: Records, surprise: float) -> Floats:
    """Invert `surprise_at` for many tails."""
    excess = np.maximum(surprise - tails["start_surprise"], 0)
    beyond = tails["scale"] * np.expm1(tails["shape"] * excess) / tails["shape"]
    height, square_share = np.clip(surprise / tails["start_surprise"], 0, 1), 1 - _LINEAR_SHARE
    share = (np.sqrt(_LINEAR_SHARE**2 + 4 * square_share * height) - _LINEAR_SHARE) / (2 * square_share)
    return np.asarray(tails["start"] * share + beyond)

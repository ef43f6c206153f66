"""How far each signal may go, and how rare it is to come that near.

A window's strangeness is its largest signal as a share of that signal's edge, so 1 is where an incident opens.
"""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.data.state import record_type

# For one signal and side.
LIMIT = record_type(
    edge=np.float32,
    record=np.float32,  # the farthest that it has gone
    pending=np.float32,  # the farthest in the open incident, which counts once that is over
)

# The strangeness that these shares of normal windows exceed.
KNOT_SHARES = (0.5, 0.1, 0.01)
KNOT_FIELDS = ("strangeness_p50", "strangeness_p90", "strangeness_p99")
RARITY = record_type(**dict.fromkeys(KNOT_FIELDS, np.float64), positive=np.bool_)
_HALF, _TENTH, _HUNDREDTH = (-math.log(share) for share in KNOT_SHARES)
_LEAST_STEEPNESS, _MOST_STEEPNESS = 3.0, 20.0


@kernel
def surprise_at(rarity: Record, alarm_surprise: float, strangeness: float) -> float:
    """Return minus the natural logarithm of the share of normal windows that are stranger."""
    if strangeness > 1:
        steepness = (alarm_surprise - _HUNDREDTH) / -math.log(rarity.strangeness_p99)
        return alarm_surprise + min(max(steepness, _LEAST_STEEPNESS), _MOST_STEEPNESS) * math.log(strangeness)
    low, low_surprise = 0.0, 0.0
    for high, high_surprise in (
        (rarity.strangeness_p50, _HALF),
        (rarity.strangeness_p90, _TENTH),
        (rarity.strangeness_p99, _HUNDREDTH),
        (1.0, alarm_surprise),
    ):
        if strangeness <= high:
            between = low_surprise + (high_surprise - low_surprise) * (strangeness - low) / (high - low)
            return float(min(between, alarm_surprise))
        low, low_surprise = high, high_surprise
    return alarm_surprise

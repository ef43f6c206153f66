"""The records that a response to drivers is made of. `regression.proto` explains their fields."""

import numpy as np

from askew.data.arrays import Floats, Record
from askew.data.kernel import kernel
from askew.data.state import record_type

TERM = record_type(driver=np.int64, lag=np.int64, span=np.int64, weight=np.float64)
BEND = record_type(
    form=np.int64, term=np.int64, knot=np.float64, partner=np.int64, partner_knot=np.float64, weight=np.float64
)
NODE = record_type(term=np.int64, skip=np.int64, threshold=np.float64, value=np.float64)

ABOVE, BELOW, STEP, PRODUCT = range(4)
LEAF = -1


@kernel
def bend_at(bend: Record, readings: Floats) -> float:
    """Give a bend's value, without its weight, from the readings of the group's terms."""
    past: float = readings[bend.term] - bend.knot
    if bend.form == PRODUCT:
        return float(past * (readings[bend.partner] - bend.partner_knot))
    if np.isnan(past):
        return past
    if bend.form == STEP:
        return 1.0 if past > 0 else 0.0
    return max(past if bend.form == ABOVE else -past, 0.0)

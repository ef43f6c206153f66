"""Percentiles from logarithmic buckets.

A bucket's key is the leading bits of its values, which gives 128 buckets from each power of two to the next. It keeps
its weight and its lowest and highest value. A sketch with too many buckets merges them in pairs, as in UDDSketch. None
of this depends on the order of the values.
"""

import numpy as np

from askew.data.arrays import Array, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.windows.items import add, detach, find, release
from askew.windows.lanes import NONE
from askew.windows.records import HIGHEST, LOWEST

_MANTISSA_BITS, _BITS_KEPT = 52, 7
RELATIVE_ERROR = 2.0**-_BITS_KEPT
MOST_BUCKETS = 4096
# Beside each item.
BUCKET = record_type(weight=np.float64, low=np.float64, high=np.float64)


@kernel
def add_values(sketches: Records, slots: Array, items: Records, buckets: Records, owners: Ints, values: Floats) -> None:
    for row in range(len(owners)):
        if owners[row] != NONE:
            # Adding zero turns -0.0 into 0.0.
            add_weight(sketches, slots, items, buckets, owners[row], values[row] + 0.0, 1.0)


@kernel
def add_weight(
    sketches: Records, slots: Array, items: Records, buckets: Records, owner: int, value: float, weight: float
) -> None:
    """Count a value `weight` times."""
    sketch = sketches[owner]
    size = int(np.float64(abs(value)).view(np.int64)) >> (_MANTISSA_BITS - _BITS_KEPT + sketch.level)
    _merge(sketches, slots, items, buckets, owner, -1 - size if value < 0 else size, weight, value, value)
    while sketch.length > MOST_BUCKETS:
        sketch.level += 1
        at = detach(sketches, slots, items, owner)
        while at != NONE:
            key, old = items[at].key, buckets[at]
            at = release(items, at)
            _merge(sketches, slots, items, buckets, owner, key >> 1, old.weight, old.low, old.high)


@kernel
def _merge(
    sketches: Records,
    slots: Array,
    items: Records,
    buckets: Records,
    owner: int,
    key: int,
    weight: float,
    low: float,
    high: float,
) -> None:
    at = find(slots, items, owner, key)
    if at == NONE:
        bucket = buckets[add(sketches, slots, items, owner, key)]
        bucket.weight, bucket.low, bucket.high = weight, low, high
    else:
        bucket = buckets[at]
        bucket.weight, bucket.low, bucket.high = bucket.weight + weight, min(bucket.low, low), max(bucket.high, high)


@kernel
def percentile(items: Records, buckets: Records, first: int, share: float) -> float:
    """Interpolate between the two nearest ranks, taking a bucket's values to be evenly spread."""
    total, lowest, highest, at = 0.0, first, first, first
    while at != NONE:
        total += buckets[at].weight
        lowest = at if items[at].key < items[lowest].key else lowest
        highest = at if items[at].key > items[highest].key else highest
        at = items[at].sibling
    rank, below, following = share * max(total - 1, 0.0), 0.0, NONE
    # The buckets are in no order, so each pass halves the range of keys that holds the rank.
    while lowest != highest:
        weight, left, right = _split(items, buckets, first, (items[lowest].key + items[highest].key) >> 1)
        if weight > rank:
            highest, following = left, right
        else:
            lowest, below = right, weight
    bucket = buckets[lowest]
    beyond = rank - below - (bucket.weight - 1)
    if beyond < 0:
        return float(bucket.low + (bucket.high - bucket.low) * ((rank - below) / (bucket.weight - 1)))
    if following == NONE:
        return float(bucket.high)
    return float(bucket.high * (1 - beyond) + buckets[following].low * beyond)


@kernel
def _split(items: Records, buckets: Records, first: int, middle: int) -> tuple[float, int, int]:
    """Return the weight up to a key, and the nearest item on each side."""
    weight, at, left, right, left_key, right_key = 0.0, first, NONE, NONE, LOWEST, HIGHEST
    while at != NONE:
        key = items[at].key
        weight += buckets[at].weight * (key <= middle)
        if left_key < key <= middle:
            left, left_key = at, key
        if middle < key < right_key:
            right, right_key = at, key
        at = items[at].sibling
    return weight, left, right

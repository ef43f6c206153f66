"""Distinct counts by adaptive sampling (Wegman; analysed by Flajolet, 1990).

A sketch keeps every value's hash until there are too many, and from then on those that end in `level` zero bits. What
is kept depends on the set of values alone.
"""

import numpy as np

from askew.data.arrays import Array, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.windows.items import add, detach, find, release, scramble
from askew.windows.lanes import NONE

EXACT_UP_TO = 1 << 14
# Without it zero, a common value, would be in every sample.
_SALT = np.uint64(0x2545F4914F6CDD1D)


@kernel
def add_values(sketches: Records, slots: Array, items: Records, owners: Ints, values: Floats) -> None:
    for row in range(len(owners)):
        owner = owners[row]
        sketch = sketches[owner]
        # Adding zero turns -0.0 into 0.0.
        key = int(np.int64(scramble(scramble(np.float64(values[row] + 0.0).view(np.uint64)) ^ _SALT)))
        if owner == NONE or not _sampled(sketch, key) or find(slots, items, owner, key) != NONE:
            continue
        add(sketches, slots, items, owner, key)
        while sketch.length > EXACT_UP_TO:
            sketch.level += 1
            at = detach(sketches, slots, items, owner)
            while at != NONE:
                key = items[at].key
                at = release(items, at)
                if _sampled(sketch, key):
                    add(sketches, slots, items, owner, key)


@kernel
def _sampled(sketch: Record, key: int) -> bool:
    return bool(key & ((1 << sketch.level) - 1) == 0)


@kernel
def count(sketch: Record) -> float:
    return float(sketch.length * 2.0**sketch.level)

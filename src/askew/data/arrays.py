"""Names for the array types that pass between layers, and runs of flags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

# One row, and an array of rows, of a structured dtype. Kernels reach fields as attributes, which has no static type.
Record = Any
Records = Any


def runs(flags: Flags) -> Ints:
    """Give the start and the end, which is excluded, of each run of true flags.

    >>> runs(np.array([True, True, False, True])).tolist()
    [[0, 2], [3, 4]]
    """
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

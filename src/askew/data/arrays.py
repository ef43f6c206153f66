"""Names for the array types that pass between layers."""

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

"""Checks on the parameters in a version."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from askew.data.arrays import Array
from askew.errors import InvalidInput


def require_sound(holds: object, what: str) -> None:
    """Parameters come from another process, and kernels check no bounds."""
    if not holds:
        raise InvalidInput(f"The version's {what} are damaged. Train the monitor again.")


def sound_column(field: Sequence[Any], dtype: DTypeLike, length: int, what: str, least: float = -np.inf) -> Array:
    column = np.array(field, dtype)
    require_sound(len(column) == length and np.isfinite(column).all() and (column >= least).all(), what)
    return column

"""A lone record, such as settings, that Python and kernels both use at every step."""

import ctypes
from functools import cache

import numba
import numpy as np
from numba.extending import typeof_impl

from askew.data.arrays import Record


def with_attributes(row: Record) -> Record:
    """Give a view of a row, whose fields are plain numbers. It is read ten times as fast, and passed thrice as fast.

    >>> rows = np.zeros(1, np.dtype([("on", np.bool_), ("count", np.int64)], align=True))
    >>> with_attributes(rows[0]).count += 2
    >>> rows.tolist()
    [(False, 2)]
    """
    memory = np.asarray(row).reshape(1).view(np.uint8).data
    view: Record = _structure(row.dtype).from_buffer(memory)
    view.data = memory
    return view


@cache
def _structure(dtype: np.dtype[np.void]) -> type[ctypes.Structure]:
    class Structure(ctypes.Structure):
        # Numba looks for a record's memory in `data`.
        __slots__ = ("data",)
        _fields_ = [(name, np.ctypeslib.as_ctypes_type(dtype[name])) for name in dtype.names or ()]

    assert ctypes.sizeof(Structure) == dtype.itemsize, "The record must come from `record_type`."
    typeof_impl.register(Structure, lambda *_: numba.from_dtype(dtype))
    return Structure

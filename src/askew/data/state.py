"""State as arrays of records: stepped by kernels, and saved a field at a time."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from askew.data.arrays import CACHE_LINE, Array, Ints, Records

_WORTH_FREEING = 16 << 20


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def _aligned_zeros(length: int, dtype: np.dtype[np.void]) -> Records:
    """Start at a line of the processor's cache, so that no record lies on more lines than it must."""
    memory = np.zeros(length * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(length, dtype, memory, -memory.ctypes.data % CACHE_LINE)


class Table:
    """A growing array of records. `rows` is replaced when it grows, so do not keep it across `grow`."""

    def __init__(self, dtype: np.dtype[np.void], length: int = 0, **defaults: float) -> None:
        self._defaults = defaults
        self._buffer = np.zeros(0, dtype)
        self.rows: Records = self._buffer
        self.grow(length)

    def __len__(self) -> int:
        return len(self.rows)

    def grow(self, length: int) -> None:
        """Have at least this many rows; new ones hold the defaults."""
        known = len(self.rows)
        if length <= known:
            return
        if length > len(self._buffer):
            self._buffer = _aligned_zeros(max(length, known + known // 2), self._buffer.dtype)
            self._buffer[:known].view(np.uint8)[:] = self.rows.view(np.uint8)
        self.rows = self._buffer[:length]
        for field, default in self._defaults.items():
            self.rows[field][known:] = default

    def replace(self, rows: Records) -> None:
        """Hold these rows, which must be a copy, instead. Unless it is far too large, the memory is used again."""
        if len(rows) <= len(self._buffer) and self._buffer.nbytes <= 4 * rows.nbytes + _WORTH_FREEING:
            self.rows[len(rows) :].view(np.uint8)[:] = 0
            self.rows = self._buffer[: len(rows)]
            self.rows.view(np.uint8)[:] = rows.view(np.uint8)
        else:
            self.rows = self._buffer = rows

    def keep(self, places: Ints) -> None:
        """Keep the rows at these rising places. Those beyond its end, which it has yet to grow to, are passed over."""
        self.replace(self.rows[places[: np.searchsorted(places, len(self))]])

    def save(self, name: str, length: int | None = None) -> dict[str, Array]:
        """Copy the rows. The copy is one block of memory, so that the caller is held up as briefly as can be."""
        if not len(self.rows):
            return {}
        copy = self.rows[:length].view(np.uint8).copy().view(self.rows.dtype)
        return {f"{name}.{field}": copy[field] for field in copy.dtype.names}

    def load(self, name: str, saved: Mapping[str, Array]) -> None:
        """Take saved rows. A field that was added since keeps its default, so adding one needs no migration."""
        for field in self.rows.dtype.names:
            if (column := saved.get(f"{name}.{field}")) is not None:
                self.grow(len(column))
                self.rows[field][: len(column)] = column


class Growing:
    """An array that grows at its end. `values` is replaced in one step, so other threads may read it meanwhile."""

    def __init__(self, dtype: DTypeLike, values: ArrayLike = ()) -> None:
        self.values: Array = np.array(values, dtype)
        self._buffer = self.values

    def __len__(self) -> int:
        return len(self.values)

    def extend(self, values: ArrayLike) -> None:
        new, known = np.asarray(values, self._buffer.dtype), len(self.values)
        if (end := known + len(new)) > len(self._buffer):
            self._buffer = np.zeros(max(end, known + known // 2), self._buffer.dtype)
            self._buffer[:known] = self.values
        self._buffer[known:end] = new
        self.values = self._buffer[:end]


def save_tables(prefix: str, tables: Mapping[str, Table]) -> dict[str, Array]:
    return {key: column for name, table in tables.items() for key, column in table.save(f"{prefix}.{name}").items()}


def load_tables(prefix: str, tables: Mapping[str, Table], saved: Mapping[str, Array]) -> None:
    for name, table in tables.items():
        table.load(f"{prefix}.{name}", saved)


def pack_json(value: object) -> Array:
    """Save the little state that is not records beside the arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack_json(saved: Array) -> Any:
    return json.loads(saved.tobytes())

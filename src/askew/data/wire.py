"""Arrays into and out of protobuf messages, with no Python object per element."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from numpy.typing import ArrayLike
from pcodec import ChunkConfig, standalone

from askew.data.arrays import Array, Ints
from askew.errors import InvalidInput
from askew.v1.storage_pb2 import Column, Columns

Filled = TypeVar("Filled", bound=Message)

_PACKED_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: "<f8",
    FieldDescriptor.TYPE_FLOAT: "<f4",
    FieldDescriptor.TYPE_SFIXED64: "<i8",
    FieldDescriptor.TYPE_SFIXED32: "<i4",
    FieldDescriptor.TYPE_BOOL: "?",
}
_LENGTH_DELIMITED = 2
# The default, 8, takes twice as long on small chunks to save a twentieth of their size.
_COMPRESSION = ChunkConfig(compression_level=4)
# Bits are only packed, which takes a third of the time and up to twice the room.
_HASTY_COMPRESSION = ChunkConfig(compression_level=0)
_MOST_RAW, _MOST_RAW_IF_SHORT_LIVED = 4, 64
_SCALES = 10.0 ** np.arange(10)
_LEAST_SCALED, _VALUES_TRIED = 256, 32
_NUMBERS = re.compile(r"\|[biu]1|<[iuf][248]")
# Of pcodec's standalone format: "pco!", its version and a type; then six bits for the width of a count, and the count.
_PCO_COUNT = slice(6, 15)
# A constant column comes to half of this.
_MOST_VALUES_PER_BYTE = 1 << 15


def fill(message: Filled, **columns: ArrayLike) -> Filled:
    """Append arrays to packed repeated fields. Their wire form is the array's own memory behind a short header."""
    parts: list[Any] = []
    for name, column in columns.items():
        field = message.DESCRIPTOR.fields_by_name[name]
        array = np.ascontiguousarray(column, _PACKED_TYPES[field.type]).reshape(-1)
        parts += [varint(field.number << 3 | _LENGTH_DELIMITED), varint(array.nbytes), array.data]
    message.MergeFromString(b"".join(parts))
    return message


def as_field(number: int, message: bytes) -> bytes:
    """Return what, put behind another message's bytes, makes this message its field."""
    return varint(number << 3 | _LENGTH_DELIMITED) + varint(len(message)) + message


def ended_sizes(joined: Array) -> Ints:
    """Give the bytes of each of some joined texts, with the zero that ends it."""
    ends: Ints = (joined == 0).nonzero()[0] + 1
    ends[1:] -= ends[:-1]
    return ends


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def pack_columns(
    arrays: Mapping[str, Array] | Iterable[tuple[str, Array]],
    into: Columns | None = None,
    *,
    short_lived: bool = False,
    hasty: bool = False,
) -> Columns:
    """Compressing takes some time however short the column, which is not worth it for what is soon replaced."""
    most_raw = _MOST_RAW_IF_SHORT_LIVED if short_lived else _MOST_RAW
    compression = _HASTY_COMPRESSION if hasty else _COMPRESSION
    columns = Columns() if into is None else into
    for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
        column = columns.columns.add()
        column.name, column.dtype = name, array.dtype.str
        if len(array) > most_raw and array.itemsize > 1:
            if array.dtype == np.float64 and len(array) >= _LEAST_SCALED and not hasty:
                array, column.scale = _as_whole_numbers(array)
            column.pco = standalone.simple_compress(np.ascontiguousarray(array), compression)
        else:
            column.raw = array.tobytes()
    return columns


def _as_whole_numbers(values: Array) -> tuple[Array, int]:
    """Values of few decimals compress faster and better so. The scale is 0, and they stay, unless every bit is kept."""
    tried = values[:: len(values) // _VALUES_TRIED, None]
    with np.errstate(over="ignore", invalid="ignore"):
        for scale in _SCALES[(np.rint(tried * _SCALES) / _SCALES == tried).all(axis=0)][:1]:
            whole = np.rint(values * scale).astype(np.int64)
            if np.array_equal((whole / scale).view(np.int64), values.view(np.int64)):
                return whole, int(scale)
    return values, 0


def unpack_columns(columns: Columns) -> dict[str, Array]:
    return {column.name: _unpack(column) for column in columns.columns}


def _unpack(column: Column) -> Array:
    with suppress(ValueError, RuntimeError, TypeError):
        if column.scale:
            if column.dtype == "<f8":
                return _decompress(column.pco, "<i8") / column.scale
        elif _NUMBERS.fullmatch(column.dtype):
            return (
                _decompress(column.pco, column.dtype)
                if column.HasField("pco")
                else np.frombuffer(column.raw, column.dtype)
            )
    raise InvalidInput(f"The stored column {column.name[:100]!r} is damaged.")


def _decompress(data: bytes, dtype: str) -> Array:
    """Left to itself, pcodec reserves whatever the header asks for, and ends the process if it cannot."""
    bits = int.from_bytes(data[_PCO_COUNT], "little")
    count = (bits >> 6) & ((2 << (bits & 63)) - 1)
    if count > _MOST_VALUES_PER_BYTE * len(data):
        raise ValueError
    progress = standalone.simple_decompress_into(data, array := np.empty(count, dtype))
    if not progress.finished or progress.n_processed != count:
        raise ValueError
    return array

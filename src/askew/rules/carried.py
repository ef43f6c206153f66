"""The bytes that a rule keeps of each event, so that a match can show it.

First comes the actor's key: each of its texts and a TEXT mark. Then each other field: its name, a mark for its form,
and either eight bytes or a text and a TEXT mark. No mark can occur in UTF-8.
"""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from askew.data.arrays import Array, Ints
from askew.data.cells import to_text
from askew.data.kernel import kernel
from askew.data.wire import ended_sizes
from askew.rules.journal import copy_bytes
from askew.v1.events_pb2 import Field

LONGEST_TEXT = 200
_TEXT, _DOUBLE, _INTEGER = b"\xff", b"\xfe", b"\xfd"
_FIELD = re.compile(rb"([^\xfd-\xff]*)(?:\xff([^\xff]*)\xff|\xfe(.{8})|\xfd(.{8}))", re.DOTALL)
# Python goes through fewer texts before polars has made its plan.
_WORTH_A_QUERY = 1000


class Cells(NamedTuple):
    """A column as bytes, and where in them each row's are. A row that has no value has the size 0."""

    data: Array
    starts: Ints
    sizes: Ints
    before: bytes = b""
    after: bytes = b""


def text_cells(column: pl.Series, sent: Field | None = None, longest: int | None = None) -> Cells:
    """`sent` is the field that the column was decoded from, if it has joined texts and codes."""
    cells = _decoded_cells(column) if sent is None else _sent_cells(sent)
    if longest is not None and cells.sizes.max(initial=0) > longest:
        return _decoded_cells(column.str.head(longest))
    return cells


def _sent_cells(field: Field) -> Cells:
    data, codes = np.frombuffer(field.joined_texts.encode(), np.uint8), np.asarray(field.codes, np.int64)
    sizes = ended_sizes(data)
    return Cells(data, (sizes.cumsum() - sizes).take(codes), (sizes - 1).take(codes), after=_TEXT)


def _decoded_cells(column: pl.Series) -> Cells:
    if len(column) < _WORTH_A_QUERY:
        texts = [text.encode() if text else b"" for text in column.to_list()]
        data, sizes = b"".join(texts), np.fromiter(map(len, texts), np.int64, len(texts))
    else:
        counts = column.str.len_bytes()
        sizes = (counts.fill_null(0) if counts.has_nulls() else counts).to_numpy().astype(np.int64)
        data = column.str.join("")[0].encode()
    return Cells(np.frombuffer(data, np.uint8), sizes.cumsum() - sizes, sizes, after=_TEXT)


def field_cells(column: pl.Series, sent: Field | None = None) -> Cells:
    name = column.name.encode()
    if column.dtype not in (pl.Float64, pl.Int64):
        return text_cells(to_text(column), sent, LONGEST_TEXT)._replace(before=name + _TEXT)
    sizes = 8 * column.is_not_null().to_numpy().astype(np.int64) if column.has_nulls() else np.full(len(column), 8)
    values = (column.fill_null(0) if column.has_nulls() else column).to_numpy()
    mark = _DOUBLE if column.dtype == pl.Float64 else _INTEGER
    return Cells(np.frombuffer(values.tobytes(), np.uint8), np.arange(0, values.nbytes, 8), sizes, name + mark)


def pack(keys: Sequence[Cells], fields: Sequence[Cells], events: Array) -> Array:
    """Lay the cells out row by row, and note in the events where theirs are."""
    sizes = np.zeros(len(events), np.int64)
    for position, cells in enumerate((*keys, *fields), start=1):
        _add_sizes(cells.sizes, len(cells.before + cells.after), sizes)
        if position == len(keys):
            events["key_size"] = sizes
    places = np.cumsum(sizes) - sizes
    events["text"], events["size"], text = places, sizes, np.empty(sizes.sum(), np.uint8)
    for cells in (*keys, *fields):
        before, after = (np.frombuffer(mark, np.uint8) for mark in (cells.before, cells.after))
        _write(cells.data, cells.starts, cells.sizes, before, after, places, text)
    return text


def unpack_key(key: bytes) -> list[str]:
    return [text.decode() for text in key.split(_TEXT)[:-1]]


def unpack_fields(fields: bytes) -> dict[str, str]:
    return {name.decode(): _as_text(*forms) for name, *forms in _FIELD.findall(fields)}


def _as_text(text: bytes, double: bytes, integer: bytes) -> str:
    if double:
        return repr(struct.unpack("<d", double)[0]).removesuffix(".0")
    return str(struct.unpack("<q", integer)[0]) if integer else text.decode()


@kernel
def _add_sizes(sizes: Ints, marks: int, totals: Ints) -> None:
    for row in range(len(sizes)):
        totals[row] += sizes[row] + marks if sizes[row] else 0


@kernel
def _write(data: Array, starts: Ints, sizes: Ints, before: Array, after: Array, places: Ints, text: Array) -> None:
    for row in range(len(sizes)):
        size, place = sizes[row], places[row]
        if size:
            copy_bytes(before, 0, text, place, len(before))
            copy_bytes(data, starts[row], text, place + len(before), size)
            copy_bytes(after, 0, text, place + len(before) + size, len(after))
            places[row] += len(before) + size + len(after)

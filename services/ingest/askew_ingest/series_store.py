"""The stored list of series. Each row stands for a range of handles, and holds the series that are left of it."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Flags, Ints
from askew.data.spellings import joined, separated
from askew.runtime.migrations import DamagedStore
from askew_ingest.schema import SERIES

_STORED_TOGETHER, _ROWS_LOADED_AT_ONCE = 1000, 100
_NUMBER = np.dtype("<i4")
_IN_ORDER = SERIES.select().order_by(SERIES.c.last_handle)
_NEXT_ROWS = _IN_ORDER.where(SERIES.c.last_handle > sa.bindparam("after")).limit(_ROWS_LOADED_AT_ONCE)
_REVISION = sa.select(sa.func.coalesce(sa.func.max(SERIES.c.revision), 0))


@dataclass(frozen=True)
class Stretch:
    """All the series that there are from one handle to another, both included."""

    first_handle: int
    last_handle: int
    handles: Ints
    seats: Ints
    spellings: Sequence[bytes]

    def where(self, kept: Flags) -> Self:
        spellings = list(compress(self.spellings, kept.tolist()))
        return type(self)(self.first_handle, self.last_handle, self.handles[kept], self.seats[kept], spellings)


def revision_of(connection: sa.Connection) -> int:
    """It rises with each deletion."""
    return int(connection.execute(_REVISION).scalar_one())


def added_after(connection: sa.Connection, handle: int) -> Iterator[Stretch]:
    while rows := connection.execute(_NEXT_ROWS, {"after": handle}).all():
        stretch = _stretch_in(rows, min(rows[0].first_handle, handle + 1))
        yield stretch.where(stretch.handles > handle)
        handle = stretch.last_handle


def revised_after(connection: sa.Connection, revision: int, through_handle: int) -> Iterator[Stretch]:
    for row in connection.execute(
        SERIES.select().where(SERIES.c.revision > revision, SERIES.c.first_handle <= through_handle)
    ):
        yield _stretch_in([row], row.first_handle)


def insert(connection: sa.Connection, stretch: Stretch, revision: int = 0) -> None:
    first, count = stretch.first_handle, len(stretch.handles)
    for start in range(0, count or 1, _STORED_TOGETHER):
        part = slice(start, start + _STORED_TOGETHER)
        last = int(stretch.handles[part.stop - 1]) if part.stop < count else stretch.last_handle
        steps = np.diff([stretch.handles[part], stretch.seats[part]], prepend=0)
        data = zlib.compress(
            np.append(steps.shape[1], steps).astype(_NUMBER).tobytes() + joined(stretch.spellings[part]), 1
        )
        row = {"first_handle": first, "last_handle": last, "revision": revision, "data": data, "spare": data}
        connection.execute(SERIES.insert(), row)
        first = last + 1


def delete(connection: sa.Connection, handles: Ints) -> None:
    """Write the rows of these rising handles anew. The row before them joins in, so that empty rows do not pile up."""
    ends, ending = SERIES.c.last_handle, sa.select(SERIES.c.last_handle).limit(1)
    before = connection.scalar(ending.where(ends < int(handles[0])).order_by(ends.desc())) or 0
    last = connection.scalar(ending.where(ends >= int(handles[-1])).order_by(ends))
    rows = connection.execute(_IN_ORDER.where(ends.between(before, last))).all()
    stretch, revision = _stretch_in(rows, rows[0].first_handle), revision_of(connection) + 1
    connection.execute(SERIES.delete().where(ends.between(before, last)))
    insert(connection, stretch.where(~np.isin(stretch.handles, handles)), revision)


def _stretch_in(rows: Sequence[Any], first_handle: int) -> Stretch:
    firsts = [first_handle, *(row.last_handle + 1 for row in rows)]
    numbers, spellings = zip(*map(_unpacked, rows, firsts), strict=True)
    handles, seats = np.hstack(numbers)
    return Stretch(first_handle, rows[-1].last_handle, handles, seats, list(chain(*spellings)))


def _unpacked(row: Any, first_handle: int) -> tuple[Ints, list[bytes]]:
    for packed in (row.data, row.spare) if row.first_handle == first_handle else ():
        with suppress(zlib.error):
            data = zlib.decompress(packed)
            (count,) = np.frombuffer(data, _NUMBER, 1).tolist()
            steps = np.frombuffer(data, _NUMBER, 1 + 2 * count)
            return steps[1:].reshape(2, count).cumsum(axis=1, dtype=np.int64), separated(data[steps.nbytes :])
    raise DamagedStore("Ingest's list of series", f"those from number {first_handle:,} cannot be read")

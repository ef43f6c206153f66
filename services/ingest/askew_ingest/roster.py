"""The stored series in memory, in rows that count from 1 without a gap, whatever gaps their handles have."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Array, Ints
from askew.data.catalog import Catalog
from askew.data.kernel import kernel
from askew.data.spellings import metric_in
from askew.data.state import Growing
from askew_ingest import series_store
from askew_ingest.digests import Digests, digests_of
from askew_ingest.series_store import Stretch

SERIES_PER_BLOCK = 128
_DELETED = -1


class Roster:
    """One thread at a time changes it, and any may read. A deleted series keeps its row; a new roster has none for it.

    A series' seat among those of its metric says which block of history it belongs to, and never changes.
    """

    def __init__(self) -> None:
        # What it calls handles are the rows.
        self.catalog = Catalog()
        self.last_handle = self.revision = self.deleted_count = 0
        # By row. `heard` is the minute in which it was last written to, or learned of. Before the start is 0.
        self.handles, self.seats, self.heard = (Growing(np.int32, [none]) for none in (0, _DELETED, 0))
        # By metric.
        self._first_rows: list[int] = []
        self._next_seats, self._deleted_in = Growing(np.int64), Counter[int]()
        self._digests, self._has_gaps = Digests(), False
        # The first row of each bucket of handles, and the bits of a bucket's width.
        self._buckets, self._missing_handles = (np.zeros(0, np.int32), 0), 0
        # So that the kernel is compiled before the first write.
        self._search(np.zeros(0, np.int64))

    def __len__(self) -> int:
        return self.catalog.last_handle - self.deleted_count

    def count_of(self, metric_number: int) -> int:
        return len(self.catalog.labels[self.catalog.metrics[metric_number]]) - self._deleted_in[metric_number]

    def rows_of(self, handles: Ints) -> Ints:
        """Give 0 for a series that was deleted. The handles must be from 0 to `last_handle`."""
        return self._search(handles) if self._has_gaps else handles

    def handles_at(self, rows: Array) -> Ints:
        return self.handles.values[rows].astype(np.int64)

    def selected(self, selector: str | None, after_handle: int = 0) -> Ints:
        """List the rows of a metric or selector, or of all."""
        rows = self.catalog.handles_of(selector, self._rows_through(after_handle))
        return rows[self.seats.values[rows] != _DELETED] if self.deleted_count else rows

    def named(self, handles: Ints, after_handle: int) -> Ints:
        """List the rows of those that exist, and the first row of each metric that began after a handle."""
        begun = bisect_right(self._first_rows, self._rows_through(after_handle))
        firsts = np.array(self._first_rows[begun:], np.int64)
        if any(map(self.count_of, (begun + np.flatnonzero(self.seats.values[firsts] == _DELETED)).tolist())):
            later = self.selected(None, after_handle)
            numbers, places = np.unique(self.catalog.metric_by_handle[later], return_index=True)
            firsts = later[places[numbers >= begun]]
        rows = np.union1d(self._search(handles), firsts)
        return np.asarray(rows[self.seats.values[rows] != _DELETED])

    def find(self, digests: Sequence[bytes]) -> Ints:
        """Give their handles, or 0."""
        rows = self._digests.find(digests)
        return np.where(self.seats.values[rows] == _DELETED, 0, self.handles_at(rows))

    def block_keys(self) -> Ints:
        """Give each row's metric number and block as one number, which is negative if it has no series."""
        numbers = self.catalog.metric_by_handle
        return np.asarray(numbers.astype(np.int64) << 32 | self.seats.values[: len(numbers)] // SERIES_PER_BLOCK)

    def places_among(self, blocks: Sequence[Any]) -> Ints:
        """Give the place of each row's block among these, which have a `metric` and a `block`, or -1."""
        numbers, wanted = self.catalog.metric_numbers, self.block_keys()
        keys = np.array([numbers.get(one.metric, len(numbers)) << 32 | one.block for one in blocks], np.int64)
        if not len(order := np.argsort(keys)):
            return np.full(len(wanted), -1)
        places = order.take(np.searchsorted(keys[order], wanted), mode="clip")
        return np.where(keys[places] == wanted, places, -1)

    def next_stretch(self, spellings: Sequence[bytes]) -> Stretch:
        """Propose handles and seats for new series."""
        metrics, numbers, seats = list(map(metric_in, spellings)), self.catalog.metric_numbers, []
        free = {one: int(self._next_seats.values[numbers[one]]) if one in numbers else 0 for one in set(metrics)}
        for metric in metrics:
            seats.append(free[metric])
            free[metric] += 1
        first, last = self.last_handle + 1, self.last_handle + len(spellings)
        return Stretch(first, last, np.arange(first, last + 1), np.array(seats, np.int64), spellings)

    def catch_up(self, connection: sa.Connection, minute: int) -> None:
        if (revision := series_store.revision_of(connection)) > self.revision:
            for stretch in series_store.revised_after(connection, self.revision, self.last_handle):
                self._delete_all_but(stretch)
            self.revision = revision
        for stretch in series_store.added_after(connection, self.last_handle):
            self.extend(stretch, digests_of(stretch.spellings), minute)
        if (missing := self.last_handle - self.catalog.last_handle) > self._missing_handles:
            bits = (self.last_handle // len(self.handles)).bit_length()
            firsts = self.handles.values.searchsorted(np.arange(0, self.last_handle, 1 << bits, dtype=np.int32))
            self._buckets, self._missing_handles = (firsts.astype(np.int32), bits), missing

    def extend(self, stretch: Stretch, digests: Sequence[bytes], minute: int) -> None:
        known = len(self.handles)
        self._has_gaps |= stretch.last_handle - self.last_handle > len(digests)
        self.heard.extend(np.full(len(digests), minute))
        self.seats.extend(stretch.seats)
        self.handles.extend(stretch.handles)
        # Readers take no lock, so what tells them of the new rows and handles comes after the columns.
        self.catalog.extend_spelt(stretch.spellings)
        self.last_handle = stretch.last_handle
        self._digests.extend(digests)
        numbers = self.catalog.metric_by_handle[known:]
        if new_metrics := len(self.catalog.metrics) - len(self._first_rows):
            self._first_rows += (known + np.unique(numbers, return_index=True)[1][-new_metrics:]).tolist()
            self._next_seats.extend(np.zeros(new_metrics))
        np.maximum.at(self._next_seats.values, numbers, stretch.seats + 1)

    def _delete_all_but(self, left: Stretch) -> None:
        rows = np.arange(self._rows_through(left.first_handle - 1), self._rows_through(left.last_handle)) + 1
        rows = rows[(self.seats.values[rows] != _DELETED) & ~np.isin(self.handles_at(rows), left.handles)]
        self._has_gaps = True
        self.deleted_count += len(rows)
        self._deleted_in.update(self.catalog.metric_by_handle[rows].tolist())
        self.seats.values[rows] = _DELETED

    def _rows_through(self, handle: int) -> int:
        return int(self.handles.values[1:].searchsorted(np.int32(handle), "right"))

    def _search(self, handles: Ints) -> Ints:
        rows, count = np.empty(len(handles), np.int64), self.catalog.last_handle + 1
        _search(self.handles.values[:count], self.seats.values, *self._buckets, handles, rows)
        return rows


@kernel
def _search(known: Array, seats: Array, buckets: Array, bits: int, handles: Ints, rows: Ints) -> None:
    row, last = 0, len(known) - 1
    for place in range(len(handles)):
        handle = handles[place]
        # Writers mostly keep their order.
        if row < last and known[row + 1] == handle:
            row += 1
        else:
            bucket = handle >> bits
            if 0 <= bucket < len(buckets) - 1:
                row, high = min(buckets[bucket], last), min(buckets[bucket + 1], last)
            else:
                # This is its row, unless there is a gap after it.
                row, high = min(max(last - (known[last] - handle), 0), last), last
            while row < high and known[row] < handle:
                middle = (row + high) // 2
                row, high = (middle + 1, high) if known[middle] < handle else (row, middle)
        rows[place] = row if known[row] == handle and seats[row] != _DELETED else 0

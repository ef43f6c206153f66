"""Senders spell out each series in every request. Its bytes are decoded once, and then stand for its handle."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from askew.data.arrays import Ints, Records
from askew.data.samples import Labels, Samples, with_free_names
from askew.data.spellings import joined, spelling_of
from askew.data.state import Table, record_type
from askew.errors import LostPlace
from askew.v1.ingest_pb2 import WriteSamplesRequest, WriteSamplesResponse
from askew_ingest.protocols.exchange import Store, require_at_most
from askew_ingest.protocols.keys import Keys
from askew_ingest.protocols.spans import Spans
from askew_ingest.validation import MOST_ROWS

MOST_KEY_BYTES = 256 << 20
# A short request can give a long label to every series.
_MOST_SPELT_OUT = 256 << 20
# By key. The times are those of a counter's last reading, and 0 until there is one.
_NOTES = record_type(handle=np.int64, start=np.int64, time=np.int64)

_SPELT_AT_ONCE = 1000


class KnownSeries:
    def __init__(self, store: Store) -> None:
        self._store, self._store_id = store, ""
        self._keys, self._notes, self._lock = Keys(), Table(_NOTES), threading.Lock()

    def with_room(self) -> "KnownSeries":
        """Start afresh when full. Requests under way keep the old one, since their numbers belong to it."""
        return self if self._keys.size < MOST_KEY_BYTES else KnownSeries(self._store)

    def keys(self, spans: Spans, owners: Ints | None = None) -> Ints:
        """Number the spans, each under the key of what holds it."""
        with self._lock:
            keys = self._keys.number(spans, np.zeros(len(spans), np.int64) if owners is None else owners)
            self._notes.grow(self._keys.count + 1)
        return keys

    def notes(self, keys: Ints) -> Records:
        with self._lock:
            return self._notes.rows.take(keys)

    def note(self, keys: Ints, **columns: Ints) -> None:
        with self._lock:
            for name, column in columns.items():
                self._notes.rows[name][keys] = column

    def write(self, rows: Samples, spell: Callable[[Ints], Iterable[bytes]]) -> WriteSamplesResponse:
        """Store rows whose `series` are keys. `spell` gives the spellings of the rows at some positions."""
        require_at_most(MOST_ROWS, len(rows), "samples")
        try:
            return self._write(rows, spell)
        except LostPlace:
            # One of the series was deleted.
            self.note(rows.series, handle=np.zeros_like(rows.series))
            return self._write(rows, spell)

    def _write(self, rows: Samples, spell: Callable[[Ints], Iterable[bytes]]) -> WriteSamplesResponse:
        series, request = self.notes(rows.series)["handle"], WriteSamplesRequest()
        # Read after the handles, so that it is set if any of them is.
        request.store_id = self._store_id
        if len(unknown := np.flatnonzero(series == 0)):
            new, examples, positions = np.unique(rows.series[unknown], return_index=True, return_inverse=True)
            series[unknown] = -1 - positions
            parts = np.split(unknown[examples], range(_SPELT_AT_ONCE, len(new), _SPELT_AT_ONCE))
            request.new_spellings = joined(_within_limit(chain.from_iterable(map(spell, parts))))
        Samples(series, rows.times, rows.values).encode(request.samples)
        reply = self._store.write_samples(request)
        self._store_id = reply.store_id
        if len(unknown):
            self.note(new, handle=np.asarray(reply.handles, np.int64))
        return reply


def free_spelling(metric: str, labels: Labels) -> bytes:
    """Spell another system's series, whose labels may have names that are taken here."""
    return spelling_of(metric, with_free_names(labels))


def _within_limit(spellings: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for spelling in spellings:
        yield spelling
        size += len(spelling)
        require_at_most(_MOST_SPELT_OUT, size, "bytes of new series, with their labels spelt out")

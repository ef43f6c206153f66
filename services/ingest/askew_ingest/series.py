"""Gives each series a handle, once and for good, while there is a place for it."""

import os
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Ints
from askew.data.catalog import Catalog
from askew.data.spellings import joined, labels_in, metric_in, separated
from askew.data.state import Growing
from askew.data.time import MINUTE
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.runtime.database import Database
from askew.runtime.migrations import DamagedStore
from askew.v1.ingest_pb2 import ListSeriesRequest, ListSeriesResponse
from askew_ingest.digests import Digests, digests_of
from askew_ingest.schema import SERIES
from askew_ingest.series_rules import PROBLEMS, SOUND, verdicts_on

MOST_SERIES = 5_000_000
IDLE_MINUTES = 20
# Handles have 32 bits on the wire.
_LAST_HANDLE = (1 << 31) - 1
_LISTED_AT_ONCE, _BYTES_LISTED_AT_ONCE = 10_000, 1 << 20
_STORED_TOGETHER, _ROWS_LOADED_AT_ONCE = 1000, 100

# By what is wrong, the positions of the series.
Problems = dict[str, Ints]


class SeriesRegistry:
    """Replicas may share its store. Each learns of the others' series when it meets one, and before it adds any.

    A series holds a place until it has been idle for a while. It keeps its handle, and is never turned away.
    """

    def __init__(self, database: Database) -> None:
        self.catalog, self.store_id = Catalog(), database.id
        self.most = _most_series()
        self._database, self._lock, self._digests = database, threading.Lock(), Digests()
        # By handle: the minute in which it was last written to, or learned of. Those from before the start have 0.
        self._heard = Growing(np.int32, [0])
        self._minute = self._counted_minute = self._active = 0
        self.catch_up()
        # So that the kernel is compiled before the first write.
        verdicts_on([])

    def catch_up(self) -> None:
        with self._lock, self._database.read() as connection:
            self._load(connection)

    def hear(self, handles: Ints, now: int) -> None:
        self._minute = now // MINUTE
        self._heard.values[handles] = self._minute

    def register(self, spellings: Sequence[bytes], now: int) -> tuple[Ints, Problems]:
        """Return handles that are already durable, and 0 for a series that has a problem or finds no place."""
        digests = digests_of(spellings)
        with self._lock:
            self._minute = now // MINUTE
            handles, known = self._digests.find(digests), len(self._digests)
        if not len(unknown := np.flatnonzero(handles == 0)):
            return handles, {}
        verdicts = verdicts_on([spellings[position] for position in unknown.tolist()])
        if sound := unknown[verdicts == SOUND].tolist():
            new = {digests[position]: spellings[position] for position in sound}
            with self._lock:
                given = self._add(new, known)
            handles[sound] = [given.get(digests[position], 0) for position in sound]
        found = dict.fromkeys(verdicts[verdicts != SOUND].tolist())
        return handles, {PROBLEMS[verdict]: unknown[verdicts == verdict] for verdict in found}

    def listing(self, request: ListSeriesRequest) -> Iterator[ListSeriesResponse]:
        self.catch_up()
        handles = self.catalog.handles_of(request.metric or None, request.after_handle)
        while len(handles):
            reply, spellings, size = ListSeriesResponse(), [], 0
            for spelling in self.catalog.spellings(handles[:_LISTED_AT_ONCE]):
                spellings.append(spelling)
                if (size := size + len(spelling)) >= _BYTES_LISTED_AT_ONCE:
                    break
            page, handles = np.split(handles, [len(spellings)])
            fill(reply.table, handles=page)
            if request.as_spellings:
                reply.table.spellings = joined(spellings)
            else:
                for spelling in spellings:
                    reply.table.series.add(metric=metric_in(spelling), labels=labels_in(spelling))
            yield reply

    def _add(self, by_digest: dict[bytes, bytes], known: int) -> dict[bytes, int]:
        """None of them is among the first `known` series. Give the handles of those that have a place."""
        with self._database.write() as connection:
            self._load(connection)
            digests, handles = list(by_digest), dict[bytes, int]()
            if len(self._digests) > known:
                handles.update(zip(digests, self._digests.find(digests).tolist(), strict=True))
                digests = [digest for digest in digests if not handles[digest]]
            del digests[self._room(len(digests)) :]
            spellings = list(map(by_digest.__getitem__, digests))
            for first in range(0, len(spellings), _STORED_TOGETHER):
                data = zlib.compress(joined(spellings[first : first + _STORED_TOGETHER]), 1)
                row = {"first_handle": len(self._digests) + 1 + first, "data": data, "spare": data}
                connection.execute(SERIES.insert(), row)
        handles.update(zip(digests, count(len(self._digests) + 1)))
        self._remember(digests, spellings)
        return handles

    def _room(self, wanted: int) -> int:
        if len(self._digests) + wanted <= self.most:
            return wanted
        if self._counted_minute != self._minute:
            active = np.count_nonzero(self._heard.values[1:] >= self._minute - IDLE_MINUTES)
            self._counted_minute, self._active = self._minute, int(active)
        return max(min(self.most - self._active, _LAST_HANDLE - len(self._digests)), 0)

    def _load(self, connection: sa.Connection) -> None:
        query = SERIES.select().order_by(SERIES.c.first_handle).limit(_ROWS_LOADED_AT_ONCE)
        while rows := connection.execute(query.where(SERIES.c.first_handle > len(self._digests))).all():
            spellings: list[bytes] = []
            for row in rows:
                spellings += _spellings_in(row, len(self._digests) + len(spellings) + 1)
            self._remember(digests_of(spellings), spellings)

    def _remember(self, digests: Sequence[bytes], spellings: Sequence[bytes]) -> None:
        self._heard.extend(np.full(len(spellings), self._minute))
        self._active += len(spellings)
        self.catalog.extend_spelt(spellings)
        self._digests.extend(digests)


def _spellings_in(row: Any, first_handle: int) -> list[bytes]:
    for data in (row.data, row.spare) if row.first_handle == first_handle else ():
        with suppress(zlib.error):
            return separated(zlib.decompress(data))
    raise DamagedStore("Ingest's list of series", f"those from number {first_handle:,} cannot be read")


def _most_series() -> int:
    text = os.environ.get("ASKEW_MAX_SERIES") or str(MOST_SERIES)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InvalidInput(f"ASKEW_MAX_SERIES must be a whole number from 1 to 999,999,999, and is {text!r}.")
    return int(text)

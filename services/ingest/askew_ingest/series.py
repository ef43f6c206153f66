"""Gives each series a handle while there is a place for it. No handle is given twice."""

import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Ints
from askew.data.spellings import joined, labels_in, metric_in
from askew.data.time import MINUTE
from askew.data.wire import fill
from askew.errors import InvalidInput, LostPlace
from askew.runtime.database import Database
from askew.runtime.migrations import DamagedStore
from askew.v1.ingest_pb2 import ListSeriesRequest, ListSeriesResponse
from askew_ingest import series_store
from askew_ingest.digests import digests_of
from askew_ingest.roster import Roster
from askew_ingest.series_rules import PROBLEMS, SOUND, verdicts_on

log = logging.getLogger(__name__)

MOST_SERIES = 5_000_000
IDLE_MINUTES = 20
# Handles have 32 bits on the wire.
_LAST_HANDLE = (1 << 31) - 1
_LISTED_AT_ONCE, _BYTES_LISTED_AT_ONCE = 10_000, 1 << 20

# By what is wrong, the positions of the series.
Problems = dict[str, Ints]


class SeriesRegistry:
    """Replicas may share its store. Each learns of the others' series when it meets one, and before it adds any.

    A series holds a place until it has been idle for a while. It keeps its handle, and is never turned away, until it
    is deleted. `roster` is replaced now and then, so keep to one while using its rows.
    """

    def __init__(self, database: Database) -> None:
        self.roster, self.store_id = Roster(), database.id
        self.most = _most_series()
        self._database, self._lock = database, threading.Lock()
        self._is_in_doubt, self._damaged_revision = False, 0
        self._minute = self._counted_minute = self._active = 0
        self.catch_up()
        # So that the kernel is compiled before the first write.
        verdicts_on([])

    @property
    def why_full(self) -> str:
        if self.roster.last_handle == _LAST_HANDLE:
            return f"The series is new, and all {_LAST_HANDLE:,} handles have been given. Only a new store has more."
        return (
            f"The series is new, and {self.most:,} others were written to in the last {IDLE_MINUTES} minutes. "
            "Drop a label with many values, which `askew describe` shows, or raise ASKEW_MAX_SERIES."
        )

    def catch_up(self) -> None:
        with self._lock, self._database.read() as connection:
            self._load(connection)

    def hear(self, handles: Ints, now: int) -> None:
        """0 stands for no series."""
        roster, self._minute = self.roster, now // MINUTE
        roster.heard.values[existing_rows(roster, handles)] = self._minute

    def require(self, handles: Ints) -> None:
        """Raise LostPlace if a series was deleted. Their writer calls this as it commits, when none can be."""
        if self._is_in_doubt:
            self._settle()
        existing_rows(self.roster, handles)

    def delete(self, handles: Ints, store: Database) -> None:
        """Their writer must be paused."""
        with self._lock:
            self._is_in_doubt = True
            with store.write() as connection:
                series_store.delete(connection, handles)
        self._settle()

    def shrink(self) -> None:
        """Once a quarter of the rows in memory are of deleted series, read the others anew. Writes go on meanwhile."""
        old = self.roster
        if 3 * old.deleted_count < max(len(old), 1) or old.revision == self._damaged_revision:
            return
        new = Roster()
        try:
            with self._database.read() as connection:
                new.catch_up(connection, 0)
            with self._lock, self._database.read() as connection:
                self._load(connection)
                new.catch_up(connection, 0)
                new.heard.values[:] = old.heard.values[old.rows_of(new.handles_at(np.arange(len(new.handles))))]
                self.roster = new
            old.catalog.forget_selections()
        except DamagedStore as error:
            log.error("%s", error)
            self._damaged_revision = old.revision

    def register(self, spellings: Sequence[bytes], now: int) -> tuple[Ints, Problems]:
        """Return handles that are already durable, and 0 for a series that has a problem or finds no place."""
        digests = digests_of(spellings)
        with self._lock:
            self._minute = now // MINUTE
            handles, known = self.roster.find(digests), self.roster.last_handle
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
        roster = self.roster
        if request.handles:
            rows = roster.named(np.asarray(request.handles, np.int64), request.after_handle)
        else:
            rows = roster.selected(request.metric or None, request.after_handle)
        while len(rows):
            reply, spellings, size = ListSeriesResponse(), [], 0
            for spelling in roster.catalog.spellings(rows[:_LISTED_AT_ONCE]):
                spellings.append(spelling)
                if (size := size + len(spelling)) >= _BYTES_LISTED_AT_ONCE:
                    break
            page, rows = np.split(rows, [len(spellings)])
            fill(reply.table, handles=roster.handles_at(page))
            if request.as_spellings:
                reply.table.spellings = joined(spellings)
            else:
                for spelling in spellings:
                    reply.table.series.add(metric=metric_in(spelling), labels=labels_in(spelling))
            yield reply

    def _add(self, by_digest: dict[bytes, bytes], known: int) -> dict[bytes, int]:
        """None of them had a handle when `known` was the last. Give the handles of those that have a place."""
        roster = self.roster
        with self._database.write() as connection:
            self._load(connection)
            digests, handles = list(by_digest), dict[bytes, int]()
            if roster.last_handle > known:
                handles.update(zip(digests, roster.find(digests).tolist(), strict=True))
                digests = [digest for digest in digests if not handles[digest]]
            del digests[self._room(len(digests)) :]
            if not digests:
                return handles
            new = roster.next_stretch(list(map(by_digest.__getitem__, digests)))
            series_store.insert(connection, new)
        roster.extend(new, digests, self._minute)
        self._active += len(digests)
        return handles | dict(zip(digests, new.handles.tolist(), strict=True))

    def _room(self, wanted: int) -> int:
        roster = self.roster
        wanted = min(wanted, _LAST_HANDLE - roster.last_handle)
        if len(roster) + wanted <= self.most:
            return wanted
        if self._counted_minute != self._minute:
            active = (roster.heard.values >= self._minute - IDLE_MINUTES) & (roster.seats.values >= 0)
            self._counted_minute, self._active = self._minute, int(np.count_nonzero(active))
        return min(max(self.most - self._active, 0), wanted)

    def _load(self, connection: sa.Connection) -> None:
        known = len(self.roster.handles)
        self.roster.catch_up(connection, self._minute)
        self._active += len(self.roster.handles) - known

    def _settle(self) -> None:
        """Learn what became of a deletion. As a writer, it waits for a commit that is still under way."""
        with self._lock, self._database.write() as connection:
            self._load(connection)
            self._is_in_doubt = False


def existing_rows(roster: Roster, handles: Ints) -> Ints:
    rows = roster.rows_of(handles)
    if rows is not handles and np.count_nonzero(rows) < np.count_nonzero(handles):
        raise LostPlace(
            "A handle's series was deleted, since retention left it no sample. "
            "Send the series in `new_series` or `new_spellings`."
        )
    return rows


def _most_series() -> int:
    text = os.environ.get("ASKEW_MAX_SERIES") or str(MOST_SERIES)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InvalidInput(f"ASKEW_MAX_SERIES must be a whole number from 1 to 999,999,999, and is {text!r}.")
    return int(text)

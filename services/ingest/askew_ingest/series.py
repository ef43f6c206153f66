"""Gives each series a handle, once and for good, while there is a place for it."""

import os
import re
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Ints
from askew.data.samples import RESERVED_LABELS, Catalog, Labels
from askew.data.state import Growing
from askew.data.time import MINUTE
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.runtime.database import Database
from askew.v1.ingest_pb2 import ListSeriesRequest, ListSeriesResponse
from askew.v1.samples_pb2 import Series
from askew_ingest.digests import Digests, digest_of
from askew_ingest.schema import SERIES

LONGEST_NAME = 255
LONGEST_LABEL_VALUE = 1024
MOST_LABELS = 32
MOST_SERIES = 5_000_000
IDLE_MINUTES = 20
# Handles have 32 bits on the wire.
_LAST_HANDLE = (1 << 31) - 1
_LISTED_AT_ONCE, _BYTES_LISTED_AT_ONCE = 1000, 1 << 20
_LOADED_AT_ONCE = 10_000


def is_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and "\0" not in text


def problem_with(series: Series) -> str | None:
    if not is_name(series.metric):
        return f"The metric's name must be 1 to {LONGEST_NAME} characters long, and hold no U+0000."
    if len(series.labels) > MOST_LABELS:
        return f"A series may have at most {MOST_LABELS} labels."
    for name, value in series.labels.items():
        if not 0 < len(name) <= LONGEST_NAME or name in RESERVED_LABELS:
            return f"A label's name must be 1 to {LONGEST_NAME} characters, and not {', '.join(RESERVED_LABELS)}."
        if len(value) > LONGEST_LABEL_VALUE:
            return f"A label's value may be at most {LONGEST_LABEL_VALUE} characters long."
    return None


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

    def catch_up(self) -> None:
        with self._lock, self._database.read() as connection:
            self._load(connection)

    def hear(self, handles: Ints, now: int) -> None:
        self._minute = now // MINUTE
        self._heard.values[handles] = self._minute

    def register(self, series: Sequence[Series], now: int) -> Ints:
        """Return handles that are already durable, and 0 where there is no place."""
        labels = [_labels(one.labels) for one in series]
        digests = [digest_of(one.metric, own) for one, own in zip(series, labels, strict=True)]
        with self._lock:
            self._minute = now // MINUTE
            if (handles := self._digests.find(digests)).all():
                return handles
            with self._database.write() as connection:
                if self._load(connection):
                    handles = self._digests.find(digests)
                unknown = {digests[row]: row for row in np.flatnonzero(handles == 0).tolist()}
                new = list(unknown)[: self._room(len(unknown))]
                added = [(series[unknown[digest]].metric, labels[unknown[digest]]) for digest in new]
                rows = [
                    {"handle": handle, "metric": metric, "labels": own}
                    for handle, (metric, own) in enumerate(added, len(self._digests) + 1)
                ]
                if rows:
                    connection.execute(SERIES.insert(), rows)
            self._remember(new, added)
            return self._digests.find(digests)

    def listing(self, request: ListSeriesRequest) -> Iterator[ListSeriesResponse]:
        self.catch_up()
        catalog = self.catalog
        handles = catalog.handles_of(request.metric or None, request.after_handle)
        while len(handles):
            reply, size = ListSeriesResponse(), 0
            places = (column.tolist() for column in catalog.places(handles[:_LISTED_AT_ONCE]))
            for number, position in zip(*places, strict=True):
                name = catalog.metrics[number]
                labels = catalog.labels[name][position]
                reply.table.series.add(metric=name, labels=labels)
                if (size := size + sum(map(len, (*labels, *labels.values())))) >= _BYTES_LISTED_AT_ONCE:
                    break
            page, handles = np.split(handles, [len(reply.table.series)])
            fill(reply.table, handles=page)
            yield reply

    def _room(self, wanted: int) -> int:
        if len(self._digests) + wanted <= self.most:
            return wanted
        if self._counted_minute != self._minute:
            active = np.count_nonzero(self._heard.values[1:] >= self._minute - IDLE_MINUTES)
            self._counted_minute, self._active = self._minute, int(active)
        return max(min(self.most - self._active, _LAST_HANDLE - len(self._digests)), 0)

    def _load(self, connection: sa.Connection) -> bool:
        """Say whether there were any."""
        known, query = len(self._digests), SERIES.select().order_by(SERIES.c.handle).limit(_LOADED_AT_ONCE)
        while rows := connection.execute(query.where(SERIES.c.handle > len(self._digests))).all():
            series = [(row.metric, _labels(row.labels)) for row in rows]
            self._remember([digest_of(*one) for one in series], series)
        return len(self._digests) > known

    def _remember(self, digests: Sequence[bytes], series: Sequence[tuple[str, Labels]]) -> None:
        self._heard.extend(np.full(len(series), self._minute))
        self._active += len(series)
        self.catalog.extend(series)
        self._digests.extend(digests)


def _labels(given: Labels) -> Labels:
    return {name: given[name] for name in sorted(given) if given[name]}


def _most_series() -> int:
    text = os.environ.get("ASKEW_MAX_SERIES") or str(MOST_SERIES)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InvalidInput(f"ASKEW_MAX_SERIES must be a whole number from 1 to 999,999,999, and is {text!r}.")
    return int(text)

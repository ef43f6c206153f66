"""Gives each series a handle, once and for good."""

import sys
import threading
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from askew.data.samples import RESERVED_LABELS, Catalog
from askew.data.wire import fill
from askew.runtime.database import Database
from askew.v1.ingest_pb2 import ListSeriesRequest, ListSeriesResponse
from askew.v1.samples_pb2 import Series
from askew_ingest.schema import SERIES

LONGEST_NAME = 255
LONGEST_LABEL_VALUE = 1024
MOST_LABELS = 32
_LISTED_AT_ONCE = 1000

Identity = tuple[str, ...]  # the metric, then the name and value of each label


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


def _identity(metric: str, labels: Sequence[tuple[str, str]]) -> Identity:
    return (
        sys.intern(metric),
        *(text for name, value in sorted(labels) if value for text in (sys.intern(name), value)),
    )


class SeriesRegistry:
    """Replicas may share its store. Each learns of the others' series when it meets one."""

    def __init__(self, database: Database) -> None:
        self.catalog, self.store_id = Catalog(), database.id
        self._database, self._lock = database, threading.Lock()
        self._handles: dict[Identity, int] = {}
        self.catch_up()

    def catch_up(self) -> None:
        with self._lock, self._database.read() as connection:
            self._load(connection)

    def register(self, series: Sequence[Series]) -> list[int]:
        """Return handles that are already durable."""
        identities = [_identity(one.metric, list(one.labels.items())) for one in series]
        with self._lock:
            if new := [identity for identity in dict.fromkeys(identities) if identity not in self._handles]:
                with self._database.write() as connection:
                    self._load(connection)
                    new = [identity for identity in new if identity not in self._handles]
                    rows = [
                        {"handle": handle, "metric": identity[0], "labels": _labels(identity)}
                        for handle, identity in enumerate(new, len(self._handles) + 1)
                    ]
                    if rows:
                        connection.execute(SERIES.insert(), rows)
                self._remember(new)
            return [self._handles[identity] for identity in identities]

    def listing(self, request: ListSeriesRequest) -> Iterator[ListSeriesResponse]:
        self.catch_up()
        catalog = self.catalog
        handles = catalog.handles_of(request.metric or None, request.after_handle)
        for first in range(0, len(handles), _LISTED_AT_ONCE):
            page, reply = handles[first : first + _LISTED_AT_ONCE], ListSeriesResponse()
            fill(reply.table, handles=page)
            for number, position in zip(*(column.tolist() for column in catalog.places(page)), strict=True):
                name = catalog.metrics[number]
                reply.table.series.add(metric=name, labels=catalog.labels[name][position])
            yield reply

    def _load(self, connection: sa.Connection) -> None:
        rows = connection.execute(SERIES.select().where(SERIES.c.handle > len(self._handles)).order_by(SERIES.c.handle))
        if identities := [_identity(row.metric, row.labels.items()) for row in rows]:
            self._remember(identities)

    def _remember(self, identities: Sequence[Identity]) -> None:
        self.catalog.extend((identity[0], _labels(identity)) for identity in identities)
        self._handles.update({identity: handle for handle, identity in enumerate(identities, len(self._handles) + 1)})


def _labels(identity: Identity) -> dict[str, str]:
    return dict(zip(identity[1::2], identity[2::2], strict=True))

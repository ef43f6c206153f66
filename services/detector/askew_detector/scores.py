"""scores.db: every closed window and its verdict.

Scores wait in memory until there are many, or a checkpoint comes. A replay makes again what a crash lost.
"""

import json
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Array
from askew.data.wire import fill, pack_columns, unpack_columns
from askew.engine import Scores
from askew.errors import AskewError, Unavailable
from askew.runtime.database import Database, Serial
from askew.v1.detector_pb2 import ReadScoresResponse
from askew.v1.storage_pb2 import Columns

_TABLES = sa.MetaData()
CHUNKS = sa.Table(
    "chunks",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("oldest", sa.BigInteger, nullable=False),
    sa.Column("newest", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sa.Column("place", sa.BigInteger, nullable=False, index=True),
    sa.Column("label_names", sa.JSON, nullable=False),
    sa.Column("labels", sa.LargeBinary, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
_LAST_PLACE = sa.select(sa.func.coalesce(sa.func.max(CHUNKS.c.place), 0))
MOST_WAITING_ROWS = 600_000
_PLACES_PER_ENTRY = 1 << 22
_ROWS_PER_CHUNK = 1 << 18
_ROWS_PER_REPLY = 20_000
_ROWS_WORTH_A_COPY = 1000
_BOUNDS = ("lower_bound", "upper_bound")


class ScoreStore:
    """A piece's place is its log offset and then its number within that entry, which a replay repeats."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, [_TABLES.create_all], bulky=True)
        self.close = self._database.close
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._waiting: list[tuple[int, Scores]] = []
        self.waiting_rows = 0
        with self._database.read() as connection:
            self._stored_place: int = connection.execute(_LAST_PLACE).scalar_one()
        self.last_log_offset = self._stored_place // _PLACES_PER_ENTRY

    def keeper(self, log_offset: int, now: int) -> Callable[[Scores], None]:
        """Return what takes the scores of one log entry."""
        places = count(log_offset * _PLACES_PER_ENTRY)

        def keep(piece: Scores) -> None:
            if (place := next(places)) <= self._stored_place:
                return
            with self._lock:
                self._waiting.append((place, piece.detached() if len(piece.groups) > _ROWS_WORTH_A_COPY else piece))
                self.waiting_rows += len(piece.groups)
            if self.waiting_rows > MOST_WAITING_ROWS:
                try:
                    self.flush(log_offset, now)
                except Unavailable as error:
                    # The engine is halfway through an entry, so only a restart from the checkpoint is safe.
                    raise AskewError(str(error)) from None

        return keep

    def flush(self, through_offset: int, now: int) -> None:
        with self._flushing:
            with self._lock:
                due = [one for one in self._waiting if one[0] // _PLACES_PER_ENTRY <= through_offset]
            if not due:
                return
            with self._database.write() as connection:
                for scores in _joined([piece for _, piece in due]):
                    connection.execute(CHUNKS.insert(), _encode(scores) | {"written": now, "place": due[-1][0]})
            with self._lock:
                del self._waiting[: len(due)]
                self.waiting_rows -= sum(len(piece.groups) for _, piece in due)

    def read(
        self, monitor: str, by: Sequence[str], start: int, end: int, labels: Mapping[str, str]
    ) -> Iterator[ReadScoresResponse]:
        # Taken first: whatever is flushed meanwhile is in the chunks below.
        with self._lock:
            waiting = [(place, piece) for place, piece in self._waiting if piece.monitor == monitor]
        query = CHUNKS.select().where(CHUNKS.c.monitor == monitor, CHUNKS.c.newest >= start, CHUNKS.c.oldest < end)
        with self._database.read() as connection:
            flushed = connection.execute(_LAST_PLACE).scalar_one()
            # The monitor may have been grouped by other labels before.
            earlier = [
                *connection.scalars(query.with_only_columns(CHUNKS.c.label_names)),
                *(piece.by for _, piece in waiting),
            ]
            yield ReadScoresResponse(by=dict.fromkeys(name for names in (by, *earlier) for name in names))
            for chunk in connection.execute(query.order_by(CHUNKS.c.id)):
                yield from _replies(_decode(chunk), start, end, labels)
        for scores in _joined([piece for place, piece in waiting if place > flushed]):
            yield from _replies(scores, start, end, labels)

    def has(self, monitor: str) -> bool:
        with self._database.read() as connection:
            return (
                connection.execute(sa.select(CHUNKS.c.id).where(CHUNKS.c.monitor == monitor).limit(1)).first()
                is not None
            )

    def expire(self, written_before: int) -> None:
        with self._database.write() as connection:
            connection.execute(CHUNKS.delete().where(CHUNKS.c.written < written_before))


def _joined(pieces: Sequence[Scores]) -> Iterator[Scores]:
    """Join pieces that number their groups alike, a chunk's worth at a time."""
    runs: defaultdict[int, list[list[Scores]]] = defaultdict(lambda: [[]])
    rows: defaultdict[int, int] = defaultdict(int)
    for piece in pieces:
        numbering = id(piece.keys)
        if rows[numbering] >= _ROWS_PER_CHUNK:
            runs[numbering].append([])
            rows[numbering] = 0
        runs[numbering][-1].append(piece)
        rows[numbering] += len(piece.groups)
    return (Scores.join(run) for chunks in runs.values() for run in chunks)


def _encode(scores: Scores) -> dict[str, object]:
    scores = scores.compacted()
    columns: dict[str, Array] = {"group": scores.groups} | scores.columns
    # Seven digits are plenty for a score and for the width of a band, though not for where the band lies.
    columns |= {name: (columns[name] - columns["expected"]).astype(np.float32) for name in _BOUNDS}
    columns |= {name: columns[name].astype(np.float32) for name in ("score", "anomaly_probability")}
    columns |= {name: column.astype(np.int16) for name, column in columns.items() if column.itemsize == 1}
    starts = columns["start_unix_nano"]
    return {
        "monitor": scores.monitor,
        "oldest": int(starts.min()),
        "newest": int(starts.max()),
        "label_names": list(scores.by),
        "labels": zlib.compress(json.dumps(scores.keys).encode(), 1),
        "data": pack_columns(columns).SerializeToString(),
    }


def _decode(chunk: Any) -> Scores:
    keys, columns = json.loads(zlib.decompress(chunk.labels)), unpack_columns(Columns.FromString(chunk.data))
    columns |= {name: columns["expected"] + columns[name] for name in _BOUNDS}
    return Scores(chunk.monitor, chunk.label_names, keys, columns.pop("group"), columns)


def _replies(scores: Scores, start: int, end: int, labels: Mapping[str, str]) -> Iterator[ReadScoresResponse]:
    starts = scores.columns["start_unix_nano"]
    wanted = (starts >= start) & (starts < end)
    if labels:
        scores = scores.compacted()
        has_labels = [labels.items() <= dict(zip(scores.by, key, strict=True)).items() for key in scores.keys]
        wanted &= np.array(has_labels)[scores.groups]
    rows = np.flatnonzero(wanted)
    for first in range(0, len(rows), _ROWS_PER_REPLY):
        part = scores[rows[first : first + _ROWS_PER_REPLY]].compacted()
        reply = ReadScoresResponse(by=part.by, group_labels=[label for key in part.keys for label in key])
        yield fill(reply, group=part.groups, **part.columns)

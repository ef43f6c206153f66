"""scores.db: every closed window and its verdict.

Scores wait in memory until there are many, or a checkpoint comes. A replay makes again what a crash lost.
"""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import sqlalchemy as sa

from askew.engine import Scores
from askew.errors import Unavailable
from askew.runtime.damage import DAMAGE, CheckedChunks, DamageReports
from askew.runtime.database import Database, Migration, Place
from askew.runtime.retention import CLOCK
from askew.v1.detector_pb2 import ReadScoresResponse
from askew_detector import chunks
from askew_detector.chunks import CHUNKS, ROOT, Node
from askew_detector.latest import LatestWindows
from askew_detector.sheets import WRITTEN, Sheet, hashes_of, text_of
from askew_detector.waiting import Piece, Waiting, runs

MIGRATIONS: list[Migration] = [chunks.TABLES.create_all, DAMAGE.create, CLOCK.create]
MOST_WAITING_ROWS = 400_000
_PLACES_PER_ENTRY = 1 << 22
ROWS_PER_REPLY = 20_000
_ROW = CHUNKS.c


def open_scores(place: Place) -> Database:
    return Database(place, MIGRATIONS, bulky=True)


class ScoreStore:
    """Stores may share a database, if each has its own `shard`. One sees nothing of another's rows."""

    def __init__(self, place: Place, shard: str = "", for_writing: Callable[[int], int] = int) -> None:
        """`for_writing` gives the time that retention counts from, for a time of the log."""
        self._database, self._shard, self.for_writing = open_scores(place), shard, for_writing
        self.close = self._database.close
        # The detector's other reports are kept here too.
        self.damage = DamageReports(self._database, shard)
        self._checked = CheckedChunks(self._database, CHUNKS, self.damage, chunks.contents)
        self._waiting = Waiting()
        self._latest = LatestWindows(self._database, shard, self._checked, self.damage, self._waiting)
        self._is_failing = False
        self._listing, self._flushing, self._tidying = threading.Lock(), threading.Lock(), threading.Lock()
        # Nodes with new chunks. One that a restart forgets is listed again with its next chunk.
        self._untidy: dict[Node, None] = {}
        self._written_before = self._due_before = 0
        self._may_trim = False
        self._last_place = sa.select(sa.func.coalesce(sa.func.max(_ROW.place), 0)).where(_ROW.shard == shard)
        with self._database.read() as connection:
            self._stored_place: int = connection.execute(self._last_place).scalar_one()
        self.last_log_offset = self._stored_place // _PLACES_PER_ENTRY

    @property
    def waiting_rows(self) -> int:
        return self._waiting.rows

    def require_room(self, through_offset: int) -> None:
        """Call it between entries. While the disk fails, scores wait in memory only up to a point."""
        if self._is_failing and self.waiting_rows > MOST_WAITING_ROWS // 2:
            self.flush(through_offset)

    def keeper(self, log_offset: int, now: int) -> Callable[[Scores], None]:
        """Return what takes the scores of one log entry."""
        places = count(log_offset * _PLACES_PER_ENTRY)

        def keep(scores: Scores) -> None:
            if (place := next(places)) > self._stored_place:
                self._waiting.add(place, self.for_writing(now), scores)
                if self.waiting_rows > MOST_WAITING_ROWS:
                    self.flush(log_offset)

        return keep

    def flush(self, through_offset: int) -> None:
        with self._flushing:
            if not (due := self._waiting.before((through_offset + 1) * _PLACES_PER_ENTRY)):
                return
            roots, new = [], []
            for run in runs(due):
                sheet = self._waiting.sheet_of(run).compacted().narrowed()
                roots.append(root := Node(self._shard, run[0].scores.monitor, sheet.by))
                new.append(chunks.chunk_of(sheet, root, run[0].place, run[-1].place))
            with self._writing() as connection:
                connection.execute(CHUNKS.insert(), new)
            self._waiting.drop(due)
            self._list_untidy(roots)

    def read(
        self, monitor: str, by: Sequence[str], start: int, end: int, labels: Mapping[str, str]
    ) -> Iterator[ReadScoresResponse]:
        # Taken first: whatever is flushed meanwhile is in the chunks below.
        waiting = self._waiting.of(monitor)
        with self._database.read() as connection:
            # The monitor may have been grouped by other labels before.
            groupings = self._chunks_of(monitor, start, end).with_only_columns(_ROW.label_names)
            groupings = groupings.group_by(_ROW.label_names).order_by(sa.func.max(_ROW.newest))
            texts = dict.fromkeys([*connection.scalars(groupings), *(text_of(one.scores.by) for one in waiting)])
            yield ReadScoresResponse(by=dict.fromkeys([*by, *(name for text in texts for name in json.loads(text))]))
            for names in map(json.loads, texts):
                if labels.keys() <= set(names):
                    keys = [[labels[name] for name in names]] if len(labels) == len(names) else None
                    for sheet in self._sheets(connection, waiting, monitor, names, keys, start, end):
                        own = sheet if keys else _with_labels(sheet, labels)
                        yield from (
                            own[row : row + ROWS_PER_REPLY].reply() for row in range(0, len(own), ROWS_PER_REPLY)
                        )

    def read_groups(
        self, monitor: str, by: Sequence[str], keys: Sequence[Sequence[str]], start: int, end: int
    ) -> Sheet | None:
        waiting = self._waiting.of(monitor)
        with self._database.read() as connection:
            sheets = list(self._sheets(connection, waiting, monitor, by, keys, start, end))
        return Sheet.join(sheets) if sheets else None

    def latest(self, monitor: str) -> Sheet | None:
        """Give each group's latest window, under the labels that the monitor was last grouped by."""
        return self._latest.of(monitor)

    def has(self, monitor: str) -> bool:
        with self._database.read() as connection:
            one = sa.select(_ROW.id).filter_by(shard=self._shard, monitor=monitor).limit(1)
            return connection.execute(one).first() is not None

    def expire(self, written_before: int, grace: int = 0) -> None:
        """Rows that share a chunk with newer ones go when it is tidied, at most `grace` later."""
        with self._tidying:
            self._written_before, self._due_before = written_before, written_before - grace
            self._may_trim = True
            old = _ROW.shard == self._shard, _ROW.first_written < written_before, _ROW.written < written_before
            self._checked.delete(*old)
        self._waiting.expire(written_before)
        self._latest.expire(written_before)

    def tidy(self) -> bool:
        """Take one short step towards quick reads by group. Say whether there was one to take."""
        with self._tidying, self.damage.passed_over():
            self._checked.remove_damaged()
            with self._listing:
                node = self._untidy.popitem()[0] if self._untidy else None
            if node is None:
                bounds = self._shard, self._written_before, self._due_before
                self._may_trim = self._may_trim and chunks.trim_oldest(self._database, self._checked, *bounds)
                return self._may_trim
            if due := chunks.due_in(self._database, self._checked, node):
                if node.node == ROOT:
                    self._latest.save(node.monitor, max(chunk.place for chunk in due))
                changed = chunks.rearrange(self._database, self._checked, node, [chunk.id for chunk in due])
                # The last is taken first. A node is read for all its groups, so it is finished before its children.
                self._list_untidy([*changed, node])
            return True
        return False

    def _list_untidy(self, nodes: Sequence[Node]) -> None:
        with self._listing:
            self._untidy |= dict.fromkeys(nodes)

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        try:
            with self._database.write() as connection:
                yield connection
        except Unavailable:
            self._is_failing = True
            raise
        self._is_failing = False

    def _chunks_of(self, monitor: str, start: int, end: int) -> sa.Select[Any]:
        own = CHUNKS.select().filter_by(shard=self._shard, monitor=monitor)
        return own.where(_ROW.newest >= start, _ROW.oldest < end)

    def _sheets(
        self,
        connection: sa.Connection,
        waiting: Sequence[Piece],
        monitor: str,
        by: Sequence[str],
        keys: Sequence[Sequence[str]] | None,
        start: int,
        end: int,
    ) -> Iterator[Sheet]:
        """Give the rows of these groups, or of all."""
        query, only = self._chunks_of(monitor, start, end).filter_by(label_names=text_of(by)), None
        if keys is not None:
            hashes = hashes_of(texts := [text_of(key) for key in keys])
            query, only = (
                query.where(_ROW.node.in_(chunks.paths_to(hashes))),
                dict(zip(hashes.tolist(), texts, strict=True)),
            )
        flushed = connection.execute(self._last_place).scalar_one()
        # By id, so that the database sorts no blobs, and a long read holds one chunk at a time.
        listed = query.with_only_columns(_ROW.id).order_by(_ROW.first_place, _ROW.node)
        for id in connection.scalars(listed).all():
            if (chunk := self._checked.load(connection, id)) is not None:
                yield Sheet.decode(chunk, only, without=[WRITTEN]).between(start, end).widened()
        for run in runs([one for one in waiting if one.place > flushed and list(one.scores.by) == list(by)]):
            sheet = self._waiting.sheet_of(run)
            yield (sheet if only is None else sheet.of_groups(np.isin(sheet.hashes, list(only)))).between(start, end)


def _with_labels(sheet: Sheet, labels: Mapping[str, str]) -> Sheet:
    if not labels:
        return sheet
    sheet, by = sheet.compacted(), json.loads(sheet.by)
    fits = [labels.items() <= dict(zip(by, key, strict=True)).items() for key in sheet.label_values()]
    return sheet.of_groups(np.array(fits, np.bool_))

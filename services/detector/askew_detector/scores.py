"""scores.db: every closed window and its verdict.

Scores wait in memory until there are many, or a checkpoint comes. A replay makes again what a crash lost.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Array, Ints
from askew.engine import Scores
from askew.errors import AskewError, Unavailable
from askew.runtime.checksums import is_intact
from askew.runtime.damage import DAMAGE, CheckedChunks, DamageReports
from askew.runtime.database import Database, Migration, Place
from askew.runtime.retention import CLOCK, RetentionClock
from askew.v1.detector_pb2 import ReadScoresResponse
from askew.windows.groups import Key
from askew_detector import chunks
from askew_detector.chunks import CHUNKS, LATEST, ROOT, Node
from askew_detector.sheets import WRITTEN, Sheet, hashes_of, text_of

MIGRATIONS: list[Migration] = [chunks.TABLES.create_all, DAMAGE.create, CLOCK.create]
MOST_WAITING_ROWS = 600_000
_PLACES_PER_ENTRY = 1 << 22
_ROWS_PER_CHUNK = 1 << 18
ROWS_PER_REPLY = 20_000
_ROWS_WORTH_A_COPY = 1000
_ROW = CHUNKS.c


class _Piece(NamedTuple):
    # Its log offset and then its number within that entry, which a replay repeats.
    place: int
    now: int
    scores: Scores


class _Spelling:
    """The texts and hashes of one engine's groups, worked out once."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys, self._lock = keys, threading.Lock()
        self._texts, self._hashes = np.zeros(0, object), np.zeros(0, np.int64)

    def up_to_date(self) -> tuple[Array, Ints]:
        with self._lock:
            if new := [text_of(key) for key in self.keys[len(self._texts) :]]:
                self._texts = np.concatenate([self._texts, np.array(new, object)])
                self._hashes = np.concatenate([self._hashes, hashes_of(new)])
            return self._texts, self._hashes


class ScoreStore:
    """Stores may share a database, if each has its own `shard`. One sees nothing of another's rows."""

    def __init__(self, place: Place, shard: str = "") -> None:
        self._database, self._shard = Database(place, MIGRATIONS, bulky=True), shard
        self.close = self._database.close
        # The detector's other reports are kept here too.
        self.damage = DamageReports(self._database, shard)
        self._checked = CheckedChunks(self._database, CHUNKS, self.damage, chunks.contents)
        self._is_failing = False
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._tidying, self._folding = threading.Lock(), threading.Lock()
        self._waiting: list[_Piece] = []
        self.waiting_rows = 0
        self._spellings: dict[str, _Spelling] = {}
        # By monitor: each group's latest window, as of a place.
        self._latest: dict[str, tuple[int, Sheet]] = {}
        # Nodes with new chunks. One that a restart forgets is listed again with its next chunk.
        self._untidy: dict[Node, None] = {}
        self._written_before = self._due_before = 0
        self._may_trim = False
        self._last_place = sa.select(sa.func.coalesce(sa.func.max(_ROW.place), 0)).where(_ROW.shard == shard)
        with self._database.read() as connection:
            self._stored_place: int = connection.execute(self._last_place).scalar_one()
        self.last_log_offset = self._stored_place // _PLACES_PER_ENTRY

    def retention_clock(self) -> RetentionClock:
        return RetentionClock(self._database)

    def require_room(self, through_offset: int, now: int) -> None:
        """Call it between entries. While the disk fails, scores wait in memory only up to a point."""
        if self._is_failing and self.waiting_rows > MOST_WAITING_ROWS // 2:
            self.flush(through_offset, now)

    def keeper(self, log_offset: int, now: int) -> Callable[[Scores], None]:
        """Return what takes the scores of one log entry."""
        places = count(log_offset * _PLACES_PER_ENTRY)

        def keep(scores: Scores) -> None:
            if (place := next(places)) <= self._stored_place:
                return
            piece = _Piece(place, now, scores.detached() if len(scores.groups) > _ROWS_WORTH_A_COPY else scores)
            with self._lock:
                self._waiting.append(piece)
                self.waiting_rows += len(scores.groups)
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
                due = [piece for piece in self._waiting if piece.place // _PLACES_PER_ENTRY <= through_offset]
            if not due:
                return
            roots = []
            with self._writing() as connection:
                for run in _runs(due):
                    sheet = self._sheet_of(run, now).compacted()
                    roots.append(root := Node(self._shard, run[0].scores.monitor, sheet.by))
                    connection.execute(CHUNKS.insert(), chunks.chunk_of(sheet, root, run[0].place, run[-1].place))
            with self._lock:
                del self._waiting[: len(due)]
                self.waiting_rows -= sum(len(piece.scores.groups) for piece in due)
                self._untidy |= dict.fromkeys(roots)

    def read(
        self, monitor: str, by: Sequence[str], start: int, end: int, labels: Mapping[str, str]
    ) -> Iterator[ReadScoresResponse]:
        # Taken first: whatever is flushed meanwhile is in the chunks below.
        waiting = self._waiting_of(monitor)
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
        waiting = self._waiting_of(monitor)
        with self._database.read() as connection:
            sheets = list(self._sheets(connection, waiting, monitor, by, keys, start, end))
        return Sheet.join(sheets) if sheets else None

    def latest(self, monitor: str) -> Sheet | None:
        """Give each group's latest window, under the labels that the monitor was last grouped by."""
        return (self._fold_latest(monitor) or (0, None))[1]

    def has(self, monitor: str) -> bool:
        with self._database.read() as connection:
            one = sa.select(_ROW.id).filter_by(shard=self._shard, monitor=monitor).limit(1)
            return connection.execute(one).first() is not None

    def expire(self, written_before: int, grace: int = 0) -> None:
        """Rows that share a chunk with newer ones go when it is tidied, at most `grace` later."""
        with self._tidying, self._database.write() as connection:
            self._written_before, self._due_before = written_before, written_before - grace
            self._may_trim = True
            old = _ROW.shard == self._shard, _ROW.first_written < written_before, _ROW.written < written_before
            connection.execute(CHUNKS.delete().where(*old))
            connection.execute(LATEST.delete().filter_by(shard=self._shard).where(LATEST.c.written < written_before))
        with self._folding:
            for monitor, (_, sheet) in list(self._latest.items()):
                if sheet.columns[WRITTEN].max() < written_before:
                    del self._latest[monitor]
                    self._spellings.pop(monitor, None)

    def tidy(self) -> bool:
        """Take one short step towards quick reads by group. Say whether there was one to take."""
        with self._tidying:
            self._checked.remove_damaged()
            with self._lock:
                # The node that was listed last is the deepest, so few wait at a time.
                node = self._untidy.popitem()[0] if self._untidy else None
            if node is None:
                bounds = self._shard, self._written_before, self._due_before
                self._may_trim = self._may_trim and chunks.trim_oldest(self._database, self._checked, *bounds)
                return self._may_trim
            if due := chunks.due_in(self._database, node):
                if node.node == ROOT:
                    self._save_latest(node.monitor)
                changed = chunks.rearrange(self._database, self._checked, node, [chunk.id for chunk in due])
                with self._lock:
                    self._untidy |= dict.fromkeys([node, *changed])
            return True

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        try:
            with self._database.write() as connection:
                yield connection
        except Unavailable:
            self._is_failing = True
            raise
        self._is_failing = False

    def _waiting_of(self, monitor: str) -> list[_Piece]:
        with self._lock:
            return [piece for piece in self._waiting if piece.scores.monitor == monitor]

    def _chunks_of(self, monitor: str, start: int, end: int) -> sa.Select[Any]:
        own = CHUNKS.select().filter_by(shard=self._shard, monitor=monitor)
        return own.where(_ROW.newest >= start, _ROW.oldest < end)

    def _sheets(
        self,
        connection: sa.Connection,
        waiting: Sequence[_Piece],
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
                yield Sheet.decode(chunk, only, without=[WRITTEN]).between(start, end)
        for run in _runs([one for one in waiting if one.place > flushed and list(one.scores.by) == list(by)]):
            yield self._sheet_of(run, only=only).between(start, end)

    def _sheet_of(self, run: Sequence[_Piece], now: int | None = None, only: Mapping[int, str] | None = None) -> Sheet:
        first, pieces = run[0].scores, [piece.scores for piece in run]
        spelling = self._spellings.get(first.monitor)
        if spelling is None or spelling.keys is not first.keys:
            spelling = self._spellings[first.monitor] = _Spelling(first.keys)
        texts, hashes = spelling.up_to_date()
        scores = Scores.join(pieces)
        written = {} if now is None else {WRITTEN: np.full(len(scores.groups), now)}
        sheet = Sheet(text_of(first.by), texts, hashes, scores.groups, scores.columns | written)
        return sheet if only is None else sheet.of_groups(np.isin(hashes, list(only)))

    def _fold_latest(self, monitor: str) -> tuple[int, Sheet] | None:
        """Bring the latest windows up to date. This is done only on demand, so scoring pays nothing for it."""
        with self._folding:
            waiting, own = self._waiting_of(monitor), {"shard": self._shard, "monitor": monitor}
            with self._database.read() as connection:
                known = self._latest.get(monitor)
                if known is None and (saved := connection.execute(LATEST.select().filter_by(**own)).first()):
                    if is_intact(saved._mapping):
                        known = saved.place, Sheet.decode(saved)
                    else:
                        self.damage.tell(
                            f"The latest scores of {monitor} were damaged. Groups rank as they are judged."
                        )
                place, sheets = (known[0], [known[1]]) if known else (0, [])
                newer = sa.select(_ROW.id).where(_ROW.shard == self._shard, _ROW.place > place)
                newer = newer.where(_ROW.monitor == monitor, _ROW.node == ROOT).order_by(_ROW.place)
                for id in connection.scalars(newer).all():
                    if (chunk := self._checked.load(connection, id)) is not None:
                        place, sheets = chunk.place, [_last_of_each([*sheets, Sheet.decode(chunk)])]
            for run in _runs([piece for piece in waiting if piece.place > place]):
                place, sheets = run[-1].place, [_last_of_each([*sheets, self._sheet_of(run, run[-1].now)])]
            if not sheets or sheets[0].columns[WRITTEN].max() < self._written_before:
                return None
            if sheets[0].columns[WRITTEN].min() < self._written_before:
                sheets = [sheets[0][sheets[0].columns[WRITTEN] >= self._written_before].compacted()]
            self._latest[monitor] = place, sheets[0]
            return self._latest[monitor]

    def _save_latest(self, monitor: str) -> None:
        if known := self._fold_latest(monitor):
            own, (place, sheet) = {"shard": self._shard, "monitor": monitor}, known
            row = own | sheet.encode() | {"place": place, "written": int(sheet.columns[WRITTEN].max())}
            with self._database.write() as connection:
                connection.execute(LATEST.delete().filter_by(**own))
                connection.execute(LATEST.insert(), row)


def _runs(pieces: Sequence[_Piece]) -> Iterator[list[_Piece]]:
    """Gather pieces that number their groups alike, a chunk's worth at a time."""
    runs: defaultdict[int, list[list[_Piece]]] = defaultdict(lambda: [[]])
    rows: defaultdict[int, int] = defaultdict(int)
    for piece in pieces:
        numbering = id(piece.scores.keys)
        if rows[numbering] >= _ROWS_PER_CHUNK:
            runs[numbering].append([])
            rows[numbering] = 0
        runs[numbering][-1].append(piece)
        rows[numbering] += len(piece.scores.groups)
    return (run for alike in runs.values() for run in alike)


def _last_of_each(sheets: Sequence[Sheet]) -> Sheet:
    """Groups that were told apart by other labels are gone."""
    return Sheet.join([sheet.last_of_each() for sheet in sheets if sheet.by == sheets[-1].by]).last_of_each()


def _with_labels(sheet: Sheet, labels: Mapping[str, str]) -> Sheet:
    if not labels:
        return sheet
    sheet, by = sheet.compacted(), json.loads(sheet.by)
    fits = [labels.items() <= dict(zip(by, key, strict=True)).items() for key in sheet.label_values()]
    return sheet.of_groups(np.array(fits, np.bool_))

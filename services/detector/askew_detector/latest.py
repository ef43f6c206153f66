"""Each group's latest window, which groups are ranked by. It is worked out only when it is read or saved."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from askew.runtime.checksums import is_intact
from askew.runtime.damage import CheckedChunks, DamageReports
from askew.runtime.database import Database
from askew_detector.chunks import CHUNKS, LATEST, ROOT
from askew_detector.sheets import START, WRITTEN, Sheet
from askew_detector.waiting import Waiting, runs

# Beyond this many, no more groups are kept than the engine holds. Those judged longest ago go.
_GROUPS_ALWAYS_KEPT = 10_000


class _Known(NamedTuple):
    place: int
    sheet: Sheet


class LatestWindows:
    def __init__(
        self, database: Database, shard: str, checked: CheckedChunks, damage: DamageReports, waiting: Waiting
    ) -> None:
        self._database, self._shard, self._checked, self._damage = database, shard, checked, damage
        self._waiting, self._lock = waiting, threading.Lock()
        # Only for the monitors that somebody has looked at.
        self._known: dict[str, _Known] = {}
        # How far the rankings reach that were saved since the start.
        self._saved_places: dict[str, int] = {}
        self._written_before = 0

    def of(self, monitor: str) -> Sheet | None:
        known = self._fold(monitor, is_read=True)
        return known.sheet if known else None

    def save(self, monitor: str, through_place: int) -> None:
        """Call it before the chunks up to this place leave the root."""
        if through_place <= self._saved_places.get(monitor, -1):
            return
        if known := self._fold(monitor, is_read=False):
            own = {"shard": self._shard, "monitor": monitor}
            written = int(known.sheet.columns[WRITTEN].max())
            row = own | known.sheet.narrowed().encode() | {"place": known.place, "written": written}
            with self._database.write() as connection:
                connection.execute(LATEST.delete().filter_by(**own))
                connection.execute(LATEST.insert(), row)
            self._saved_places[monitor] = known.place

    def expire(self, written_before: int) -> None:
        with self._lock:
            self._written_before, self._saved_places = written_before, {}
            for monitor, known in list(self._known.items()):
                if known.sheet.columns[WRITTEN].max() < written_before:
                    del self._known[monitor]
        with self._database.write() as connection:
            connection.execute(LATEST.delete().filter_by(shard=self._shard).where(LATEST.c.written < written_before))

    def _fold(self, monitor: str, *, is_read: bool) -> _Known | None:
        with self._lock:
            # Taken first: whatever is flushed meanwhile is in the chunks below.
            waiting = self._waiting.of(monitor)
            with self._database.read() as connection:
                known = self._known.get(monitor) or self._saved(connection, monitor)
                place, sheets = (known.place, [known.sheet]) if known else (0, [])
                newer = sa.select(CHUNKS.c.id).filter_by(shard=self._shard, monitor=monitor, node=ROOT)
                for id in connection.scalars(newer.where(CHUNKS.c.place > place).order_by(CHUNKS.c.place)).all():
                    if (chunk := self._checked.load(connection, id)) is not None:
                        last = Sheet.decode(chunk).last_of_each().widened()
                        place, sheets = chunk.place, [_last_of_each([*sheets, last])]
            for run in runs([piece for piece in waiting if piece.place > place]):
                place, sheets = run[-1].place, [_last_of_each([*sheets, self._waiting.sheet_of(run).last_of_each()])]
            if not sheets or not len(sheet := self._still_wanted(monitor, sheets[0])):
                return None
            if is_read or monitor in self._known:
                self._known[monitor] = _Known(place, sheet)
            return _Known(place, sheet)

    def _saved(self, connection: sa.Connection, monitor: str) -> _Known | None:
        if (saved := connection.execute(LATEST.select().filter_by(shard=self._shard, monitor=monitor)).first()) is None:
            return None
        if is_intact(saved._mapping):
            return _Known(saved.place, Sheet.decode(saved).widened())
        self._damage.tell(f"The latest scores of {monitor} were damaged. Groups rank as they are judged.")
        return None

    def _still_wanted(self, monitor: str, sheet: Sheet) -> Sheet:
        wanted = sheet.columns[WRITTEN] >= self._written_before
        most = max(self._waiting.group_count(monitor) or len(sheet), _GROUPS_ALWAYS_KEPT)
        if len(sheet) > most:
            wanted[np.lexsort((sheet.columns[START], sheet.columns[WRITTEN]))[:-most]] = False
        return sheet if wanted.all() else sheet[wanted].compacted()


def _last_of_each(sheets: Sequence[Sheet]) -> Sheet:
    """Groups that were told apart by other labels are gone."""
    return Sheet.join([sheet for sheet in sheets if sheet.by == sheets[-1].by]).last_of_each()

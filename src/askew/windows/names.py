"""The metrics under a selector that takes several. Each is completed by its own writer, and can stall by itself."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.samples import MetricSamples
from askew.data.selector import NAME_LABEL
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.data.time import LATEST
from askew.v1.finding_pb2 import CAUSE_STALL
from askew.windows.clocks import close_below, idle_after, note_arrival
from askew.windows.closed import Notice
from askew.windows.groups import GroupKeys
from askew.windows.open import OpenWindows
from askew.windows.records import LOWEST, NAME
from askew.windows.slots import BySeries

_OWNER = record_type(name=np.int32)
_NO_TIMES = np.zeros(0, np.int64)


class Names:
    def __init__(self, windows: OpenWindows, place_in_key: int | None, stall_hold: int) -> None:
        """With a `place_in_key`, each group belongs to one name. Without one, the groups mix them."""
        self._windows, self._place, self._stall_hold = windows, place_in_key, stall_hold
        self._keys = GroupKeys()
        lowest = dict.fromkeys(["arrived", "newest", "completed", "stalled_at", "blind_start", "blind_end"], LOWEST)
        self._names, self._of_series, self._of_group = Table(NAME, **lowest), BySeries(np.int32), Table(_OWNER)
        self._tables = {"names": self._names, "group_names": self._of_group}

    def hear(self, rows: MetricSamples) -> list[Notice]:
        """Call this before the rows are taken."""
        owners = self._of_series.of(rows, lambda new: [self._number(rows.labels[at].get(NAME_LABEL, "")) for at in new])
        if not self._windows.settings.by_clock:
            return []
        return self._note_arrivals(owners[rows.samples.series], rows.samples.times)

    def adopt_groups(self) -> None:
        """A new group starts where its metric's writer has got to."""
        keys, known = self._windows.keys.keys, len(self._of_group)
        if self._place is not None and known < len(keys):
            self._of_group.grow(len(keys))
            self._of_group.rows["name"][known:] = owners = [self._number(key[self._place]) for key in keys[known:]]
            new = self._windows.groups.rows[known:]
            new["closed"] = new["ready"] = np.maximum(new["closed"], self._names.rows["completed"][owners])

    def complete(self, names: Collection[str], window: int) -> tuple[list[Notice], int]:
        """Close these metrics' windows below this one. Also return the one below which all groups may be closed."""
        numbers = np.array([self._number(name) for name in names], np.int32)
        notices, completed = self._note_arrivals(numbers, _NO_TIMES), self._names.rows["completed"]
        completed[numbers] = np.maximum(completed[numbers], window)
        if self._place is None:
            return notices, int(completed.min())
        groups, queue = self._windows.groups.rows, self._windows.queue.rows
        _close(self._windows.feed.state, groups, queue, self._of_group.rows, self._names.rows)
        return notices, LOWEST

    def check(self) -> list[Notice]:
        """Find the metrics that have stalled while others go on, and hold their groups' clocks."""
        feed, names = self._windows.feed, self._names.rows
        if self._place is None or feed.stalled:
            return []
        stalling = np.zeros(len(names), np.bool_)
        if _check(self._windows.settings, feed.state, names, self._stall_hold, stalling):
            self._windows.groups.rows["arrived"] += names["pause"][self._of_group.rows["name"]]
        return [self._notice(number, began=True) for number in np.flatnonzero(stalling).tolist()]

    def troubles(self) -> Iterator[Notice]:
        stalled = np.flatnonzero(self._names.rows["stalled_at"] != LOWEST)
        return (self._notice(number, began=True) for number in stalled.tolist())

    def hides(self, groups: Ints, starts: Ints, ends: Ints) -> Flags:
        """Say which of these groups' spans of time the last stall of their metric may have emptied."""
        if self._place is None:
            return np.zeros(len(groups), np.bool_)
        names, owners = self._names.rows, self._of_group.rows["name"][groups]
        return np.asarray((starts < names["blind_end"][owners]) & (ends > names["blind_start"][owners]))

    def keep(self, groups: Ints) -> None:
        self._of_group.keep(groups)

    def save(self, prefix: str) -> dict[str, Array]:
        return save_tables(prefix, self._tables) | {f"{prefix}.name_keys": self._keys.save()}

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        load_tables(prefix, self._tables, saved)
        self._keys.load(saved[f"{prefix}.name_keys"])

    def _number(self, name: str) -> int:
        number = self._keys.number((name,))
        self._names.grow(number + 1)
        return number

    def _note_arrivals(self, numbers: Array, times: Ints) -> list[Notice]:
        names, notices = self._names.rows, []
        if (stalled := names["stalled_at"] != LOWEST).any():
            for number in np.unique(numbers[stalled[numbers]]).tolist():
                notices.append(self._notice(number, began=False))
                self._resume(number, times[numbers == number] if len(times) else times)
        _note_arrivals(self._windows.settings, self._windows.feed.state, names, numbers, times)
        return notices

    def _resume(self, number: int, times: Ints) -> None:
        name, now = self._names.rows[number], self._windows.feed.own_now
        back = int(times.min(initial=self._windows.feed.state.now))
        # A backlog leaves no gap.
        name["blind_end"] = back if back > name["blind_start"] + 2 * name["usual_gap"] else LOWEST
        # The stall counts against no group: each has its whole idle time in which to come back.
        arrived = self._windows.groups.rows["arrived"]
        arrived[self._of_group.rows["name"] == number] += now - name["arrived"] - name["paused"]
        name["stalled_at"], name["paused"] = LOWEST, 0

    def _notice(self, number: int, *, began: bool) -> Notice:
        since, now = self._names.rows["silent_since"][number], self._windows.feed.state.now
        return Notice(CAUSE_STALL, self._keys.keys[number][0], began, int(since), int(now))


@kernel
def _note_arrivals(settings: Record, feed: Record, names: Records, numbers: Array, times: Ints) -> None:
    own_now = feed.now - feed.paused
    for row in range(len(numbers)):
        name = names[numbers[row]]
        if name.arrived != own_now:
            note_arrival(settings, name, own_now)
        name.silent_since = feed.now
        if len(times):
            name.newest = max(name.newest, times[row])


@kernel
def _close(feed: Record, groups: Records, queue: Records, owners: Records, names: Records) -> None:
    for number in range(len(owners)):
        close_below(feed, groups, queue, number, names[owners[number].name].completed)


@kernel
def _check(settings: Record, feed: Record, names: Records, stall_hold: int, stalling: Flags) -> bool:
    """Set each name's `pause` to how much longer its groups' clocks must stand still. Say whether any must."""
    own_now, any_held = feed.now - feed.paused, False
    for number in range(len(names)):
        name = names[number]
        name.pause = 0
        if name.arrived == LOWEST:
            continue
        idle = max(idle_after(settings, name), idle_after(settings, feed))
        # If the others fell silent at about the same time, the whole selector is about to stall, in one finding.
        alone = 2 * (feed.arrived - name.arrived) > idle
        if name.stalled_at == LOWEST and alone and own_now - name.arrived > idle:
            name.stalled_at, stalling[number] = own_now, True
            if settings.by_clock and name.newest != LOWEST:
                name.blind_start, name.blind_end = name.newest, LATEST
        if name.stalled_at != LOWEST and own_now - name.stalled_at < stall_hold:
            name.pause = max(own_now - name.arrived - name.paused, 0)
            name.paused += name.pause
            any_held = True
    return any_held

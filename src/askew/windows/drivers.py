"""Joining the closed windows of a driver, or of a formula's input, to the groups that they serve."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.specs.inputs import TOTALS, may_be_silent
from askew.v1.spec_pb2 import CLOSE_CLOCK, DriverSpec, MonitorSpec
from askew.windows.clocks import SHORTEST_IDLE, close_below, overdue_by
from askew.windows.closed import Windows
from askew.windows.grid import Grid
from askew.windows.groups import Key
from askew.windows.input import Input
from askew.windows.lanes import LANE_FIELDS, NONE, Pool, drop_first, insert, seek
from askew.windows.open import OpenWindows
from askew.windows.records import HIGHEST, LOWEST

# For each of the driver's groups: its closed windows, with the time at which each closed as the cell's `extra`.
_KEPT = record_type(**LANE_FIELDS, needed_from=np.int64, exclusive=np.bool_)
# For each of the target's groups: the driver's group, or -1.
_LINK = record_type(group=np.int32)
_NO_COUNTS = np.zeros(0, np.float32)

Shape = tuple[bool, ...]  # which of the `by` labels a driver's group has


class Driver:
    def __init__(
        self,
        monitor: MonitorSpec,
        spec: DriverSpec,
        grid: Grid,
        source: Input,
        target: OpenWindows,
        *,
        lags: int,
    ) -> None:
        self.input, self._target, self._grid, self._lags = source, target, grid, lags
        self._keep_for = 2 * monitor.driver_wait.ToNanoseconds()
        # A driver that may well be silent has no clock to speak of, so it goes by the target's.
        self._follows_target = may_be_silent(spec) and monitor.close == CLOSE_CLOCK
        # Once a stream as a whole is past a window, a group with no events there is known to have had none.
        self._follows_stream = bool(spec.events) and spec.aggregate in TOTALS and not may_be_silent(spec)
        # A formula cannot do without an input, so it also waits for the writer of one that has no such group yet.
        awaits_writer = source.settings.own and monitor.close != CLOSE_CLOCK and not may_be_silent(spec)
        self._awaits_source = self._follows_stream or awaits_writer
        self._wait = (monitor.lateness if self._follows_target else monitor.driver_wait).ToNanoseconds()
        self._missing = 0.0 if may_be_silent(spec) else np.nan
        self._kept, self._links, self._cells = Table(_KEPT), Table(_LINK, group=-1), Pool()
        # By cell, if the input counts them: the rows behind its window.
        self._counts = Table(record_type(rows=np.float32))
        self._tables = {"kept": self._kept, "kept_cells": self._cells, "kept_counts": self._counts}
        # For each shape, the target's groups by the part of their key that such a driver would match.
        self._targets: dict[Shape, defaultdict[Key, list[int]]] = {}
        self._linked_groups = 0

    def collect(self, tell: Callable[[Windows], None] | None = None) -> None:
        """Link new groups on either side. Keep the driver's newly closed windows, and `tell` of them."""
        if len(self._links) < len(self._target.keys) or self._linked_groups < len(self.input.keys):
            self._link()
        for size in self.input.piece_sizes():
            rows = self.input.report(size)
            cells, values, counts = self._cells.reserve(len(rows)), rows.values, _NO_COUNTS
            if rows.counts is not None:
                self._counts.grow(len(cells))
                counts, values = rows.counts, np.where(np.isnan(rows.counts) & np.isnan(values), self._missing, values)
            now = self.input.feed.state.now
            _keep(self._kept.rows, cells, self._counts.rows, rows.groups, rows.windows, values, counts, now)
            if tell:
                tell(rows)

    def hold_back(self) -> None:
        """Keep the target from reporting windows that this driver is still likely to fill."""
        source, passed = self.input, self._passed() if self._awaits_source else HIGHEST
        _hold_back(source.settings, source.feed.state, source.groups.rows, *self._waiting(), self._wait, passed)

    def catch_up(self) -> None:
        """Close the windows that the target is about to report, where their silence is known to be no delay."""
        if self._follows_target or self._follows_stream:
            source, passed = self.input, self._passed() if self._follows_stream else HIGHEST
            _close_with(source.feed.state, source.groups.rows, source.queue.rows, *self._waiting(), passed)
            self.collect()

    def look_up(self, groups: Ints, windows: Ints) -> Floats:
        """Return the driver's value at each lag behind each of the target's windows."""
        values = np.full((len(groups), self._lags), self._missing)
        if self._follows_stream:
            values[self._seen_whole(windows[:, None] - np.arange(self._lags))] = 0.0
        _look_up(self._kept.rows, self._cells.rows, self._links.rows, groups, windows, values)
        return values

    def counts(self, groups: Ints, windows: Ints) -> Floats:
        """Return the rows behind the driver's value in each of the target's windows."""
        counts = np.zeros(len(groups))
        _count(self._kept.rows, self._cells.rows, self._counts.rows, self._links.rows, groups, windows, counts)
        return counts

    def trim(self) -> None:
        # A group that appears later may still want what no present one does.
        keep_since = max(self.input.feed.state.now - self._keep_for, LOWEST)
        sources, targets = self.input.groups.rows, self._target.groups.rows
        _trim(self._kept.rows, self._cells.rows, sources, targets, self._links.rows, self._lags, keep_since)

    def spare(self, targets: Ints) -> Flags:
        """Flag the driver's spare groups that none of these groups of the target is linked to."""
        spare, links = self.input.spare(), self._links.rows["group"][targets]
        spare[links[links >= 0]] = False
        return spare

    def drop(self, spare: Flags) -> None:
        """Call `relink` once the target has dropped its own."""
        _free(self._kept.rows, self._cells.rows, spare)
        self._kept.keep(kept := np.flatnonzero(~spare))
        self.input.keep(kept)

    def relink(self) -> None:
        self._links, self._targets, self._linked_groups = Table(_LINK, group=-1), {}, 0
        self._link()

    def save(self, prefix: str) -> dict[str, Array]:
        return self.input.save(prefix) | save_tables(prefix, self._tables)

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        self.input.load(prefix, saved)
        load_tables(prefix, self._tables, saved)
        self._link()

    def _waiting(self) -> tuple[Records, Records, Records]:
        target = self._target
        return target.groups.rows, target.queue.rows[: target.feed.state.queue_length], self._links.rows

    def _passed(self) -> int:
        """Return the first window that the metric or stream as a whole may still fill."""
        feed, settings = self.input.feed.state, self.input.settings
        if not settings.by_clock or feed.newest == LOWEST:
            return int(feed.completed)
        clock = min(feed.newest, feed.now) - settings.lateness
        return max(int(feed.completed), self._grid.window_at(clock))

    def _seen_whole(self, windows: Ints) -> Flags:
        oldest = self.input.feed.state.oldest
        first = HIGHEST if oldest == HIGHEST else self._grid.window_at(oldest) + int(self.input.settings.steady)
        distinct, places = np.unique(windows, return_inverse=True)
        seen = (distinct >= first) & (distinct < self._passed()) & ~self.input.hides(distinct)
        return np.asarray(seen[places])

    def _link(self) -> None:
        keys, targets = self.input.keys, self._target.keys.keys
        affected = set(range(len(self._links), len(targets)))
        for shape in self._targets:
            self._index(shape, len(self._links))
        self._links.grow(len(targets))
        self._kept.grow(len(keys))
        exclusive, links = self._kept.rows["exclusive"], self._links.rows["group"]
        for number in range(self._linked_groups, len(keys)):
            key = keys.keys[number]
            shape = tuple(map(bool, key))
            exclusive[number] = all(shape)
            if shape not in self._targets:
                self._targets[shape] = defaultdict(list)
                self._index(shape, 0)
            affected.update(self._targets[shape].get(key, ()))
        self._linked_groups = len(keys)
        shapes = sorted(self._targets, key=lambda shape: (sum(shape), shape), reverse=True)
        for number in affected:
            matches = (keys.numbers.get(project(targets[number], shape)) for shape in shapes)
            links[number] = next((match for match in matches if match is not None), -1)

    def _index(self, shape: Shape, first: int) -> None:
        keys = self._target.keys.keys
        for number in range(first, len(keys)):
            self._targets[shape][project(keys[number], shape)].append(number)


def project(key: Key, shape: Shape) -> Key:
    """Blank the labels that a driver of this shape does not have."""
    return tuple([value if has else "" for value, has in zip(key, shape, strict=True)])


@kernel
def _keep(
    kept: Records,
    cells: Records,
    kept_counts: Records,
    groups: Ints,
    windows: Ints,
    values: Floats,
    counts: Array,
    now: int,
) -> None:
    for row in range(len(groups)):
        lane = kept[groups[row]]
        insert(cells, lane, seek(cells, lane, windows[row]), windows[row], values[row], now)
        if len(counts):
            kept_counts[lane.cursor].rows = 0 if np.isnan(counts[row]) else counts[row]


@kernel
def _free(kept: Records, cells: Records, spare: Flags) -> None:
    for number in range(len(kept)):
        while spare[number] and kept[number].head != NONE:
            drop_first(cells, kept[number])


@kernel
def _hold_back(
    settings: Record,
    feed: Record,
    sources: Records,
    targets: Records,
    queue: Records,
    links: Records,
    wait: int,
    passed: int,
) -> None:
    """Unless it is HIGHEST, `passed` is the window that the metric or stream as a whole has reached."""
    for place in range(len(queue)):
        group, link = targets[queue[place].group], links[queue[place].group].group
        if group.waiting_below <= group.reported:
            group.waiting_below, group.waiting_since = group.closed, feed.now
        if passed != HIGHEST and feed.stalled_at == LOWEST:
            available = passed if link < 0 else max(passed, sources[link].closed)
        elif link < 0:
            available = LOWEST if feed.now - group.born < SHORTEST_IDLE else HIGHEST
        elif feed.stalled_at != LOWEST:
            available = HIGHEST
        elif overdue_by(settings, feed, sources[link]) > 0:
            # The last samples of a formula's input are worth the wait for wall time to close their window.
            available = sources[link].closed if settings.own and sources[link].cell_count else HIGHEST
        else:
            available = sources[link].closed
        if feed.now - group.waiting_since >= wait:
            available = max(available, group.waiting_below)
        group.ready = min(group.ready, available)


@kernel
def _close_with(
    feed: Record, sources: Records, source_queue: Records, targets: Records, queue: Records, links: Records, most: int
) -> None:
    for place in range(len(queue)):
        number = queue[place].group
        if links[number].group >= 0:
            close_below(feed, sources, source_queue, links[number].group, min(targets[number].ready, most))


@kernel
def _look_up(kept: Records, cells: Records, links: Records, groups: Ints, windows: Ints, out: Floats) -> None:
    for row in range(len(groups)):
        link = links[groups[row]].group
        at = NONE if link < 0 else seek(cells, kept[link], windows[row])
        while at != NONE and windows[row] - cells[at].key < out.shape[1]:
            out[row, windows[row] - cells[at].key] = cells[at].value
            at = cells[at].previous


@kernel
def _count(
    kept: Records, cells: Records, kept_counts: Records, links: Records, groups: Ints, windows: Ints, out: Floats
) -> None:
    for row in range(len(groups)):
        link = links[groups[row]].group
        at = NONE if link < 0 else seek(cells, kept[link], windows[row])
        if at != NONE and cells[at].key == windows[row]:
            out[row] = kept_counts[at].rows


@kernel
def _trim(
    kept: Records, cells: Records, sources: Records, targets: Records, links: Records, lags: int, keep_since: int
) -> None:
    for number in range(len(kept)):
        kept[number].needed_from = HIGHEST
    for number in range(len(targets)):
        group, link = targets[number], links[number].group
        if link >= 0 and (group.awake or group.cell_count):
            kept[link].needed_from = min(kept[link].needed_from, group.reported)
    for number in range(len(kept)):
        lane = kept[number]
        spoken_for = lane.exclusive and lane.needed_from != HIGHEST
        first = min(lane.needed_from, sources[number].closed) - lags
        while (
            lane.head != NONE and cells[lane.head].key < first and (spoken_for or cells[lane.head].extra < keep_since)
        ):
            drop_first(cells, lane)

"""The open windows and clocks of one metric or stream, as one monitor groups it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.samples import MetricSamples
from askew.data.selector import NAME_LABEL, sole_name
from askew.data.state import Table, record_type
from askew.specs.inputs import PERCENTILES, InputSpec, is_bucketed, is_pooled, is_sketched, may_be_silent, source_of
from askew.v1.spec_pb2 import CLOSE_CLOCK, MonitorSpec
from askew.windows import aggregates, clocks
from askew.windows.batch import Batch
from askew.windows.closed import Notice, Windows
from askew.windows.feed import Feed
from askew.windows.grid import Grid
from askew.windows.groups import key_of
from askew.windows.histograms import Histograms
from askew.windows.lanes import NONE
from askew.windows.names import Names
from askew.windows.open import OpenWindows
from askew.windows.places import Places, is_worth_dropping
from askew.windows.records import LOWEST, settings_for
from askew.windows.sketches import Sketches
from askew.windows.slots import UNPLACED, Slots

if TYPE_CHECKING:
    from askew.data.events import Events
    from askew.windows.events import EventReader

_NO_CELLS = np.zeros(0, np.int64)


class Input(OpenWindows):
    def __init__(self, monitor: MonitorSpec, grid: Grid, spec: InputSpec, *, own: bool, counted: bool = False) -> None:
        """The monitored value is made from a monitor's `own` inputs, so their empty windows are reported too."""
        self.metric, self.source = spec.metric, source_of(spec)
        settings = settings_for(monitor, grid, spec, own=own)
        feed = Feed(self.metric, settings, monitor.stall_hold.ToNanoseconds(), self.source.name)
        super().__init__(list(monitor.by), grid, settings, feed, counted=counted)
        self._by_clock, self._may_be_silent = monitor.close == CLOSE_CLOCK, may_be_silent(spec)
        self._pooled, self._forget_after = is_pooled(spec), monitor.forget_after.ToNanoseconds()
        self.places = Places(monitor, feed.state)
        self._slots = Slots()
        self._tables |= {"places": self.places.table, "slots": self._slots.table}
        # By slot: the series' group. A series with a lane of its own has it there.
        self._placed = self._series
        if self._pooled:
            self._placed = self._tables["placed"] = Table(record_type(group=np.int32, last_time=np.int64))
        self._sketches = Sketches(PERCENTILES.get(spec.aggregate)) if is_sketched(spec) else None
        self._histograms = Histograms(PERCENTILES[spec.aggregate]) if is_bucketed(spec) else None
        self._names: Names | None = None
        if not spec.events and sole_name(spec.metric) is None:
            place = self._by.index(NAME_LABEL) if NAME_LABEL in self._by else None
            self._names = Names(self, place, monitor.stall_hold.ToNanoseconds())
        self.reader: EventReader | None = None
        if spec.events:
            # Only a monitor over events pays for loading polars.
            from askew.windows import events

            self.reader = events.EventReader(monitor, spec, self.keys)

    def step(self, batch: Batch, *, tick: bool) -> list[Notice]:
        """Take what a batch has for this metric or stream, and move the clocks."""
        feed, (name, is_stream) = self.feed, self.source
        rows = (batch.streams.get(name) or None) if is_stream else batch.metrics.get(name)
        completed = batch.complete_streams if is_stream else batch.complete_metrics
        complete_until = batch.complete_until if name in completed else None
        notices: list[Notice] = []
        feed.set_time(batch)
        if complete_until is not None or (rows is not None and self._by_clock):
            notices += feed.note_arrival()
        if rows is not None:
            self.expect()
            if isinstance(rows, MetricSamples):
                notices += self._names.hear(rows) if self._names else ()
                self._take_samples(rows)
            else:
                self._take_events(rows)
        if complete_until is not None:
            window = self._grid.window_at(complete_until)
            if self._names and name in batch.complete_names:
                resumed, window = self._names.complete(batch.complete_names[name], window)
                notices += resumed
            clocks.complete(feed.state, self.groups.rows, self.queue.rows, window)
        if tick:
            notices += feed.check()
            notices += self._names.check() if self._names else ()
            if self._by_clock and not feed.held:
                clocks.tick(self.settings, self._grid.edges, feed.state, self.groups.rows, self.queue.rows)
        return notices

    def next_change(self) -> int:
        """Give the wall time before which a tick changes only the time, if nothing more is heard."""
        due = LOWEST if self._names else self.feed.next_change()
        if self._by_clock and due > self.feed.state.now:
            return min(due, clocks.next_close(self.settings, self._grid.edges, self.feed.state, self.groups.rows))
        return due

    def expect(self) -> None:
        """From now on, silence is a stall."""
        if not self._may_be_silent:
            self.feed.expect()

    def troubles(self) -> list[Notice]:
        """List what is wrong now, as it was when it began."""
        return [*self.feed.troubles(), *(self._names.troubles() if self._names else ())]

    def hides(self, windows: Ints, groups: Ints | None = None) -> Flags:
        hidden = super().hides(windows)
        return hidden if groups is None or not self._names else hidden | self._stall_hides(groups, windows)

    def report(self, most: int, *, with_movers: bool = False, drivers: tuple[int, int] = (0, 1)) -> Windows:
        rows = super().report(most, with_movers=with_movers, drivers=drivers)
        if self._names and self.settings.total:
            rows.values[self._stall_hides(rows.groups, rows.windows)] = np.nan
        return rows

    def piece_sizes(self) -> Iterator[int]:
        if (self._sketches or self._histograms) and (queued := self.feed.state.queue_length):
            windows = self.groups.rows, self.queue.rows[:queued], self._series.rows, self._cells.rows
            if self._sketches:
                self._sketches.settle(*windows)
            if self._histograms:
                self._histograms.settle(self._grid.edges, *windows)
        return super().piece_sizes()

    @property
    def size(self) -> int:
        return max(len(self.keys), len(self._slots))

    def spare(self) -> Flags:
        spare = super().spare()
        if self.settings.own or self.places.is_nearly_full(len(spare)):
            return spare
        # A driver's groups sleep after each window.
        return np.asarray(spare & (self.groups.rows["newest"] < self._horizon))

    def is_worth_pruning(self, spare: Flags) -> bool:
        forgotten = int(np.count_nonzero(self._forgotten()))
        return self.places.is_worth_dropping(spare) or is_worth_dropping(forgotten, len(self._slots))

    def keep(self, kept: Ints) -> None:
        """Drop the other groups, and the series that are forgotten. Either starts afresh if it sends again."""
        gone, group = self._forgotten(), self._placed.rows["group"]
        group[:] = self._keep_groups(kept, pooled=self._pooled)[group]
        gone |= group < 0
        slots = np.flatnonzero(~gone)
        if not self._pooled:
            self._unlink(gone)
        self._placed.keep(slots)
        self._slots.keep(slots)
        if self._histograms:
            self._histograms.keep(kept, slots, self._placed.rows["group"])
        if not self._pooled:
            self._series.rows["name"] = self.members.keep(self._series.rows["name"])
        for part in (self._names, self.reader):
            if part:
                part.keep(kept)

    def save(self, prefix: str) -> dict[str, Array]:
        saved = super().save(prefix)
        for part in (self._sketches, self._histograms, self._names, self.reader):
            saved |= part.save(prefix) if part else {}
        return saved

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        super().load(prefix, saved)
        self._slots.start_over()
        for part in (self._sketches, self._histograms, self._names, self.reader):
            if part:
                part.load(prefix, saved)

    @property
    def _horizon(self) -> int:
        return max(int(min(self.feed.state.newest, self.feed.state.now)) - self._forget_after, LOWEST)

    def _forgotten(self) -> Flags:
        """Flag the series that have long been silent. Each window of their group would still have to visit them."""
        if self._pooled:
            silent = np.asarray(self._placed.rows["last_time"] < self._horizon)
            return silent & self._histograms.silent_since(self._horizon) if self._histograms else silent
        series = self._series.rows
        return np.asarray((series["head"] == NONE) & (series["counter_time"] < self._horizon))

    def _unlink(self, gone: Flags) -> None:
        """Take these series out of their groups' lists, and have the lists name the slots that the others will get."""
        following, first = self._series.rows["next_in_group"], self.groups.rows["first_series"]
        # The -1 that ends a list finds the extra flag.
        gone = np.append(gone, False)
        while (skips := gone[following]).any():
            following[skips] = following[following[skips]]
        first[gone[first]] = following[first[gone[first]]]
        numbers = np.append(np.cumsum(~gone[:-1]) - 1, -1)
        following[:], first[:] = numbers[following], numbers[first]

    def _stall_hides(self, groups: Ints, windows: Ints) -> Flags:
        assert self._names is not None
        return self._names.hides(groups, self._grid.starts(windows), self._grid.starts(windows + 1))

    def _take_samples(self, rows: MetricSamples) -> None:
        samples = rows.samples
        lanes = slots = self._slots.of(rows)
        if len(slots) and slots.min() < 0:
            self._group(rows, samples.series[slots == UNPLACED])
            lanes = slots = self._slots.of(rows)
            if not (placed := slots >= 0).all():
                samples = samples[placed]
                lanes = slots = slots[placed]
                self.places.leave_out(len(placed) - len(slots))
        if self._pooled:
            self._placed.rows["last_time"][slots] = samples.times
            lanes = self._placed.rows["group"][slots].astype(np.int64)
        late, taken_by = self._accept(lanes, samples.times, samples.values)
        if self._histograms:
            self._histograms.add(replace(samples, series=slots)[taken_by != NONE])
        self.feed.count(len(samples), late)

    def _take_events(self, events: "Events") -> None:
        assert self.reader is not None
        state, times = self.feed.state, events.times
        state.oldest, state.newest = min(state.oldest, times.min()), max(state.newest, times.max())
        rows = self.reader.read(events, times, self.places.room(len(self.keys)))
        if self.reader.left_out:
            self.places.leave_out(self.reader.left_out)
        self._start_groups(pooled=True)
        late, _ = self._accept(rows.series, rows.times, rows.values)
        self.feed.count(int(np.count_nonzero(~np.isnan(rows.values))), late)

    def _accept(self, lanes: Ints, times: Ints, values: Floats) -> tuple[int, Ints]:
        """Return the number of late rows and, where it is needed, the cell that took each row."""
        cells = self._cells.reserve(len(lanes))
        taken_by = np.zeros_like(lanes) if self._sketches or self._histograms else _NO_CELLS
        late = aggregates.accept(*self._arrays(), cells, lanes, times, values, taken_by)
        if self._sketches:
            self._sketches.add(taken_by, values)
        return late, taken_by

    def _group(self, rows: MetricSamples, positions: Ints) -> None:
        distinct, first_rows = np.unique(positions, return_index=True)
        labels = {position: rows.labels[position] for position in distinct.tolist()}
        new, numbers, most = [], [], len(self.keys) + self.places.room(len(self.keys))
        # In order of first appearance, so that sums across series round alike at any batch size.
        for position in distinct[np.argsort(first_rows)].tolist():
            if (key := key_of(self._by, labels[position])) in self.keys.numbers or len(self.keys) < most:
                new.append(position)
                numbers.append(self.keys.number(key))
        self._slots.turn_away(rows, distinct)
        if not new:
            return
        self._start_groups(pooled=self._pooled)
        if self._names:
            self._names.adopt_groups()
        slots = self._slots.give(rows, np.array(new))
        self._placed.grow(len(self._slots))
        self._placed.rows["group"][slots] = numbers
        if self._histograms:
            self._histograms.place(slots, [labels[position] for position in new], self._placed.rows["group"])
        if self._pooled:
            return
        series = self._series.rows
        series["name"][slots] = [self.members.add(labels[position]) for position in new]
        first_series, next_in_group = self.groups.rows["first_series"], series["next_in_group"]
        for slot, number in zip(slots.tolist(), numbers, strict=True):
            next_in_group[slot], first_series[number] = first_series[number], slot

"""The open windows and clocks of one metric, as one monitor groups it."""

from collections.abc import Iterator, Mapping

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.samples import MetricSamples
from askew.data.state import Table, load_tables, save_tables
from askew.v1.spec_pb2 import CLOSE_CLOCK, MISSING_ZERO, DriverSpec, MonitorSpec
from askew.windows import aggregates, clocks
from askew.windows.batch import Batch
from askew.windows.closed import Notice
from askew.windows.feed import Feed
from askew.windows.grid import Grid
from askew.windows.groups import GroupKeys, key_of
from askew.windows.lanes import Pool
from askew.windows.members import MOVER, RANKS, MemberNames
from askew.windows.records import GROUP, HIGHEST, LOWEST, QUEUE, RULES, SERIES

# A jump of a clock can close millions of windows at once; they leave in pieces of this size.
_MOST_WINDOWS = 1 << 16
_NO_MOVERS = np.zeros((0, 2, RANKS), MOVER)


class Input:
    def __init__(self, monitor: MonitorSpec, grid: Grid, driver: DriverSpec | None = None) -> None:
        source = monitor if driver is None else driver
        self.metric, self._by, self._grid = source.metric, list(monitor.by), grid
        self._by_clock = monitor.close == CLOSE_CLOCK
        self._may_be_silent = driver is not None and driver.missing == MISSING_ZERO
        self.rules: Record = np.zeros(1, RULES)[0]
        for field, value in {
            "width": grid.width,
            "aggregate": source.aggregate,
            "across": source.across,
            "lateness": monitor.lateness.ToNanoseconds(),
            "idle": monitor.idle.ToNanoseconds(),
            "empties_kept": grid.windows_in(monitor.forget_after.ToNanoseconds()) if driver is None else 0,
            "by_clock": self._by_clock,
            "steady": self._by_clock and not self._may_be_silent,
        }.items():
            self.rules[field] = value
        self.feed = Feed(self.metric, self.rules, monitor.stall_hold.ToNanoseconds())
        self.keys, self.members = GroupKeys(), MemberNames(self._by)
        lowest = dict.fromkeys(["arrived", "newest", "reported", "waiting_below"], LOWEST)
        self.groups = Table(GROUP, first_series=-1, oldest=HIGHEST, **lowest)
        self.queue = Table(QUEUE)
        self._series = Table(SERIES, group=-1, counter_time=LOWEST)
        self._cells = Pool()
        self._tables = {"groups": self.groups, "queue": self.queue, "series": self._series, "cells": self._cells}
        self._tables |= self.feed.tables

    def step(self, batch: Batch, *, tick: bool) -> list[Notice]:
        """Take what a batch has for this metric, and move the clocks."""
        feed, rows = self.feed, batch.metrics.get(self.metric)
        complete_until = batch.complete_until if self.metric in batch.complete_metrics else None
        notices: list[Notice] = []
        feed.set_time(batch)
        if complete_until is not None or (rows is not None and self._by_clock):
            notices += feed.note_arrival()
        if rows is not None:
            self.expect()
            self._accept(rows)
        if complete_until is not None:
            clocks.complete(feed.state, self.groups.rows, self.queue.rows, self._grid.window_at(complete_until))
        if tick:
            notices += feed.check()
            if self._by_clock and not feed.held:
                clocks.tick(self.rules, self._grid.edges, feed.state, self.groups.rows, self.queue.rows)
        return notices

    def expect(self) -> None:
        """From now on, silence is a stall."""
        if not self._may_be_silent:
            self.feed.expect()

    def report(self, most: int, *, with_movers: bool = False) -> tuple[Ints, Ints, Floats, Flags, Records | None]:
        """Take up to `most` ready windows: their groups, numbers and values, which are last, and their movers."""
        groups, windows = np.empty(most, np.int64), np.empty(most, np.int64)
        values, retires = np.empty(most), np.empty(most, np.bool_)
        movers = np.zeros((most, 2, RANKS), MOVER) if with_movers and self.members else _NO_MOVERS
        columns = groups, windows, values, retires, movers
        count = aggregates.report(*self._arrays(), self._cells.rows, self.feed.blind, *columns)
        return groups[:count], windows[:count], values[:count], retires[:count], movers[:count] if len(movers) else None

    def piece_sizes(self) -> Iterator[int]:
        """Suggest sizes for successive calls of `report`: small for the usual few windows, then growing."""
        size = 2 * int(self.feed.state["queue_length"])
        while self.feed.state["queue_length"]:
            yield min(size, _MOST_WINDOWS)
            size = min(8 * size, _MOST_WINDOWS)

    def save(self, prefix: str) -> dict[str, Array]:
        return save_tables(prefix, self._tables) | {
            f"{prefix}.keys": self.keys.save(),
            f"{prefix}.members": self.members.save(),
        }

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        load_tables(prefix, self._tables, saved)
        self.keys.load(saved[f"{prefix}.keys"])
        self.members.load(saved[f"{prefix}.members"])

    def _arrays(self) -> tuple[Record, Ints, Record, Array, Array, Array]:
        return self.rules, self._grid.edges, self.feed.state, self.groups.rows, self.queue.rows, self._series.rows

    def _accept(self, rows: MetricSamples) -> None:
        samples = rows.samples
        self._series.grow(len(rows.labels))
        ungrouped = self._series.rows["group"][samples.series] < 0
        if ungrouped.any():
            self._group(rows, samples.series[ungrouped])
        cells = self._cells.reserve(len(samples))
        late = aggregates.accept(*self._arrays(), cells, samples.series, samples.times, samples.values)
        self.feed.count(len(samples), late)

    def _group(self, rows: MetricSamples, positions: Ints) -> None:
        # In order of first appearance, so that sums across series round alike at any batch size.
        first_rows = np.full(len(rows.labels), len(positions))
        first_rows[positions[::-1]] = np.arange(len(positions))[::-1]
        new = positions[np.sort(first_rows[first_rows < len(positions)])].tolist()
        known = len(self.keys)
        numbers = [self.keys.number(key_of(self._by, rows.labels[position])) for position in new]
        self.groups.grow(len(self.keys))
        self.queue.grow(len(self.keys))
        groups, series = self.groups.rows, self._series.rows
        groups["closed"][known:] = groups["ready"][known:] = self.feed.state["completed"]
        groups["born"][known:] = self.feed.state["now"]
        series["group"][new] = numbers
        series["name"][new] = [self.members.add(rows.labels[position]) for position in new]
        first_series, next_in_group = groups["first_series"], series["next_in_group"]
        for position, number in zip(new, numbers, strict=True):
            next_in_group[position], first_series[number] = first_series[number], position

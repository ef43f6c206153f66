"""A monitor's groups and their open windows, whatever fills them."""

from collections.abc import Iterator, Mapping

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Record
from askew.data.state import Table, load_tables, save_tables
from askew.windows import aggregates
from askew.windows.closed import Windows
from askew.windows.feed import Feed
from askew.windows.grid import Grid
from askew.windows.groups import GroupKeys
from askew.windows.lanes import Pool
from askew.windows.member_names import MemberNames
from askew.windows.members import MOVER, RANKS
from askew.windows.records import GROUP, HIGHEST, LOWEST, QUEUE, SERIES

# A jump of a clock can close millions of windows at once; they leave in pieces of this size.
_MOST_WINDOWS = 1 << 16
_NO_MOVERS = np.zeros((0, 2, RANKS), MOVER)
_NO_COUNTS = np.zeros(0, np.float32)


class OpenWindows:
    def __init__(self, by: list[str], grid: Grid, settings: Record, feed: Feed, *, counted: bool) -> None:
        """Reported windows have `counts` only if they are `counted`."""
        self.settings, self.feed, self._by, self._grid, self._counted = settings, feed, by, grid, counted
        self.keys, self.members = GroupKeys(), MemberNames(by)
        lowest = dict.fromkeys(["arrived", "newest", "reported", "waiting_below"], LOWEST)
        self.groups = Table(GROUP, first_series=-1, oldest=HIGHEST, **lowest)
        self.queue = Table(QUEUE)
        self._series = Table(SERIES, group=-1, counter_time=LOWEST)
        self._cells = Pool()
        self._tables = {"groups": self.groups, "queue": self.queue, "series": self._series, "cells": self._cells}
        self._tables |= feed.tables

    def report(self, most: int, *, with_movers: bool = False, drivers: tuple[int, int] = (0, 1)) -> Windows:
        """Take up to `most` ready windows, with room for this many drivers and lags."""
        groups, windows = np.empty(most, np.int64), np.empty(most, np.int64)
        values, retires = np.empty(most), np.empty(most, np.bool_)
        movers = np.zeros((most, 2, RANKS), MOVER) if with_movers and self.members else _NO_MOVERS
        counts = np.empty(most, np.float32) if self._counted else _NO_COUNTS
        columns = groups, windows, values, retires, movers, counts
        end = aggregates.report(*self._arrays(), self._cells.rows, self.feed.blind, *columns)
        extras = movers[:end] if len(movers) else None, counts[:end] if self._counted else None
        return Windows(groups[:end], windows[:end], values[:end], retires[:end], np.empty((end, *drivers)), *extras)

    def piece_sizes(self) -> Iterator[int]:
        """Suggest sizes for successive calls of `report`: small for the usual few windows, then growing."""
        size = 2 * self.feed.state.queue_length
        while self.feed.state.queue_length:
            yield min(size, _MOST_WINDOWS)
            size = min(8 * size, _MOST_WINDOWS)

    def hides(self, windows: Ints, groups: Ints | None = None) -> Flags:
        """Say which windows a stall, or ingest's downtime, may have emptied: for their groups, or for all."""
        return self.feed.hides(self._grid.starts(windows), self._grid.starts(windows + 1))

    def first_unreported(self) -> int | None:
        """Give the earliest window that some group has yet to report, or None if all sleep."""
        groups = self.groups.rows
        pending = groups["reported"][groups["awake"] | (groups["cell_count"] > 0)]
        return int(pending.min()) if len(pending) else None

    def spare(self) -> Flags:
        """Flag the groups that are retired, and have nothing open."""
        groups = self.groups.rows
        return np.asarray(~groups["awake"] & ~groups["queued"] & (groups["cell_count"] == 0))

    def silent(self) -> Flags:
        return np.asarray(self.groups.rows["cell_count"] == 0)

    def retire_early(self, count: int) -> Ints:
        """Have so many groups be spare. Those silent longest retire with their next window, if that is empty too."""
        groups, count = self.groups.rows, max(count - int(np.count_nonzero(self.spare())), 0)
        idle = np.flatnonzero(self.silent() & groups["awake"] & (groups["reported"] > groups["last_filled"] + 1))
        chosen = idle[np.argsort(groups["last_filled"][idle], kind="stable")[:count]]
        self.retire(chosen)
        return chosen

    def retire(self, groups: Ints) -> None:
        """Have these retire with their next window, if that is empty."""
        self.groups.rows["last_filled"][groups] = LOWEST

    def _keep_groups(self, kept: Ints, *, pooled: bool) -> Ints:
        """Drop the others, which must be spare. Return the new number of each, or -1."""
        numbers = np.full(len(self.groups), -1)
        numbers[kept] = np.arange(len(kept))
        queued = self.queue.rows["group"][: self.feed.state.queue_length]
        queued[:] = numbers[queued]
        self.queue.keep(np.arange(len(kept)))
        self.groups.keep(kept)
        self.keys.keep(kept)
        if pooled:
            self._series.keep(kept)
            self.groups.rows["first_series"] = self._series.rows["group"] = np.arange(len(kept))
        return numbers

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
        return self.settings, self._grid.edges, self.feed.state, self.groups.rows, self.queue.rows, self._series.rows

    def _start_groups(self, *, pooled: bool) -> None:
        """Make room for the keys that are new. A pooled group has one lane, which has the group's own number."""
        known, count = len(self.groups), len(self.keys)
        if known == count:
            return
        self.groups.grow(count)
        self.queue.grow(count)
        new, feed = self.groups.rows[known:], self.feed.state
        new["closed"] = new["ready"] = feed.completed
        new["born"], new["oldest"] = feed.now, feed.oldest
        if pooled:
            self._series.grow(count)
            new["first_series"] = self._series.rows["group"][known:] = np.arange(known, count)
            self._series.rows["next_in_group"][known:] = -1

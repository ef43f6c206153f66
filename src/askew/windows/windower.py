"""All of one monitor's windowing: its value, its drivers, and the join between them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from askew.data.arrays import Array, Ints
from askew.specs.inputs import PERCENTILES
from askew.v1.spec_pb2 import AGGREGATE_MEAN, MonitorSpec
from askew.windows.batch import Batch
from askew.windows.closed import Notice, Windows
from askew.windows.drivers import Driver
from askew.windows.grid import Grid
from askew.windows.input import Input
from askew.windows.places import FEWEST_WORTH_DROPPING
from askew.windows.records import LOWEST

if TYPE_CHECKING:
    from askew.windows.formula import Formula


def lag_count(spec: MonitorSpec) -> int:
    """Count the windows of each driver that a row carries: its own, and those within `max_lag` before it."""
    return 1 + -(-spec.max_lag.ToNanoseconds() // spec.window.ToNanoseconds())


class Windower:
    def __init__(self, spec: MonitorSpec, lags: int | None = None) -> None:
        self.grid = grid = Grid(spec)
        self._lags, self._min_samples = lags or lag_count(spec), spec.min_samples
        self.target: Input | Formula
        self._formula: Formula | None = None
        if spec.inputs:
            # Only a formula pays for loading polars.
            from askew.windows import formula

            self.target = self._formula = formula.Formula(spec, grid)
            self._noisier_when_few = self._formula.divides
            operands, self.inputs = list(self._formula.operands.values()), []
        else:
            self._noisier_when_few = spec.aggregate == AGGREGATE_MEAN or spec.aggregate in PERCENTILES
            self.target = Input(spec, grid, spec, own=True, counted=self._noisier_when_few or spec.min_samples > 0)
            operands, self.inputs = [], [self.target]
        self._drivers = [
            Driver(spec, one, grid, Input(spec, grid, one, own=False), self.target, lags=self._lags)
            for one in spec.drivers
        ]
        self._joined = [*operands, *self._drivers]
        self.inputs += [joined.input for joined in self._joined]

    def step(self, batch: Batch, *, tick: bool = False) -> list[Notice]:
        """Take a batch. With `tick`, wall time has its say too. Call `closed` before the next one."""
        notices = [notice for source in self.inputs for notice in source.step(batch, tick=tick)]
        if self._formula:
            self._formula.follow(batch)
        for driver in self._drivers:
            driver.collect()
        for joined in self._joined if tick else ():
            joined.trim()
        # Inputs that read the same stream notice the same stall.
        return notices and list(dict.fromkeys(notices))

    def next_change(self) -> int:
        """Give the wall time before which `pass_time` does all that an empty tick and `prune` would."""
        if self.target.feed.state.queue_length:
            return LOWEST
        return min(self.inputs[0].places.next_due, *map(Input.next_change, self.inputs))

    def pass_time(self, now: int) -> None:
        self.target.feed.state.now = now
        for joined in self._joined:
            joined.input.feed.state.now = now
            joined.trim()

    def closed(self, *, with_movers: bool = True) -> Iterator[Windows]:
        """Take the windows that are closed and have nothing left to wait for."""
        for size in self.target.piece_sizes():
            for joined in self._joined:
                joined.hold_back()
            for joined in self._joined:
                joined.catch_up()
            rows = self.target.report(size, with_movers=with_movers, drivers=(len(self._drivers), self._lags))
            if len(rows):
                yield self._finish(rows)
            if len(rows) < size:
                return

    def prune(self) -> Ints | None:
        """Call this after a tick's `closed`. If groups were numbered anew, it gives the old numbers of those kept."""
        inputs, target = self.inputs, self.target
        if not inputs[0].places.is_due():
            return None
        if all(one.size < FEWEST_WORTH_DROPPING and not one.places.is_nearly_full(len(one.keys)) for one in inputs):
            return None
        if excess := max(one.places.review(len(one.keys)) for one in inputs if one.settings.own):
            target.retire_early(excess)
        kept = np.flatnonzero(~(spare := target.spare()))
        spares = [joined.spare(kept) for joined in self._joined]
        if not any(map(Input.is_worth_pruning, inputs, spares if self._formula else [spare, *spares])):
            return None
        for joined, own in zip(self._joined, spares, strict=True):
            joined.drop(own)
        target.keep(kept)
        for joined in self._joined:
            joined.relink()
        return kept

    def save(self) -> dict[str, Array]:
        saved = self.target.save("target")
        for position, driver in enumerate(self._drivers):
            saved |= driver.save(f"driver{position}")
        return saved

    def load(self, saved: Mapping[str, Array]) -> None:
        self.target.load("target", saved)
        for position, driver in enumerate(self._drivers):
            driver.load(f"driver{position}", saved)

    def _finish(self, rows: Windows) -> Windows:
        if self._min_samples:
            rows = rows.without_fewer_than(self._min_samples)
        if rows.counts is not None and not self._noisier_when_few:
            rows = replace(rows, counts=None)
        for position, driver in enumerate(self._drivers):
            rows.drivers[:, position] = driver.look_up(rows.groups, rows.windows)
        return rows

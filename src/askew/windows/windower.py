"""All of one monitor's windowing: its metric, its drivers, and the join between them."""

from collections.abc import Iterator, Mapping

import numpy as np

from askew.data.arrays import Array
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows.batch import Batch
from askew.windows.closed import Notice, Windows
from askew.windows.drivers import Driver
from askew.windows.grid import Grid
from askew.windows.input import Input


def lag_count(spec: MonitorSpec) -> int:
    """Count the windows of each driver that a row carries: its own, and those within `max_lag` before it."""
    return 1 + -(-spec.max_lag.ToNanoseconds() // spec.window.ToNanoseconds())


class Windower:
    def __init__(self, spec: MonitorSpec, lags: int | None = None) -> None:
        self.grid = Grid(spec)
        self.target = Input(spec, self.grid)
        self._lags = lags or lag_count(spec)
        self._drivers = [Driver(spec, driver, self.grid, self.target, self._lags) for driver in spec.drivers]
        self.inputs = [self.target, *(driver.input for driver in self._drivers)]

    def step(self, batch: Batch, *, tick: bool = False) -> list[Notice]:
        """Take a batch. With `tick`, wall time has its say too. Call `closed` before the next one."""
        notices = [notice for source in self.inputs for notice in source.step(batch, tick=tick)]
        for driver in self._drivers:
            driver.collect()
            if tick:
                driver.trim()
        return notices

    def closed(self, *, with_movers: bool = True) -> Iterator[Windows]:
        """Take the windows that are closed and have no driver left to wait for."""
        for size in self.target.piece_sizes():
            for driver in self._drivers:
                driver.hold_back()
            groups, windows, values, retires, movers = self.target.report(size, with_movers=with_movers)
            if len(groups):
                drivers = np.empty((len(groups), len(self._drivers), self._lags))
                for position, driver in enumerate(self._drivers):
                    drivers[:, position] = driver.look_up(groups, windows)
                yield Windows(groups, windows, values, retires, drivers, movers)
            if len(groups) < size:
                return

    def save(self) -> dict[str, Array]:
        saved = self.target.save("target")
        for position, driver in enumerate(self._drivers):
            saved |= driver.save(f"driver{position}")
        return saved

    def load(self, saved: Mapping[str, Array]) -> None:
        self.target.load("target", saved)
        for position, driver in enumerate(self._drivers):
            driver.load(f"driver{position}", saved)

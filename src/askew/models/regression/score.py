"""Adds up each group's weighted driver windows."""

import numpy as np

from askew.data.arrays import Floats, Ints
from askew.models.base import Circumstances, require_sound
from askew.v1.finding_pb2 import Part
from askew.v1.regression_pb2 import RegressionParameters
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import lag_count


class Scorer:
    def __init__(self, parameters: RegressionParameters, group_count: int, spec: MonitorSpec) -> None:
        self._names = [driver.metric for driver in spec.drivers]
        self._width, self._lag_count = spec.window.ToNanoseconds(), lag_count(spec)
        counts = np.asarray(parameters.term_counts, np.int64)
        drivers, lags = np.asarray(parameters.term_drivers, np.int64), np.asarray(parameters.term_lags, np.int64)
        weights = np.asarray(parameters.term_weights, np.float64)
        require_sound(
            len(counts) == group_count
            and counts.sum() == len(drivers) == len(lags) == len(weights)
            and ((counts >= 0) & (counts <= len(self._names) * self._lag_count)).all()
            and ((drivers >= 0) & (drivers < len(self._names)) & (lags >= 0) & (lags < self._lag_count)).all(),
            "regression parameters",
        )
        # Padded to a rectangle, by group and term.
        self._used = np.arange(counts.max(initial=0)) < counts[:, None]
        self._columns, self._weights = np.zeros(self._used.shape, np.int64), np.zeros(self._used.shape)
        self._columns[self._used], self._weights[self._used] = drivers * self._lag_count + lags, weights

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        terms = self._readings(members, circumstances) * self._weights[members]
        return np.asarray(np.where(self._used[members], terms, 0).sum(axis=1))

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        used = self._used[member]
        readings, weights = self._readings(np.array([member]), circumstances)[0, used], self._weights[member, used]
        drivers, lags = np.divmod(self._columns[member, used], self._lag_count)
        parts = []
        for driver in np.unique(drivers):
            own = drivers == driver
            main = np.argmax(np.abs(weights) * own)
            part = Part(
                name=self._names[driver], contribution=readings[own] @ weights[own], driver_value=readings[main]
            )
            part.lag.FromNanoseconds(int(lags[main]) * self._width)
            parts.append(part)
        return parts

    def _readings(self, members: Ints, circumstances: Circumstances) -> Floats:
        by_column = circumstances.drivers.reshape(len(members), len(self._names) * self._lag_count)
        return np.take_along_axis(by_column, self._columns[members], axis=1)

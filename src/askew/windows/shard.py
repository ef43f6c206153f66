"""One part of a monitor's groups or a rule's actors, chosen by a hash of their labels that never changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from askew.data.arrays import Flags
from askew.data.samples import MetricSamples
from askew.data.selector import sole_name
from askew.data.state import Growing
from askew.windows.groups import Key, key_of
from askew.windows.hashing import hash_rows


class Shard:
    def __init__(self, name: str, number: int, count: int) -> None:
        self.name, self.number, self.count = name, number, count
        # By metric and `by`, for each series.
        self._needed: dict[tuple[str, ...], Growing] = {}

    def has_rows(self, labels: Sequence[pl.Series], length: int) -> Flags:
        if not length:
            return np.zeros(0, np.bool_)
        return np.asarray((hash_rows(labels, length)[0] >> np.uint64(32)) % np.uint64(self.count) == self.number)

    def has(self, keys: Sequence[Sequence[str]]) -> Flags:
        return self.has_rows([pl.Series(column, dtype=pl.String) for column in zip(*keys, strict=True)], len(keys))

    def narrow(self, metric: str, by: Sequence[str], rows: MetricSamples) -> MetricSamples:
        """A series that lacks one of the labels may be a driver or an input of any group, so every shard keeps it."""
        if sole_name(metric) is None:
            # Each name's stall is told from all its rows.
            return rows
        if (needed := self._needed.get((metric, *by))) is None:
            needed = self._needed[metric, *by] = Growing(np.bool_)
        if len(needed) < len(rows.labels):
            keys: list[Key] = [key_of(by, rows.labels[position]) for position in range(len(needed), len(rows.labels))]
            needed.extend(self.has(keys) | np.array([not all(key) for key in keys]))
        return replace(rows, samples=rows.samples[np.flatnonzero(needed.values[rows.samples.series])])

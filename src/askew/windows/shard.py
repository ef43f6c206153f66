"""One part of a monitor's groups or a rule's actors, chosen by a hash of their labels that never changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags
from askew.data.samples import MetricSamples
from askew.data.selector import sole_name
from askew.windows.groups import key_of
from askew.windows.hashing import hash_keys, hash_rows
from askew.windows.slots import BySeries


class Shard:
    def __init__(self, name: str, number: int, count: int) -> None:
        self.name, self.number, self.count = name, number, count
        # By metric and `by`, for each series.
        self._needed: dict[tuple[str, ...], BySeries] = {}

    def has_rows(self, labels: Sequence[pl.Series], length: int) -> Flags:
        return self._has(hash_rows(labels, length)[0]) if length else np.zeros(0, np.bool_)

    def has(self, keys: Sequence[Sequence[str]]) -> Flags:
        return self._has(hash_keys(keys))

    def narrow(self, metric: str, by: Sequence[str], rows: MetricSamples) -> MetricSamples:
        """A series that lacks one of the labels may be a driver or an input of any group, so every shard keeps it."""
        if sole_name(metric) is None:
            # Each name's stall is told from all its rows.
            return rows
        if (needed := self._needed.get((metric, *by))) is None:
            needed = self._needed[metric, *by] = BySeries(np.bool_)

        def are_needed(positions: range) -> Flags:
            keys = [key_of(by, rows.labels[position]) for position in positions]
            return np.asarray(self.has(keys) | np.array([not all(key) for key in keys]))

        return replace(rows, samples=rows.samples[np.flatnonzero(needed.of(rows, are_needed)[rows.samples.series])])

    def _has(self, hashes: Array) -> Flags:
        return np.asarray((hashes >> np.uint64(32)) % np.uint64(self.count) == self.number)

"""Samples as columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.v1 import samples_pb2

Labels = Mapping[str, str]
# In a table of samples, these columns are taken.
RESERVED_LABELS = ("timestamp", "metric", "value")
_NO_INTS, _NO_FLOATS = np.empty(0, np.int64), np.empty(0)


def with_free_names(labels: Mapping[str, Any], taken: Iterable[str] = RESERVED_LABELS) -> dict[str, Any]:
    """Rename another system's labels where their names are taken.

    >>> with_free_names({"value": "a", "exported_value": "b"})
    {'exported_value': 'b', 'exported_exported_value': 'a'}
    """
    free = dict(labels)
    for name in filter(free.__contains__, taken):
        other = name
        while other in free:
            other = f"exported_{other}"
        free[other] = free.pop(name)
    return free


@dataclass(frozen=True, slots=True)
class Samples:
    series: Ints
    times: Ints
    values: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.series[rows], self.times[rows], self.values[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.series for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.times for part in parts)]),
            np.concatenate([np.empty(0), *(part.values for part in parts)]),
        )

    @classmethod
    def decode(cls, message: samples_pb2.Samples) -> Self:
        if not (message.series or message.times_unix_nano or message.time_counts or message.values):
            return cls(_NO_INTS, _NO_INTS, _NO_FLOATS)
        series, values = np.asarray(message.series).astype(np.int64), np.asarray(message.values, np.float64)
        times, counts = np.asarray(message.times_unix_nano, np.int64), np.asarray(message.time_counts)
        if len(counts) and (len(counts) != len(times) or counts.min() < 0 or counts.sum() != len(values)):
            raise InvalidInput(
                "`time_counts` must give each time a number of rows, and add up to the number of values."
            )
        times = times.repeat(counts) if len(counts) else times
        if not len(series) == len(times) == len(values):
            raise InvalidInput(
                f"The columns differ in length: {len(series)} series, {len(times)} times and {len(values)} values. "
                "Send one of each for every row."
            )
        return cls(series, times, values)

    def encode(self, into: samples_pb2.Samples) -> None:
        changes = self.times[1:] != self.times[:-1]
        if 4 * np.count_nonzero(changes) + 4 < len(self):
            edges = np.concatenate([[0], changes.nonzero()[0] + 1, [len(self)]])
            times = {"times_unix_nano": self.times[edges[:-1]], "time_counts": edges[1:] - edges[:-1]}
        else:
            times = {"times_unix_nano": self.times}
        fill(into, series=self.series, values=self.values, **times)

    def time_order(self) -> Array | slice:
        """Index that sorts the rows by time, keeping ties in order."""
        return np.argsort(self.times, kind="stable") if (self.times[1:] < self.times[:-1]).any() else slice(None)


@dataclass(frozen=True, slots=True)
class MetricSamples:
    """Samples of one metric, whose `series` are positions in `labels`. That list only ever grows at its end."""

    labels: Sequence[Labels]
    samples: Samples
    # By position: what the series is known by for good, if another list may come to hold it at another position.
    ids: Array | None = None

"""Samples as columns, and the series that they belong to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.v1 import samples_pb2

Labels = Mapping[str, str]
# In a table of samples, these columns are taken.
RESERVED_LABELS = ("timestamp", "metric", "value")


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


class Catalog:
    """Series by handle. Within its metric, each has a position that follows the order of the handles."""

    def __init__(self) -> None:
        self.labels: dict[str, list[Labels]] = {}
        self.metrics: list[str] = []
        self.metric_numbers: dict[str, int] = {}
        self._places: dict[str, Array] = {"metric": np.zeros(1, np.int32), "position": np.zeros(1, np.int64)}

    @property
    def last_handle(self) -> int:
        return len(self._places["metric"]) - 1

    def extend(self, series: Iterable[tuple[str, Labels]]) -> None:
        """Give the next handles to these metrics and labels."""
        places = []
        for metric, labels in series:
            if metric not in self.labels:
                self.labels[metric] = []
                self.metric_numbers[metric] = len(self.metrics)
                self.metrics.append(metric)
            places.append((self.metric_numbers[metric], len(self.labels[metric])))
            self.labels[metric].append(labels)
        # Replaced in one step, because readers take no lock.
        self._places = {
            name: np.concatenate([known, np.array([place[column] for place in places], known.dtype)])
            for column, (name, known) in enumerate(self._places.items())
        }

    def places(self, handles: Ints) -> tuple[Array, Array]:
        """Return each handle's metric, as a position in `metrics`, and its position within that metric."""
        return self._places["metric"][handles], self._places["position"][handles]

    @property
    def metric_by_handle(self) -> Array:
        return self._places["metric"]

    def handles_of(self, metric: str | None, after: int = 0) -> Ints:
        """List the handles above `after` of one metric, or of all."""
        first = max(after, 0) + 1
        numbers = self._places["metric"][first:]
        return first + np.flatnonzero(
            numbers >= 0 if metric is None else numbers == self.metric_numbers.get(metric, -1)
        )

    def split(self, samples: Samples, wanted: Collection[str]) -> dict[str, MetricSamples]:
        """Sort samples with handles into their metrics, keeping their order."""
        numbers, positions = self.places(samples.series)
        placed = Samples(positions, samples.times, samples.values)
        counts = np.bincount(numbers)
        present = np.flatnonzero(counts)
        if len(present) > 1:
            # NumPy sorts narrow integers by radix.
            placed = placed[np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")]
        ends = np.cumsum(counts[present]).tolist()
        return {
            metric: MetricSamples(self.labels[metric], placed[end - counts[number] : end])
            for number, end in zip(present.tolist(), ends, strict=True)
            if (metric := self.metrics[number]) in wanted
        }

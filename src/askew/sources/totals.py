"""The recent windows of many metrics and streams, each over all its series, in bounded time and memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from askew.client.connection import Connection
from askew.client.source_results import Metric, Stream
from askew.data.arrays import Floats
from askew.data.catalog import Catalog
from askew.data.events import Events
from askew.data.samples import Labels, MetricSamples, Samples
from askew.data.spellings import labels_in, series_in
from askew.data.time import SECOND, nanoseconds, parse_time, stamp
from askew.data.wire import fill
from askew.sources.drafts import Draft
from askew.specs import complete_monitor
from askew.specs.load import assign
from askew.training.history import stored_windows
from askew.v1.ingest_pb2 import ListSeriesRequest, ReadEventsRequest, ReadSamplesRequest
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid

_MOST_ROWS = 1_000_000  # of one metric or stream
_ROWS_PER_READ = 4_000_000
_MOST_SERIES = 1000


@dataclass(frozen=True)
class Total:
    values: Floats  # by window; NaN where unknown
    series: Sequence[Labels]  # those that it was made from


class Totals:
    def __init__(self, connection: Connection, window: int, count: int, newest: int) -> None:
        """Take the `count` windows before the one that `newest` is in, which may be unfinished."""
        self._link, self._window = connection, window
        self._grid = Grid(self._spec({"metric": "any"}))
        last = self._grid.window_at(newest)
        self._first, self._count = last - count, count
        self.start, self.end = self._grid.start(self._first), self._grid.start(last)

    def read(self, drafts: Sequence[Draft], most_rows: int) -> Iterator[tuple[Draft, Total]]:
        """Where a metric has too many samples for its share of `most_rows`, its first series stand for all."""
        share = min(most_rows // max(len(drafts), 1), _MOST_ROWS)
        metrics = [draft for draft in drafts if isinstance(draft.source, Metric)]
        held: list[tuple[Draft, dict[int, Labels]]] = []
        rows = 0.0
        for draft in metrics:
            each = self._rows_in_a_series(draft)
            held.append((draft, self._series(draft, int(min(max(share / each, 1), _MOST_SERIES)))))
            # Each read goes through all that ingest has in memory, so many metrics share one.
            if (rows := rows + each * len(held[-1][1])) >= _ROWS_PER_READ or draft is metrics[-1]:
                yield from self._read_metrics(held)
                held, rows = [], 0.0
        for draft in drafts:
            if isinstance(draft.source, Stream):
                yield draft, self._read_stream(draft, share)

    def _rows_in_a_series(self, draft: Draft) -> float:
        assert isinstance(draft.source, Metric)
        interval = nanoseconds(draft.source.interval) if draft.source.interval else self._window
        return (self.end - self.start) / max(interval, 1)

    def _series(self, draft: Draft, most: int) -> dict[int, Labels]:
        request = ListSeriesRequest(metric=draft.reading["metric"], as_spellings=True)
        found = series_in(self._link.stream("ingest", self._link.ingest.ListSeries, request))
        # One whole histogram at least.
        most = max(most, 64) if draft.reading.get("aggregate") == "p95" else most
        return {handle: labels_in(spelling) for handle, spelling in islice(found, most)}

    def _read_metrics(self, metrics: Sequence[tuple[Draft, dict[int, Labels]]]) -> Iterator[tuple[Draft, Total]]:
        listed = sorted((handle, draft.source.name, labels) for draft, own in metrics for handle, labels in own.items())
        handles, catalog = np.array([handle for handle, _, _ in listed]), Catalog()
        # Their places stand for the names, which a catalog might take for selectors.
        places = {draft.source.name: str(place) for place, (draft, _) in enumerate(metrics)}
        catalog.extend((places[name], labels) for _, name, labels in listed)
        request = fill(ReadSamplesRequest(metric="*", start=stamp(self.start), end=stamp(self.end)), handles=handles)
        parts: defaultdict[str, list[Samples]] = defaultdict(list)
        for reply in self._link.stream("ingest", self._link.ingest.ReadSamples, request):
            samples = Samples.decode(reply.samples)
            placed = replace(samples, series=np.searchsorted(handles, samples.series) + 1)
            for place, rows in catalog.split(placed, catalog.labels).items():
                parts[place].append(rows.samples)
        for draft, own in metrics:
            rows = MetricSamples(list(own.values()), Samples.join(parts.pop(places[draft.source.name], [])))
            yield draft, Total(self._windowed(draft, [Batch(0, {draft.reading["metric"]: rows})]), rows.labels)

    def _read_stream(self, draft: Draft, most_rows: int) -> Total:
        source = draft.source
        start = max(
            self.start, self.end - int(most_rows / (source.per_second or 1) * SECOND), parse_time(source.oldest)
        )
        request = ReadEventsRequest(stream=source.name, start=stamp(start), end=stamp(self.end))
        replies = self._link.stream("ingest", self._link.ingest.ReadEvents, request)
        times = (np.asarray(reply.events.times_unix_nano, np.int64) for reply in replies)
        values = self._windowed(draft, (Batch(0, streams={source.name: Events.of(one)}) for one in times))
        # The first window was seen only in part, and those after the last event not at all.
        values[: max(self._grid.window_at(start) + 1 - self._first, 0)] = np.nan
        values[max(self._grid.window_at(parse_time(source.newest)) - self._first, 0) :] = np.nan
        return Total(values, [])

    def _windowed(self, draft: Draft, batches: Iterable[Batch]) -> Floats:
        _, rows = stored_windows(self._spec(draft.reading), batches, self.end)
        values = np.full(self._count, np.nan)
        values[rows.windows - self._first] = rows.values
        return values

    def _spec(self, reading: dict[str, str]) -> MonitorSpec:
        spec = MonitorSpec(name="total")
        spec.window.FromNanoseconds(self._window)
        for key, text in reading.items():
            assign(spec, key, text)
        return complete_monitor(spec)

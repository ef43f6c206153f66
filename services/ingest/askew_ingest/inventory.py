"""Which metrics are stored, how much of each, and what they look like."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Floats, Ints, Records
from askew.data.samples import Labels, Samples
from askew.data.selector import is_selector, selector_for, sole_name
from askew.data.time import LATEST, stamp
from askew.errors import NotFound, suggest
from askew.v1 import ingest_pb2 as pb
from askew_ingest.extents import Extents
from askew_ingest.history import History

EXAMPLES, LONGEST_EXAMPLE = 5, 200
_DETAILED_AT_ONCE = 500
_BYTES_PER_PAGE = 1 << 20
# A metric's type and interval are told from about this many of the newest samples, of this many of its series.
_PROBE_SAMPLES, _PROBE_SERIES = 200, 8
_SAMPLES_OF_A_STILL_METRIC = 10_000
_COUNTER_ENDINGS = ("_total", ".total", "_count", "_sum")
# With no such name, only this many rises tell a counter from a gauge that happens to be climbing.
_RISES_OF_A_COUNTER = 20
_STEPS_PER_RESTART = 20


class _Metric(NamedTuple):
    number: int
    rows: Ints


class Inventory:
    """It serves one call."""

    def __init__(self, history: History, extents: Extents) -> None:
        self._history, self._extents = history, extents
        self._roster, self._catalog = extents.roster, extents.roster.catalog

    def describe(self, selector: str) -> pb.DescribeMetricResponse:
        extents, catalog = self._extents.of_metrics(), self._catalog
        if is_selector(selector):
            stored = self._stored(extents, self._selected(extents, selector))
        elif (number := catalog.metric_numbers.get(selector, len(extents))) < len(extents):
            stored = _summed(extents[number : number + 1], self._roster.count_of(number))
        else:
            stored = None
        if stored is None:
            raise NotFound(f"No samples of {selector!r} are stored. {self._hint(extents, selector)}")
        return stored

    def pages(self, selector: str, *, detailed: bool) -> Iterator[list[pb.MetricInfo]]:
        extents, names = self._extents.of_metrics(), self._catalog.metrics
        metrics = sorted(self._selected(extents, selector or None), key=lambda one: names[one.number])
        page: list[pb.MetricInfo] = []
        size = 0
        for first in range(0, len(metrics), _DETAILED_AT_ONCE):
            found = [
                (one, pb.MetricInfo(name=names[one.number], stored=stored))
                for one in metrics[first : first + _DETAILED_AT_ONCE]
                if (stored := self._stored(extents, [one])) is not None
            ]
            if detailed and found:
                self._add_details(found)
            for _, info in found:
                page.append(info)
                if (size := size + info.ByteSize()) >= _BYTES_PER_PAGE:
                    yield page
                    page, size = [], 0
        yield page

    def _selected(self, extents: Records, selector: str | None) -> list[_Metric]:
        rows = self._roster.selected(selector)
        numbers = self._catalog.metric_by_handle[rows]
        order = np.argsort(numbers, kind="stable")
        distinct, starts = np.unique(numbers[order], return_index=True)
        metrics = map(_Metric, distinct.tolist(), np.split(rows[order], starts[1:]))
        return [one for one in metrics if one.number < len(extents) and extents["count"][one.number]]

    def _stored(self, extents: Records, metrics: Sequence[_Metric]) -> pb.DescribeMetricResponse | None:
        own, counts = extents[[one.number for one in metrics]], np.array([len(one.rows) for one in metrics])
        shares = counts / [max(self._roster.count_of(one.number), 1) for one in metrics]
        if (shares < 1).any():
            handles = self._roster.handles_at(np.concatenate([one.rows for one in metrics]))
            if not (extent := self._history.extent(handles)):
                return None
            (own["oldest"], own["newest"]), own["count"] = extent, np.ceil(own["count"] * shares)
        return _summed(own, int(counts.sum()))

    def _hint(self, extents: Records, selector: str) -> str:
        stored = [self._catalog.metrics[number] for number in np.flatnonzero(extents["count"])]
        if selector != selector_for(selector) and selector in stored:
            return f"Its name reads as a selector, so write it as {selector_for(selector)}"
        if (name := sole_name(selector)) in stored:
            return f"No series of {name} has such labels. `askew describe` shows those that it has."
        return suggest(name or selector, sorted(stored))

    def _add_details(self, metrics: Sequence[tuple[_Metric, pb.MetricInfo]]) -> None:
        for metric, info in metrics:
            labels, (_, positions) = self._catalog.labels[info.name], self._catalog.places(metric.rows)
            info.labels.extend(_label_infos(map(labels.__getitem__, positions.tolist())))
        for info, samples in self._probes(metrics, lambda _: _PROBE_SAMPLES):
            _characterise(info, samples)
        # One that is mostly zero, such as a count of sales or crashes, may only have been quiet of late.
        still = [one for one in metrics if not one[1].varies and _further(one[1].stored) > _PROBE_SAMPLES]
        for info, samples in self._probes(still, _further) if still else ():
            info.varies = bool(np.diff(samples.values)[samples.series[1:] == samples.series[:-1]].any())

    def _probes(
        self, metrics: Sequence[tuple[_Metric, pb.MetricInfo]], count: Callable[[pb.DescribeMetricResponse], int]
    ) -> Iterator[tuple[pb.MetricInfo, Samples]]:
        """Give about so many of the newest samples of a few series of each metric, by series and then time."""
        # Each read goes through all recent samples, so metrics that need a like span of time share one.
        latest = max(info.stored.newest.ToNanoseconds() for _, info in metrics)
        alike = defaultdict(list)
        for metric, info in metrics:
            start = _probe_start(info.stored, count(info.stored))
            alike[(latest - start).bit_length()].append((start, self._probed(metric.rows), metric.number, info))
        for group in alike.values():
            starts = np.full(len(self._catalog.metrics), LATEST)
            starts[[number for _, _, number, _ in group]] = [start for start, *_ in group]
            handles = self._roster.handles_at(np.concatenate([probed for _, probed, *_ in group]))
            stored = self._history.read(handles, int(starts.min()), LATEST)
            parts = (replace(part, series=self._roster.rows_of(part.series)) for part in stored)
            numbers = self._catalog.metric_by_handle
            samples = Samples.join([part[part.times >= starts[numbers[part.series]]] for part in parts])
            samples = samples[np.lexsort((samples.times, samples.series, numbers[samples.series]))]
            owners = numbers[samples.series]
            for _, _, number, info in group:
                yield info, samples[slice(*np.searchsorted(owners, [number, number + 1]).tolist())]

    def _probed(self, rows: Ints) -> Ints:
        """Choose series that are still sending, from few enough blocks that reading them is quick."""
        newest = self._extents.newest_of(rows)
        alive = rows[newest >= np.sort(newest)[len(newest) // 2]]
        few = alive[-16 * _PROBE_SERIES :]
        return np.union1d(few[:: -(-len(few) // _PROBE_SERIES)], rows[[newest.argmax()]])


def _summed(extents: Records, series_count: int) -> pb.DescribeMetricResponse | None:
    if not (count := int(extents["count"].sum())):
        return None
    backfilled = extents["backfilled"].max()
    return pb.DescribeMetricResponse(
        series_count=series_count,
        sample_count=count,
        oldest=stamp(extents["oldest"].min()),
        newest=stamp(extents["newest"].max()),
        backfill_time=stamp(backfilled) if backfilled else None,
    )


def _further(stored: pb.DescribeMetricResponse) -> int:
    return min(stored.sample_count, _SAMPLES_OF_A_STILL_METRIC) // stored.series_count


def _probe_start(stored: pb.DescribeMetricResponse, count: int) -> int:
    oldest, newest = stored.oldest.ToNanoseconds(), stored.newest.ToNanoseconds()
    return max(oldest, newest - (newest - oldest) * count * stored.series_count // stored.sample_count)


def _label_infos(series: Iterable[Labels]) -> Iterator[pb.FieldInfo]:
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (name, value), count in Counter(pair for labels in series for pair in labels.items()).items():
        values[name][value] = count
    for name, counts in sorted(values.items()):
        examples = [value[:LONGEST_EXAMPLE] for value, _ in counts.most_common(EXAMPLES)]
        yield pb.FieldInfo(
            name=name, type=pb.FIELD_TYPE_TEXT, count=counts.total(), distinct=len(counts), examples=examples
        )


def _characterise(info: pb.MetricInfo, samples: Samples) -> None:
    """The samples are in order of series and then of time."""
    follows = samples.series[1:] == samples.series[:-1]
    before, after = samples.values[:-1][follows], samples.values[1:][follows]
    if len(samples):
        info.lowest, info.highest, info.varies = samples.values.min(), samples.values.max(), (before != after).any()
    if follows.any():
        info.interval.FromNanoseconds(int(np.median(np.diff(samples.times)[follows])))
    if info.name.endswith("_bucket") and any(label.name == "le" for label in info.labels):
        info.type = pb.METRIC_TYPE_HISTOGRAM
    elif info.lowest >= 0 and _counts_up(before, after, named_so=info.name.endswith(_COUNTER_ENDINGS)):
        info.type = pb.METRIC_TYPE_COUNTER
    else:
        info.type = pb.METRIC_TYPE_GAUGE


def _counts_up(before: Floats, after: Floats, *, named_so: bool) -> bool:
    rises, falls = np.count_nonzero(after > before), after < before
    only_restarts = (after[falls] <= before[falls] / 2).all() and falls.sum() * _STEPS_PER_RESTART <= rises
    return bool(only_restarts and (named_so or rises >= _RISES_OF_A_COUNTER))

"""OTLP metrics as samples."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

import numpy as np
from opentelemetry.proto.metrics.v1.metrics_pb2 import NumberDataPoint

from askew.data.arrays import Ints
from askew.data.samples import Labels, Samples, with_free_names
from askew.errors import InvalidInput
from askew_ingest.protocols.exchange import Store, require_at_most
from askew_ingest.protocols.known_series import KnownSeries, free_spelling
from askew_ingest.protocols.otlp_histograms import LAST_COUNTER, Distribution, Part, bucket_count, parts_of, spell_part
from askew_ingest.protocols.otlp_points import KINDS, Metrics, Points
from askew_ingest.protocols.otlp_restarts import Restarts
from askew_ingest.protocols.spans import FIXED64, Spans, tag
from askew_ingest.validation import CLOCK_TOLERANCE, MOST_ROWS

# An empty bucket may make no sample, and still takes time.
MOST_BUCKETS_IN_ALL = 2 * MOST_ROWS
_DOUBLE = tag(NumberDataPoint.AS_DOUBLE_FIELD_NUMBER, FIXED64)
_INTEGER = tag(NumberDataPoint.AS_INT_FIELD_NUMBER, FIXED64)


@dataclass(frozen=True)
class _Rows:
    """What the points of one kind become."""

    samples: Samples
    points: Ints  # the position of each row's point
    starts: Ints  # of a counter; negative for any other row
    spell: Callable[[int], tuple[str, Labels]]  # gives a row's metric and labels


class MetricWriter:
    def __init__(self, store: Store) -> None:
        self._known, self._clock = KnownSeries(store), store.clock

    def write(self, body: bytes) -> Counter[str]:
        """Return the numbers of points that were refused, by cause."""
        known = self._known = self._known.with_room()
        metrics, refused, parts = Metrics(body, known), Counter[str](), []
        for points in filter(None, map(metrics.points, KINDS)):
            refused["A sum or histogram must be delta or cumulative."] += points.undefined
            parts.append(_numbers(points) if points.kind is NumberDataPoint else _distributions(points, known, refused))
        return refused + self._store(known, parts) if parts else refused

    def _store(self, known: KnownSeries, parts: list[_Rows]) -> Counter[str]:
        samples, starts = Samples.join([part.samples for part in parts]), np.hstack([part.starts for part in parts])
        firsts = list(accumulate((len(part.samples) for part in parts), initial=0))
        # A reading that will be refused must not hide the restarts after it.
        sound = np.isfinite(samples.values) & (samples.times <= self._clock() + CLOCK_TOLERANCE)
        counters = np.flatnonzero((starts >= 0) & sound)
        restarts = Restarts(known, samples[counters], starts[counters])

        def spell(row: int) -> tuple[str, Labels]:
            row = row if row < len(samples) else counters[restarts.causes[row - len(samples)]]
            part = bisect_right(firsts, row) - 1
            return parts[part].spell(row - firsts[part])

        reply = known.write(
            Samples.join([samples, restarts.zeros]), lambda rows: (free_spelling(*spell(row)) for row in rows.tolist())
        )
        restarts.remember()
        refused, counted = Counter[str](), np.empty(0, np.int64)
        for refusal in reply.refusals:
            points = np.hstack([part.points * len(parts) + number for number, part in enumerate(parts)])
            rows = np.asarray(refusal.rows)
            if len(new := np.setdiff1d(points[rows[rows < len(samples)]], counted)):
                refused[f"For {spell(rows[0])[0][:100]!r}: {refusal.message}"] = len(new)
                counted = np.hstack([counted, new])
        return refused


def _numbers(points: Points) -> _Rows:
    double, integer = points.messages.fields(_DOUBLE, _INTEGER)
    values = np.where(double.present, double.doubles, np.where(integer.present, integer.integers, np.nan))
    starts, usable = np.where(points.cumulative & points.monotonic, points.starts, -1), points.usable
    samples = Samples(points.keys, points.times, values)[usable]
    return _Rows(samples, usable, starts[usable], lambda row: points.spell(usable[row]))


def _distributions(points: Points, known: KnownSeries, refused: Counter[str]) -> _Rows:
    found: list[tuple[Part, float]] = []
    counts, buckets = np.zeros(len(points.keys), np.int64), 0
    for row in points.usable.tolist():
        point = cast(Distribution, points.kind.FromString(points.messages.bytes_at(row)))
        require_at_most(MOST_BUCKETS_IN_ALL, buckets := buckets + bucket_count(point), "buckets, empty or not")
        try:
            own = list(parts_of(point, cumulative=points.cumulative[row]))
        except InvalidInput as error:
            refused[str(error)] += 1
            continue
        found += own
        counts[row] = len(own)
        require_at_most(MOST_ROWS, len(found), "samples, counting each bucket")
    parts = np.array([part for part, _ in found], np.float64).reshape(-1, 3)
    owners = np.arange(len(counts)).repeat(counts)
    keys = known.keys(Spans.evenly(parts.tobytes(), len(parts)), points.keys[owners])
    starts = np.where(points.cumulative[owners] & (parts[:, 0] <= LAST_COUNTER), points.starts[owners], -1)

    def spell(row: int) -> tuple[str, Labels]:
        (metric, labels), (suffix, added) = points.spell(owners[row]), spell_part(parts[row].tolist())
        return metric and metric + suffix, with_free_names(labels, added) | added

    values = np.array([value for _, value in found], np.float64)
    return _Rows(Samples(keys, points.times[owners], values), owners, starts, spell)

"""A point of an OTLP histogram or summary as the values of several series, in the manner of Prometheus."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from askew.data.nested import text_of
from askew.errors import InvalidInput

# What of a point a series holds: its place in `_SUFFIXES`, and then up to two numbers that become labels.
Part = tuple[float, float, float]
Distribution = otlp.HistogramDataPoint | otlp.ExponentialHistogramDataPoint | otlp.SummaryDataPoint

_COUNT, _SUM, _UP_TO, _BETWEEN, _MIN, _MAX, _QUANTILE = range(7)
_SUFFIXES = ("_count", "_sum", "_bucket", "_bucket", "_min", "_max", "")
_LABELS = {_UP_TO: ("le",), _BETWEEN: ("gt", "le"), _QUANTILE: ("quantile",)}
# In a cumulative point, the parts up to this one count from zero.
LAST_COUNTER = _UP_TO
# An SDK starts at scale 20, where nearly every measurement would make a new series. At this one, buckets are 2.2% wide.
FINEST_SCALE = 5
_COARSEST_SCALE = -10
MOST_BUCKETS = 4096


def spell_part(part: Sequence[float]) -> tuple[str, dict[str, str]]:
    """Give the suffix of the metric's name, and the added labels.

    >>> spell_part((_BETWEEN, 5.0, math.inf))
    ('_bucket', {'gt': '5', 'le': '+Inf'})
    """
    texts = [f"{number:+}".title() if math.isinf(number) else text_of(number) for number in part[1:]]
    return _SUFFIXES[int(part[0])], dict(zip(_LABELS.get(int(part[0]), ()), texts, strict=False))


def bucket_count(point: Distribution) -> int:
    if isinstance(point, otlp.ExponentialHistogramDataPoint):
        return len(point.positive.bucket_counts) + len(point.negative.bucket_counts)
    return len(point.bucket_counts if isinstance(point, otlp.HistogramDataPoint) else point.quantile_values)


def parts_of(point: Distribution, *, cumulative: bool) -> Iterator[tuple[Part, float]]:
    yield (_COUNT, 0, 0), point.count
    if isinstance(point, otlp.SummaryDataPoint):
        _require_few(len(point.quantile_values))
        yield (_SUM, 0, 0), point.sum
        yield from (((_QUANTILE, one.quantile, 0), one.value) for one in point.quantile_values if point.count)
        return
    for part, name in ((_SUM, "sum"), (_MIN, "min"), (_MAX, "max")):
        # With no measurements, some SDKs give infinite extremes.
        if point.HasField(name) and (point.count or part == _SUM):  # type: ignore[arg-type]
            yield (part, 0, 0), getattr(point, name)
    bounds, counts = _explicit(point) if isinstance(point, otlp.HistogramDataPoint) else _exponential(point)
    if sum(counts) != point.count:
        raise InvalidInput("A histogram's buckets must add up to its count.")
    if cumulative:
        # These stay right when a histogram merges its buckets, and when it gains new ones.
        yield from (((_UP_TO, bound, 0), total) for bound, total in zip(bounds, accumulate(counts), strict=True))
    else:
        edges = pairwise([-math.inf, *bounds])
        yield from (((_BETWEEN, *edge), count) for edge, count in zip(edges, counts, strict=True) if count)


def _explicit(point: otlp.HistogramDataPoint) -> tuple[list[float], list[int]]:
    _require_few(len(point.explicit_bounds))
    bounds, counts = [*point.explicit_bounds, math.inf], point.bucket_counts[:] or [point.count]
    if len(bounds) != len(counts) or not all(low < high for low, high in pairwise([-math.inf, *bounds])):
        raise InvalidInput("A histogram needs finite, rising bounds, and one more bucket than bounds.")
    return bounds, counts


def _exponential(point: otlp.ExponentialHistogramDataPoint) -> tuple[list[float], list[int]]:
    zero = point.zero_threshold
    if point.scale < _COARSEST_SCALE or not 0 <= zero < math.inf:
        raise InvalidInput(f"A histogram needs a scale of {_COARSEST_SCALE} or more, and a sound zero threshold.")
    scale = min(point.scale, FINEST_SCALE)

    def edge(index: int) -> float:
        exponent = math.ldexp(index, -scale)
        return max(2.0**exponent if exponent < 1024 else math.inf, zero)

    # By upper bound. Each bucket enters its lower bound too, so that none seems to reach across a gap.
    counts = Counter({-zero + 0.0: 0, math.inf: 0})
    counts[zero] += point.zero_count
    for sign, side in ((1, point.positive), (-1, point.negative)):
        _require_few(len(side.bucket_counts))
        for fine_index, count in enumerate(side.bucket_counts, side.offset):
            index = fine_index >> (point.scale - scale)
            low, high = sorted((sign * edge(index) + 0.0, sign * edge(index + 1) + 0.0))
            counts[low] += 0
            counts[high] += count
    bounds = sorted(counts)
    return bounds, [counts[bound] for bound in bounds]


def _require_few(buckets: int) -> None:
    if buckets > MOST_BUCKETS:
        raise InvalidInput(f"A histogram may have at most {MOST_BUCKETS:,} buckets, and a summary as many quantiles.")

"""The data points of an OTLP request, as columns, and the series that each belongs to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from askew.data.arrays import Flags, Ints
from askew.data.nested import text_of
from askew.data.samples import Labels
from askew.data.time import LATEST
from askew_ingest.protocols.known_series import KnownSeries
from askew_ingest.protocols.otlp_attributes import fields_of
from askew_ingest.protocols.otlp_scopes import Scopes, require_small
from askew_ingest.protocols.rows import Row
from askew_ingest.protocols.spans import FIXED64, VARINT, Spans, tag
from askew_ingest.series_rules import MOST_LABELS

Point = otlp.NumberDataPoint | otlp.HistogramDataPoint | otlp.ExponentialHistogramDataPoint | otlp.SummaryDataPoint

# By a metric's field that holds them.
KINDS: dict[str, type[Point]] = {
    "gauge": otlp.NumberDataPoint,
    "sum": otlp.NumberDataPoint,
    "histogram": otlp.HistogramDataPoint,
    "exponential_histogram": otlp.ExponentialHistogramDataPoint,
    "summary": otlp.SummaryDataPoint,
}
# These describe a resource without telling it from another, and would take it past the limits on labels.
_DESCRIPTIVE = ("telemetry_", "process_command", "process_executable_", "process_runtime_", "os_description")
_POINTS, _TEMPORALITY, _MONOTONIC = tag(1), tag(2, VARINT), tag(3, VARINT)
_START, _TIME = tag(2, FIXED64), tag(3, FIXED64)


@dataclass(frozen=True)
class Points:
    """The points of one kind."""

    kind: type[Point]
    messages: Spans
    keys: Ints
    starts: Ints
    times: Ints
    # The positions of those to store, and how many of the others lack a temporality.
    usable: Ints
    undefined: int
    cumulative: Flags
    monotonic: Flags
    spell: Callable[[int], tuple[str, Labels]]


class Metrics:
    def __init__(self, body: bytes, known: KnownSeries) -> None:
        self._known = known
        outer = Scopes(body, "metrics")
        self._resources, self._scopes, self._resource_of = outer.resources, outer.scopes, outer.resource_of
        self._metrics, self._scope_of = outer.members, outer.scope_of
        (name,) = self._metrics.fields(tag(otlp.Metric.NAME_FIELD_NUMBER))
        self._names = require_small(name.stretch, "name")
        scope_keys = known.keys(self._scopes, known.keys(self._resources)[self._resource_of])
        self._keys = known.keys(self._names, scope_keys[self._scope_of])
        # Each is decoded at most once, however many series share it.
        self._resource_labels, self._scope_labels = cache(self._read_resource), cache(self._read_scope)
        self._name = cache(self._read_name)

    def points(self, field: str) -> Points | None:
        (data,) = self._metrics.fields(tag(otlp.Metric.DESCRIPTOR.fields_by_name[field].number))
        if not data.present.any():
            return None
        kind, numbers = KINDS[field], KINDS[field].DESCRIPTOR.fields_by_name
        points, temporality, monotonic = data.content.fields(_POINTS, _TEMPORALITY, _MONOTONIC)
        messages, metric_of = points.each("data points")
        attributes, flags, starts, times = require_small(messages, "data point").fields(
            tag(numbers["attributes"].number), tag(numbers["flags"].number, VARINT), _START, _TIME
        )
        own, temporalities = attributes.stretch, temporality.integers[metric_of]
        cumulative = temporalities == otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
        defined = cumulative | (temporalities == otlp.AGGREGATION_TEMPORALITY_DELTA) | (field in ("gauge", "summary"))
        recorded = flags.integers & otlp.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK == 0

        def spell(row: int) -> tuple[str, Labels]:
            metric = int(metric_of[row])
            scope = int(self._scope_of[metric])
            shared = self._resource_labels(int(self._resource_of[scope])) | self._scope_labels(scope)
            return self._name(metric), shared | _labels(fields_of(kind.FromString(own.bytes_at(row)).attributes))

        return Points(
            kind,
            messages,
            self._known.keys(own, self._keys[metric_of]),
            starts.integers,
            # Times are unsigned, so the farthest would read as those before 1970.
            np.where(times.integers < 0, LATEST, times.integers),
            np.flatnonzero(defined & recorded),
            int(np.count_nonzero(~defined)),
            cumulative,
            monotonic.integers[metric_of] != 0,
            spell,
        )

    def _read_resource(self, row: int) -> dict[str, str]:
        fields = fields_of(Resource.FromString(self._resources.bytes_at(row)).attributes)
        return _labels({name: value for name, value in fields.items() if not name.startswith(_DESCRIPTIVE)})

    def _read_scope(self, row: int) -> dict[str, str]:
        scope = InstrumentationScope.FromString(self._scopes.bytes_at(row))
        return _labels(fields_of(scope.attributes) | {"otel_scope_name": scope.name})

    def _read_name(self, row: int) -> str:
        return otlp.Metric.FromString(self._names.bytes_at(row)).name


def _labels(fields: Row) -> dict[str, str]:
    texts = ((name, text) for name, value in fields.items() if (text := text_of(value)))
    # One too many has the series refused, and the rest would only be copied into each.
    return dict(islice(texts, MOST_LABELS + 1))

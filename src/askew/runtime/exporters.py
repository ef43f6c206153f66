"""OpenTelemetry's SDK behind `telemetry`. The SDK and its exporters read the other OTEL_ variables themselves."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.metadata import entry_points, version
from itertools import islice
from typing import Any

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, use_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from askew.errors import InvalidInput, suggest
from askew.runtime.telemetry import Attributes, Kind, Metric, Note, Status

_MOST_PARENTS = 32
_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# A collector that is down must not hold up a service's end.
_CLOSE_SECONDS = 3
_CPU_TIME = Metric[float]("process.cpu.time", "counter", "s", "Processor time used", lambda seconds: [(seconds,)])


class Exporters:
    def __init__(self, service: str, traces: Sequence[str], metrics: Sequence[str]) -> None:
        self.traces = bool(traces)
        resource = _resource(service)
        try:
            self._tracing = TracerProvider(resource=resource, shutdown_on_exit=False)
            for name in traces:
                self._tracing.add_span_processor(BatchSpanProcessor(_exporter("traces", name)))
            readers = [_reader(_exporter("metrics", name)) for name in metrics]
        except InvalidInput:
            raise
        except Exception as error:
            # Its text may quote a header, which may be a secret.
            raise InvalidInput(f"OpenTelemetry refused an OTEL_ variable with {type(error).__name__}.") from None
        self._metering = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._tracer, self._meter = self._tracing.get_tracer("askew"), self._metering.get_meter("askew")
        # An instrument cannot be taken back, so one whose service has stopped has None here.
        self._statuses: dict[str, Callable[[], Any] | None] = {}
        self._measure(_CPU_TIME, time.process_time)

    def close(self) -> None:
        threads = [threading.Thread(target=one.shutdown, daemon=True) for one in (self._tracing, self._metering)]
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @contextmanager
    def span(self, name: str, attributes: Attributes, parents: Iterable[str], kind: Kind) -> Iterator[Note]:
        distinct = islice(dict.fromkeys(filter(None, parents)), _MOST_PARENTS)
        contexts: list[Any] = [TraceContextTextMapPropagator().extract({"traceparent": parent}) for parent in distinct]
        spans = [self._tracer.start_span(name, one, SpanKind[kind.upper()], attributes) for one in contexts or [None]]
        with ExitStack() as stack:
            # The innermost becomes the current one, and a sampled one is the better to go on from.
            for span in sorted(spans, key=lambda span: span.is_recording()):
                stack.enter_context(
                    use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False)
                )
            try:
                yield partial(_note, spans)
            except Exception as error:
                _note(spans, {"error.type": type(error).__name__})
                raise

    @contextmanager
    def measuring(self, metrics: Sequence[Metric[Status]], status: Callable[[], Status]) -> Iterator[None]:
        shared = cache(status)

        def renewed() -> Status:
            shared.cache_clear()
            return shared()

        # An export observes metrics in the order of their making, so the first reads the status for them all.
        for metric in metrics:
            self._measure(metric, renewed if metric is metrics[0] else shared)
        try:
            yield
        finally:
            self._statuses.update(dict.fromkeys(metric.name for metric in metrics))

    def _measure(self, metric: Metric[Status], status: Callable[[], Status]) -> None:
        is_new = metric.name not in self._statuses
        self._statuses[metric.name] = status
        if is_new:
            create = getattr(self._meter, f"create_observable_{metric.kind}")
            create(metric.name, [partial(self._observe, metric)], metric.unit, metric.description)

    def _observe(self, metric: Metric[Any], options: CallbackOptions) -> list[Observation]:
        rows = metric.read(status()) if (status := self._statuses[metric.name]) else ()
        return [Observation(number, dict(zip(metric.by, values, strict=True))) for *values, number in rows]


def _note(spans: Sequence[Span], attributes: Attributes) -> None:
    for span in spans:
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)


def _resource(service: str) -> Resource:
    """The services share one environment under `askew serve`, so the name that it gives is only their prefix."""
    prefix = OTELResourceDetector().detect().attributes.get("service.name", "askew")
    return Resource.create({"service.name": f"{prefix!s}-{service}", "service.version": version("askew")})


def _exporter(signal: str, name: str) -> Any:
    if name == "otlp":
        variables = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf").strip()
        if protocol not in _PROTOCOLS:
            raise InvalidInput(f"OTEL_EXPORTER_OTLP_PROTOCOL cannot be {protocol!r}. {suggest(protocol, _PROTOCOLS)}")
        name = _PROTOCOLS[protocol]
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        choices = sorted({"otlp", *installed.names} - {*_PROTOCOLS.values()})
        raise InvalidInput(f"OTEL_{signal.upper()}_EXPORTER: {name!r} is not installed. {suggest(name, choices)}")
    return installed[name].load()()


def _reader(exporter: Any) -> MetricReader:
    return exporter if isinstance(exporter, MetricReader) else PeriodicExportingMetricReader(exporter)

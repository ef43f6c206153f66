"""Askew's own traces and metrics. Until an exporter is set these calls do nothing, and OpenTelemetry is not loaded.

Attributes hold names, ids and counts. Labels, values and the texts of findings and errors stay out.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from askew.runtime.exporters import Exporters

Status = TypeVar("Status")
Attributes = Mapping[str, str | int | Sequence[str]]
Kind = Literal["internal", "server", "client", "consumer"]
# Adds attributes to a span. With `error.type` among them, the span has failed.
Note = Callable[[Attributes], None]

_UNTRACED: AbstractContextManager[Note] = nullcontext(lambda attributes: None)
_exporters: "Exporters | None" = None


@dataclass(frozen=True)
class Metric(Generic[Status]):
    """A number in a service's status. `read` gives rows of a value for each of `by`, and then the number."""

    name: str
    kind: Literal["counter", "gauge"]
    unit: str
    description: str
    read: Callable[[Status], Iterable[Sequence[Any]]]
    by: Sequence[str] = ()


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export whatever the OTEL_ variables ask for, until the block ends."""
    global _exporters
    traces, metrics = _exporter_names("TRACES"), _exporter_names("METRICS")
    if traces or metrics:
        from askew.runtime.exporters import Exporters

        _exporters = Exporters(service, traces, metrics)
    try:
        yield
    finally:
        ending, _exporters = _exporters, None
        if ending:
            ending.close()


def span(
    name: str, attributes: Attributes, *, parents: Iterable[str] = (), kind: Kind = "internal"
) -> AbstractContextManager[Note]:
    """Time a block, within the current span or else under `parents`, which are traceparents.

    Work that serves several traces gets a span in each. `parents` is not read unless traces are exported.
    """
    return _exporters.span(name, attributes, parents, kind) if _exporters and _exporters.traces else _UNTRACED


def traceparent() -> str:
    """Name the current span as W3C Trace Context does, or give "". In a client, the span is the application's own."""
    if "opentelemetry.trace" not in sys.modules:
        return ""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent", "")


def metadata() -> tuple[tuple[str, str], ...]:
    """Give the gRPC metadata with which a call continues the current trace."""
    return (("traceparent", current),) if (current := traceparent()) else ()


def measuring(metrics: Sequence[Metric[Status]], status: Callable[[], Status]) -> AbstractContextManager[None]:
    """Have these read from a status at each export, until the block ends."""
    return _exporters.measuring(metrics, status) if _exporters else nullcontext()


def _exporter_names(signal: str) -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    # The standard's default is OTLP to localhost. Here it takes an endpoint to mean that.
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"
    )
    names = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if has_endpoint else "")
    return [name for name in map(str.strip, names.lower().split(",")) if name not in ("", "none")]

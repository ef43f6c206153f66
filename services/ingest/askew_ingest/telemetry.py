"""Ingest's metrics, and the spans of its HTTP port."""

import re
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from askew.runtime import telemetry
from askew.runtime.telemetry import Metric
from askew.v1.ingest_pb2 import GetIngestStatusResponse

METRICS: list[Metric[GetIngestStatusResponse]] = [
    Metric("askew.ingest.rows", "counter", "{row}", "Rows written", lambda status: status.rows.items(), ["outcome"]),
    Metric("askew.ingest.series", "gauge", "{series}", "Series known", lambda status: [(status.series_count,)]),
    Metric(
        "askew.ingest.samples",
        "gauge",
        "{sample}",
        "Samples stored",
        lambda status: [("recent", status.recent_samples), ("compacted", status.compacted_samples)],
        ["state"],
    ),
    Metric(
        "askew.ingest.events", "gauge", "{event}", "Events stored", lambda status: status.events.items(), ["stream"]
    ),
    Metric("askew.ingest.offset", "gauge", "{entry}", "The log's last entry", lambda status: [(status.last_offset,)]),
    Metric(
        "askew.kafka.messages",
        "counter",
        "{message}",
        "Messages read",
        lambda status: [(one.topic, *count) for one in status.kafka.topics for count in one.messages.items()],
        ["topic", "outcome"],
    ),
    Metric(
        "askew.kafka.lag",
        "gauge",
        "{message}",
        "Messages that are not stored yet",
        lambda status: [(one.topic, one.lag) for one in status.kafka.topics],
        ["topic"],
    ),
]

# Without what follows, which is a stream's name or a beacon's key.
_ROUTE = re.compile(r"/(?:api/v1/write|v1/(?:samples|metrics|logs))$|/v1/(?:events|beacons)(?=/)")


def traced(application: WSGIApplication) -> WSGIApplication:
    """Give each write a span, which continues the sender's trace."""

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] != "POST" or not (match := _ROUTE.match(environ["PATH_INFO"])):
            return application(environ, start_response)
        route = match[0]
        # Anyone may call a beacon, and must not decide what is sampled.
        parents = [] if route == "/v1/beacons" else [environ.get("HTTP_TRACEPARENT", "")]
        attributes = {"http.request.method": "POST", "http.route": route}
        with telemetry.span(f"POST {route}", attributes, parents=parents, kind="server") as note:

            def start(status: str, *rest: Any) -> Any:
                code = int(status[:3])
                note({"http.response.status_code": code, **({"error.type": str(code)} if code >= 500 else {})})
                return start_response(status, *rest)

            return application(environ, start)

    return answer

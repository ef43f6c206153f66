"""OTLP logs as events."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from askew.data.samples import with_free_names
from askew.data.time import LATEST
from askew.errors import InvalidInput
from askew.v1.ingest_pb2 import WriteEventsRequest
from askew_ingest.protocols.exchange import Store, require_at_most
from askew_ingest.protocols.otlp_attributes import fields_of, flat, plain
from askew_ingest.protocols.rows import MOST_ROWS, MOST_VALUES, Row, encode_events, text_of

_DEFAULT_STREAM = "logs"


def write_logs(store: Store, body: bytes) -> Counter[str]:
    """Return the numbers of records that were refused, by cause."""
    streams: defaultdict[str, list[tuple[int, Row]]] = defaultdict(list)
    values = 0
    for count, (time, row) in enumerate(_records(ExportLogsServiceRequest.FromString(body)), 1):
        require_at_most(MOST_ROWS, count, "log records")
        require_at_most(MOST_VALUES, values := values + len(row), "values")
        streams[text_of(row.pop("askew_stream", _DEFAULT_STREAM))].append((time, row))
    refused, now, digest = Counter[str](), store.clock(), hashlib.sha256(body).hexdigest()
    for stream, records in streams.items():
        times, rows = zip(*records, strict=True)
        # A retry has the same bytes. So might new records, if they have no times.
        request = WriteEventsRequest(stream=stream, request_id=f"otlp/{digest}" if any(times) else "")
        try:
            encode_events([min(time or now, LATEST) for time in times], rows, request.events)
            refused.update({one.message: len(one.rows) for one in store.write_events(request).refusals})
        except InvalidInput as error:
            refused[str(error)] += len(rows)
    return refused


def _records(request: ExportLogsServiceRequest) -> Iterator[tuple[int, Row]]:
    for source in request.resource_logs:
        resource = fields_of(source.resource.attributes)
        for logs in source.scope_logs:
            scope = fields_of(logs.scope.attributes) | {"otel_scope_name": logs.scope.name}
            for record in logs.log_records:
                attributes, own = resource | scope | fields_of(record.attributes), _own_fields(record)
                attributes = with_free_names(attributes, ("timestamp", *own))
                yield record.time_unix_nano or record.observed_time_unix_nano, attributes | own


def _own_fields(record: LogRecord) -> Row:
    given = {
        "severity": record.severity_text,
        "severity_number": record.severity_number,
        "event_name": record.event_name,
        "trace_id": record.trace_id.hex(),
        "span_id": record.span_id.hex(),
    }
    return flat({"body": plain(record.body)}) | {name: value for name, value in given.items() if value}

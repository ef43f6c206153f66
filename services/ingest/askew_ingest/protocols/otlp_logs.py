"""OTLP logs as events."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from askew.data.nested import text_of
from askew.data.samples import with_free_names
from askew.data.time import LATEST
from askew.errors import InvalidInput
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1.ingest_pb2 import WriteEventsRequest
from askew_ingest.protocols.exchange import Store, require_at_most
from askew_ingest.protocols.otlp_attributes import fields_of, flat, plain
from askew_ingest.protocols.otlp_scopes import LARGEST_PART, Scopes
from askew_ingest.protocols.rows import MOST_ROWS, MOST_VALUES, Row, encode_events

MOST_STREAMS_PER_REQUEST = 100
_DEFAULT_STREAM = "logs"
_TOO_LARGE = f"A log record may have at most {LARGEST_PART:,} bytes."


def write_logs(store: Store, body: bytes) -> Counter[str]:
    """Return the numbers of records that were refused, by cause. A request over a limit stores nothing."""
    streams: defaultdict[str, list[tuple[int, Row]]] = defaultdict(list)
    refused, values, size = Counter[str](), 0, 0
    for time, row in _records(body, refused):
        require_at_most(MOST_VALUES, values := values + len(row), "values")
        streams[text_of(row.pop("askew_stream", _DEFAULT_STREAM))].append((time, row))
        require_at_most(MOST_STREAMS_PER_REQUEST, len(streams), "streams")
    now, digest, requests = store.clock(), hashlib.sha256(body).hexdigest(), []
    for stream, records in streams.items():
        times, rows = zip(*records, strict=True)
        # A retry has the same bytes. So might new records, if they have no times.
        requests.append(request := WriteEventsRequest(stream=stream, request_id=f"otlp/{digest}" if any(times) else ""))
        encode_events([min(time or now, LATEST) for time in times], rows, request.events)
        require_at_most(LARGEST_MESSAGE, size := size + request.ByteSize(), "bytes, counting a resource in each stream")
    for request in requests:
        try:
            refused.update({one.message: len(one.rows) for one in store.write_events(request).refusals})
        except InvalidInput as error:
            refused[str(error)] += len(request.events.times_unix_nano)
    return refused


def _records(body: bytes, refused: Counter[str]) -> Iterator[tuple[int, Row]]:
    scopes = Scopes(body, "log records")
    require_at_most(MOST_ROWS, len(scopes.members), "log records")

    # Records come in order, so each of these is read once.
    @lru_cache(1)
    def of_resource(row: int) -> Row:
        return fields_of(Resource.FromString(scopes.resources.bytes_at(row)).attributes)

    @lru_cache(1)
    def of_scope(row: int) -> Row:
        scope = InstrumentationScope.FromString(scopes.scopes.bytes_at(row))
        return of_resource(int(scopes.resource_of[row])) | fields_of(scope.attributes) | {"otel_scope_name": scope.name}

    members = scopes.members
    for start, end, scope in zip(members.starts.tolist(), members.ends.tolist(), scopes.scope_of.tolist(), strict=True):
        if end - start > LARGEST_PART:
            refused[_TOO_LARGE] += 1
            continue
        record = LogRecord.FromString(body[start:end])
        own = _own_fields(record)
        attributes = with_free_names(of_scope(scope) | fields_of(record.attributes), ("timestamp", *own))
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

"""Frames into writes of events, and stored events back into frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from askew.client.connection import Connection
from askew.client.request_ids import new_request_id
from askew.client.results import WriteResult
from askew.data.arrays import Ints
from askew.data.cells import to_text, to_times
from askew.data.events import Events
from askew.data.frames import column_named, to_polars
from askew.data.text import no_text
from askew.data.time import stamp
from askew.v1.ingest_pb2 import DescribeStreamRequest, ReadEventsRequest, WriteEventsRequest

# These decide which rows share a request id, so changing them lets an old file be stored again.
_ROWS_PER_WRITE = 100_000
_BYTES_PER_WRITE = 1 << 24


def write_events(
    connection: Connection,
    stream: str,
    frame: Any,
    backfill: bool,
    complete_until: int | None,
    timezone: str,
    key: str | None,
    request_id: str | None,
) -> WriteResult:
    table = to_polars(frame)
    time = column_named(table, "timestamp")
    times = to_times(table[time], timezone).fill_null(0).to_numpy()
    events = Events.of(times, [column for column in table if column.name != time])
    key_field = column_named(events.frame, key) if key and len(events) else ""
    # Even without the caller's id, a request that is retried must count once.
    request_id = request_id or new_request_id()
    result, parts = WriteResult(), _parts(events)
    for number, rows in enumerate(parts):
        request = WriteEventsRequest(
            stream=stream, request_id=f"{request_id}/{number}", key_field=key_field, backfill=backfill
        )
        if complete_until is not None and (backfill or number == len(parts) - 1):
            request.complete_until.CopyFrom(stamp(complete_until))
        (events if len(parts) == 1 else events[rows]).encode(request.events)
        result.add(connection.call("ingest", connection.ingest.WriteEvents, request), rows)
    return result


def rows_per_write(widest_row: int) -> int:
    """Say how many rows surely make one request, if none has more bytes of names and text than this."""
    return max(_BYTES_PER_WRITE // (widest_row + _BYTES_PER_WRITE // _ROWS_PER_WRITE), 1)


def _parts(events: Events) -> list[Ints]:
    """Split the rows into requests in order of time, so that an early one does not make a later one late."""
    least = max(sum(8 + len(name) for name in events.frame.columns), _BYTES_PER_WRITE // _ROWS_PER_WRITE)
    sizes = np.full(len(events), least, np.int64)
    for field in events.fields:
        if field.dtype == pl.String:
            sizes += field.str.len_bytes().fill_null(0).to_numpy()
    if sizes.sum() <= _BYTES_PER_WRITE:
        return [np.arange(len(events))]
    order = np.argsort(events.times, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(sizes[order].cumsum() // _BYTES_PER_WRITE)) + 1)


def event_frames(connection: Connection, request: ReadEventsRequest) -> Iterator[pl.DataFrame]:
    stream = connection.call("ingest", connection.ingest.DescribeStream, DescribeStreamRequest(stream=request.stream))

    def frame(events: Events) -> pl.DataFrame:
        absent = no_text(len(events))
        fields = [to_text(events.frame.get_column(name, default=absent)).alias(name) for name in stream.fields]
        return pl.DataFrame([events.frame.to_series(), *fields])

    yield frame(Events.join([]))
    for reply in connection.stream("ingest", connection.ingest.ReadEvents, request):
        yield frame(Events.decode(reply.events))

"""Samples and events as JSON, for curl and scripts."""

import marshal
import math
import re
import sys
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from itertools import repeat
from typing import Any

import numpy as np

from askew.data.arrays import Ints
from askew.data.enums import word
from askew.data.nested import text_of
from askew.data.samples import Samples
from askew.data.spellings import joined, spelling_of
from askew.data.time import parse_time, stamp
from askew.errors import InvalidInput
from askew.v1 import ingest_pb2 as pb
from askew_ingest import validation
from askew_ingest.protocols.exchange import JSON, LARGEST_JSON, Reply, Request, Store
from askew_ingest.protocols.json_rows import read_rows, readable_json
from askew_ingest.protocols.rows import Row, encode_events, numbered

# A series as its row gave it, marshalled. That is quicker to make than a tuple, and tells true from 1.
Names = bytes
# Later versions of marshal's format also depend on which objects are shared.
_BY_VALUE_ALONE = 2

_TYPES = (JSON, "application/x-ndjson", "application/jsonl")
_OPTIONS = ("backfill", "complete_until", "timezone")
_TIME_NAME = re.compile(r"@?timestamp(?:_.*)?|(?:date)?time|ts", re.IGNORECASE)
_TIME_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]|\d{10}")
# An offset's plus sign reads as a space in a URL.
_LOST_PLUS = re.compile(r"(?<=[T ]\d\d:\d\d)(:[\d.]+)? (?=\d\d(?::?\d\d)?$)")


def write_samples(store: Store, request: Request) -> Reply:
    request.require_type(*_TYPES)
    options = request.options(_OPTIONS)
    with readable_json():
        rows = read_rows(request.body(LARGEST_JSON))
        write = pb.WriteSamplesRequest(**_timing(options))
        times = _take_times(rows, options, store.clock())
        encode_samples(times, take_values(rows), rows, {}, write)
    return outcome(store.write_samples(write))


def write_events(store: Store, stream: str, request: Request) -> Reply:
    request.require_type(*_TYPES)
    options = request.options((*_OPTIONS, "key", "request_id"))
    with readable_json():
        rows = read_rows(request.body(LARGEST_JSON))
        write = pb.WriteEventsRequest(
            stream=stream,
            key_field=options.get("key", ""),
            request_id=options.get("request_id", ""),
            **_timing(options),
        )
        encode_events(_take_times(rows, options, store.clock()), rows, write.events)
    return outcome(store.write_events(write))


def encode_samples(
    times: Ints,
    values: Sequence[float],
    rows: Sequence[Row],
    handles: Mapping[Names, int],
    into: pb.WriteSamplesRequest,
) -> list[Names]:
    """The rows hold the metric and the labels. Return the series that had no handle, and so were spelt out."""
    distinct, codes = numbered(map(marshal.dumps, rows, repeat(_BY_VALUE_ALONE)))
    new: dict[Names, int] = {}
    series = [handles.get(names) or new.setdefault(names, -1 - len(new)) for names in distinct]
    each_labels = [{name: text_of(value) for name, value in marshal.loads(names).items()} for names in new]
    if any(map(_TIME_NAME.fullmatch, set().union(*each_labels))):
        for labels in each_labels:
            _refuse_misnamed_time(labels)
    into.new_spellings = joined(spelling_of(labels.pop("metric", ""), labels) for labels in each_labels)
    Samples(np.array(series, np.int64)[codes], times, np.array(values, np.float64)).encode(into.samples)
    return list(new)


def outcome(reply: validation.Reply) -> Reply:
    refusals = [
        {"reason": word(pb.RefusalReason, refusal.reason), "message": refusal.message, "rows": refusal.rows[:]}
        for refusal in reply.refusals
    ]
    status = HTTPStatus.UNPROCESSABLE_ENTITY if refusals else HTTPStatus.OK
    return Reply.of_json(status, {"stored": reply.stored, "repeated": reply.repeated, "refusals": refusals})


def _timing(options: Mapping[str, str]) -> dict[str, Any]:
    if (backfill := options.get("backfill", "false")) not in ("", "true", "false"):
        raise InvalidInput("The option `backfill` must be true or false.")
    until = options.get("complete_until")
    until = until and _LOST_PLUS.sub(r"\1+", until)
    return {
        "backfill": backfill != "false",
        "complete_until": None if until is None else stamp(parse_time(until, options.get("timezone", "UTC"))),
    }


def _take_times(rows: Sequence[Row], options: Mapping[str, str], now: int) -> Ints:
    cells = [row.pop("timestamp", None) for row in rows]
    if all(cell is None for cell in cells):
        _refuse_misnamed_time(rows[0] if rows else {})
        return np.full(len(rows), now)
    return read_times(cells, options.get("timezone", "UTC"))


def _refuse_misnamed_time(row: Row) -> None:
    """The row would get the time of its arrival, and as a label this would make a series of each sample."""
    for name in filter(_TIME_NAME.fullmatch, row):
        if _TIME_TEXT.match(text_of(row[name])):
            raise InvalidInput(
                f"{name[:60]!r} holds a time. If it is the row's own, call it `timestamp`, or name it in a Kafka "
                "topic's `time`. If it is not, give it another name."
            )


def read_times(cells: Sequence[Any], timezone: str) -> Ints:
    # Polars is loaded only once there are times to read.
    from askew.data.frames import to_polars
    from askew.data.timestamps import to_times

    try:
        times = to_times(to_polars({"timestamp": cells}).to_series(), timezone)
    except InvalidInput as error:
        # Here rows count from 0, and there are no options of the command line.
        fault = re.sub(
            r"^Column 'timestamp', row (\d+):", lambda row: f"The `timestamp` of row {int(row[1]) - 1},", str(error)
        )
        fault = re.sub(r"(?<=\.) [^.']* --\w[^']*$", " Write times like 2026-03-02T09:00:00Z.", fault)
        raise InvalidInput(fault) from None
    # Beside rows that have a time, one without is a mistake, and time 0 has it refused.
    return times.fill_null(0).to_numpy()


def take_values(rows: Sequence[Row]) -> list[float]:
    values = [row.pop("value", math.nan) for row in rows]
    return [value if type(value) is float else _as_float(number, value) for number, value in enumerate(values)]


def _as_float(number: int, value: Any) -> float:
    if not isinstance(value, int | float):
        raise InvalidInput(f"The value of row {number}, {text_of(value)[:60]!r}, is not a JSON number.")
    return math.inf if abs(value) > sys.float_info.max else float(value)

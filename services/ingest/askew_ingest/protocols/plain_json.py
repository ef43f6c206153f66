"""Samples and events as JSON, for curl and scripts."""

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import chain, starmap
from typing import Any

import numpy as np

from askew.data.arrays import Ints
from askew.data.enums import word
from askew.data.samples import Samples
from askew.data.spellings import joined, spelling_of
from askew.data.time import parse_time, stamp
from askew.errors import InvalidInput
from askew.v1 import ingest_pb2 as pb
from askew_ingest import validation
from askew_ingest.protocols.exchange import JSON, LARGEST_JSON, Reply, Request, Store, require_at_most
from askew_ingest.protocols.rows import MOST_ROWS, Row, encode_events, leaves, text_of

Names = tuple[tuple[str, str], ...]  # a series, as its row gave it

_TYPES = (JSON, "application/x-ndjson", "application/jsonl")
_OPTIONS = ("backfill", "complete_until", "timezone")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_TIME_NAME = re.compile(r"@?timestamp(?:_.*)?|(?:date)?time|ts", re.IGNORECASE)
_TIME_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]|\d{10}")
# An offset's plus sign reads as a space in a URL.
_LOST_PLUS = re.compile(r"(?<=[T ]\d\d:\d\d)(:[\d.]+)? (?=\d\d(?::?\d\d)?$)")
_PLAIN = frozenset({str, int, float, bool})


def write_samples(store: Store, request: Request) -> Reply:
    request.require_type(*_TYPES)
    options = request.options(_OPTIONS)
    with readable_json():
        rows = read_rows(request.body(LARGEST_JSON))
        write = pb.WriteSamplesRequest(**_timing(options))
        times = _take_times(rows, options, store.clock())
        encode_samples(times, [take_value(number, row) for number, row in enumerate(rows)], rows, {}, write)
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
    new: dict[Names, int] = {}
    if _value_types(rows) - {str}:
        rows = [{name: text_of(value) for name, value in row.items()} for row in rows]
    series = [handles.get(names) or new.setdefault(names, -1 - len(new)) for names in map(tuple, map(dict.items, rows))]
    each_labels = list(map(dict, new))
    if any(map(_TIME_NAME.fullmatch, set().union(*each_labels))):
        for labels in each_labels:
            _refuse_misnamed_time(labels)
    into.new_spellings = joined(spelling_of(labels.pop("metric", ""), labels) for labels in each_labels)
    Samples(np.array(series, np.int64), times, np.array(values, np.float64)).encode(into.samples)
    return list(new)


@contextmanager
def readable_json() -> Iterator[None]:
    """Some faults of a text show only once its values are used."""
    try:
        yield
    except UnicodeError:
        raise InvalidInput("The body holds text that is not UTF-8.") from None
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None


def read_rows(body: bytes) -> list[Row]:
    """Read an object, a list of objects or JSON Lines, as flat rows."""
    text = body.decode().removeprefix("\ufeff")
    if "\n{" in text and (lines := _plain_lines(text)):
        return lines
    rows: list[Any] = []
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except ValueError as error:
            raise InvalidInput(f"The body is not JSON. {error}.") from None
        # The usual message from Kafka.
        if at == len(text) and not rows and type(value) is dict:
            return [_flat(0, value)]
        rows += value if isinstance(value, list) else [value]
        require_at_most(MOST_ROWS, len(rows), "rows of JSON")
    return list(starmap(_flat, enumerate(rows)))


def outcome(reply: validation.Reply) -> Reply:
    refusals = [
        {"reason": word(pb.RefusalReason, refusal.reason), "message": refusal.message, "rows": refusal.rows[:]}
        for refusal in reply.refusals
    ]
    status = HTTPStatus.UNPROCESSABLE_ENTITY if refusals else HTTPStatus.OK
    return Reply.of_json(status, {"stored": reply.stored, "repeated": reply.repeated, "refusals": refusals})


def _plain_lines(text: str) -> list[Row] | None:
    """Read an object on each line in one call, which is twice as fast. Give None for any other text."""
    if (count := len(lines := text.split("\n{", MOST_ROWS))) <= MOST_ROWS:
        with suppress(ValueError):
            rows = json.loads("[" + "\n,{".join(lines) + "]")
            if len(rows) == count and set(map(type, rows)) == {dict}:
                return rows if _PLAIN.issuperset(_value_types(rows)) else list(starmap(_flat, enumerate(rows)))
    return None


def _value_types(rows: Sequence[Row]) -> set[type]:
    return set(map(type, chain.from_iterable(map(dict.values, rows))))


def _flat(number: int, row: Any) -> Row:
    if not isinstance(row, dict):
        raise InvalidInput(f"Row {number} is not a JSON object. Send an object, a list of objects or JSON Lines.")
    if _PLAIN.issuperset(map(type, row.values())):
        return row
    flat: Row = {}
    for name, value in leaves(row):
        if name in flat:
            raise InvalidInput(f"Row {number} has two fields named {name!r}. Rename one.")
        flat[name] = value
    return flat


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


def take_value(number: int, row: Row) -> float:
    value = row.pop("value", math.nan)
    if type(value) is float:
        return value
    if not isinstance(value, int | float):
        raise InvalidInput(f"The value of row {number}, {text_of(value)[:60]!r}, is not a JSON number.")
    return math.inf if abs(value) > sys.float_info.max else float(value)

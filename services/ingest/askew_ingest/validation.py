"""Checks a write. A fault in the request refuses all of it; a fault in a row refuses that row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.samples import Samples
from askew.data.spellings import END, is_whole_text, separated, spelling_of
from askew.data.time import EARLIEST, MINUTE, SECOND, format_duration, format_time
from askew.data.wire import fill
from askew.errors import InvalidInput, LostPlace
from askew.runtime import telemetry
from askew.v1 import ingest_pb2 as pb
from askew.v1.ingest_pb2 import LogEntry, WriteSamplesRequest, WriteSamplesResponse
from askew_ingest.series import SeriesRegistry

MOST_ROWS = 1_000_000
CLOCK_TOLERANCE = 10 * MINUTE
# Samples for a window that was closed ahead of time would never be judged.
_COMPLETION_TOLERANCE = 5 * SECOND
# Epoch seconds, milliseconds and microseconds all read as nanoseconds of early 1970.
_EARLY_1970 = 10**16


@dataclass
class Write:
    """The rows that passed, and the reply so far."""

    samples: Samples
    rows: Ints  # where each stood in the request
    entry: LogEntry
    reply: WriteSamplesResponse

    def __len__(self) -> int:
        return len(self.samples)


Reply = WriteSamplesResponse | pb.WriteEventsResponse


def refuse(reply: Reply, reason: pb.RefusalReason.ValueType, message: str, rows: Array) -> None:
    if len(rows):
        fill(reply.refusals.add(reason=reason, message=message), rows=rows)


class Screen:
    """Refuses each row for the first fault that is found in it."""

    def __init__(self, reply: Reply, row_count: int) -> None:
        self._reply, self.passed = reply, np.ones(row_count, np.bool_)

    def __call__(self, reason: pb.RefusalReason.ValueType, message: str, failing: Array) -> None:
        if failing.any():
            refuse(self._reply, reason, message, np.flatnonzero(failing & self.passed))
            self.passed[failing] = False

    def times(self, times: Ints, now: int) -> None:
        self(
            pb.REFUSAL_REASON_FUTURE_TIME,
            f"The time is over {format_duration(CLOCK_TOLERANCE)} in the future. Check the sender's clock and zone.",
            times > now + CLOCK_TOLERANCE,
        )
        if times.min(initial=_EARLY_1970) < _EARLY_1970:
            self(
                pb.REFUSAL_REASON_INVALID_TIME,
                "The time is missing, before 1900, or not in nanoseconds since 1970.",
                (times < EARLIEST) | (times == 0) | ((times > 0) & (times < _EARLY_1970) & (times % SECOND != 0)),
            )


def check_completion(request: WriteSamplesRequest | pb.WriteEventsRequest, now: int) -> None:
    if request.backfill:
        raise InvalidInput("A backfill closes no windows, so it cannot have `complete_until`. Leave one of them out.")
    until = request.complete_until
    if not (EARLIEST <= until.seconds * SECOND <= now + _COMPLETION_TOLERANCE and 0 <= until.nanos < SECOND):
        raise InvalidInput(f"`complete_until` must lie between 1900 and ingest's present time, {format_time(now)}.")


def validate(request: WriteSamplesRequest, registry: SeriesRegistry, now: int) -> Write:
    samples, spellings = Samples.decode(request.samples), _new_spellings(request)
    _check_request(request, samples, len(spellings), registry, now)
    reply = WriteSamplesResponse(store_id=registry.store_id)
    screen = Screen(reply, len(samples))
    if spellings:
        handles, problems = registry.register(spellings, now)
        fill(reply, handles=handles)
        for problem, positions in problems.items():
            screen(pb.REFUSAL_REASON_INVALID_SERIES, problem, np.isin(samples.series, -1 - positions))
        spelt_out = samples.series < 0
        samples.series[spelt_out] = handles[-1 - samples.series[spelt_out]]
        screen(pb.REFUSAL_REASON_TOO_MANY_SERIES, registry.why_full, samples.series == 0)
    registry.hear(samples.series, now)
    screen(
        pb.REFUSAL_REASON_NOT_FINITE,
        "The value is missing, NaN or infinite. Leave such rows out: a gap is judged as no data.",
        ~np.isfinite(samples.values),
    )
    screen.times(samples.times, now)

    entry = LogEntry(backfill=request.backfill, traceparent=telemetry.traceparent())
    if request.HasField("complete_until"):
        roster = registry.roster
        own = roster.rows_of(samples.series)
        numbers = np.unique(roster.catalog.metric_by_handle[own[own > 0]])
        entry.complete_until.CopyFrom(request.complete_until)
        entry.complete_metrics.extend(
            sorted({*request.complete_metrics, *(roster.catalog.metrics[n] for n in numbers)})
        )
    rows = np.arange(len(samples))
    if reply.refusals:
        samples, rows = samples[screen.passed], rows[screen.passed]
    # The detector's clocks move row by row, so the order within one write must not make a row late.
    order = slice(None) if request.backfill else samples.time_order()
    return Write(samples[order], rows[order], entry, reply)


def despite_deletions(
    store: Callable[[], WriteSamplesResponse], request: WriteSamplesRequest, registry: SeriesRegistry
) -> WriteSamplesResponse:
    """A write that spells all its series out must not fail because one was deleted before its commit."""
    while True:
        revision = registry.roster.revision
        try:
            return store()
        except LostPlace:
            if np.asarray(request.samples.series).max(initial=0) > 0:
                raise
            registry.catch_up()
            if registry.roster.revision == revision:
                raise


def _require_few(count: int) -> None:
    if count > MOST_ROWS:
        raise InvalidInput(f"A write may hold at most {MOST_ROWS:,} rows and series. Split it.")


def _new_spellings(request: WriteSamplesRequest) -> list[bytes]:
    if not (spellings := request.new_spellings):
        _require_few(len(request.new_series))
        return [spelling_of(series.metric, series.labels) for series in request.new_series]
    _require_few(spellings.count(END))
    if request.new_series or not is_whole_text(spellings):
        raise InvalidInput("`new_spellings` must be UTF-8 that ends with the byte 0xFE, and come without `new_series`.")
    return separated(spellings)


def _check_request(
    request: WriteSamplesRequest, samples: Samples, new_count: int, registry: SeriesRegistry, now: int
) -> None:
    _require_few(len(samples))
    lowest, highest = samples.series.min(initial=0), samples.series.max(initial=0)
    if highest > 0 and request.store_id != registry.store_id:
        raise LostPlace(
            "The handles came without this store's `store_id`. Send the series in `new_series` or `new_spellings`."
        )
    if highest > registry.roster.last_handle:
        registry.catch_up()
    if lowest < -new_count or highest > registry.roster.last_handle or not samples.series.all():
        raise InvalidInput(
            "`series` holds a number that is neither a handle nor -1, -2, … for one of `new_series` or `new_spellings`."
        )
    if request.HasField("complete_until"):
        check_completion(request, now)
    elif request.complete_metrics:
        raise InvalidInput("`complete_metrics` needs `complete_until`.")

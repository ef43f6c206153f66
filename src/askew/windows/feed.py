"""The health of a whole metric or stream: stalls, ingest's own downtime, and lateness that goes on."""

from collections.abc import Iterator

import numpy as np

from askew.data.arrays import Flags, Ints, Record, Records
from askew.data.record import with_attributes
from askew.data.state import Table
from askew.data.time import LATEST, MINUTE
from askew.v1.finding_pb2 import CAUSE_LATENESS, CAUSE_STALL
from askew.windows.batch import Batch
from askew.windows.clocks import idle_after, note_arrival
from askew.windows.closed import Notice
from askew.windows.records import BLIND_SPAN, FEED, HIGHEST, LOWEST

_BLIND_SPANS_KEPT = 16
_LATE_PERIOD = MINUTE
_LATE_PERIODS_TO_ALERT = 3
_LATE_SHARE_TO_ALERT = 0.05
_LATE_SHARE_TO_CLEAR = 0.01


class Feed:
    def __init__(self, metric: str, settings: Record, stall_hold: int, source: str = "") -> None:
        """A stall is told of `source`, if `metric` is only what is made of that stream."""
        self._metric, self._source, self._settings, self._stall_hold = metric, source or metric, settings, stall_hold
        lowest = dict.fromkeys(
            ["arrived", "now", "newest", "completed", "stalled_at", "period_start", "expected_since"], LOWEST
        )
        self.tables = {"feed": Table(FEED, 1, oldest=HIGHEST, **lowest), "blind": Table(BLIND_SPAN, _BLIND_SPANS_KEPT)}
        self.state = with_attributes(self.tables["feed"].rows[0])
        self.blind: Records = self.tables["blind"].rows

    @property
    def stalled(self) -> bool:
        return bool(self.state.stalled_at != LOWEST)

    @property
    def held(self) -> bool:
        """Whether wall time is kept from moving the groups' clocks."""
        return self.stalled and bool(self.state.now - self.state.stalled_at < self._stall_hold)

    @property
    def own_now(self) -> int:
        return int(self.state.now - self.state.paused)

    @property
    def _last_heard(self) -> int:
        return int(max(self.state.arrived, self.state.expected_since))

    def hides(self, starts: Ints, ends: Ints) -> Flags:
        """Say which spans of event time a stall, or ingest's downtime, may have emptied."""
        hidden = (starts[:, None] < self.blind["end"]) & (ends[:, None] > self.blind["start"])
        return np.asarray(hidden.any(axis=1) | self.stalled)

    def troubles(self) -> list[Notice]:
        """List what is wrong now, as it was when it began."""
        state, troubles = self.state, []
        if self.stalled:
            troubles.append(Notice(CAUSE_STALL, self._source, True, state.silent_since, state.now))
        if state.late_periods >= _LATE_PERIODS_TO_ALERT:
            troubles.append(Notice(CAUSE_LATENESS, self._metric, True, state.late_since, state.now))
        return troubles

    def set_time(self, batch: Batch) -> None:
        state = self.state
        before = state.now
        if before != LOWEST and (batch.after_downtime or self.held):
            state.paused += batch.now - before
            if batch.after_downtime and self._settings.by_clock and not self.stalled:
                self._add_blind_span(before, batch.now)
        state.now = batch.now

    def note_arrival(self) -> Iterator[Notice]:
        state = self.state
        if self.stalled:
            yield Notice(CAUSE_STALL, self._source, False, state.silent_since, state.now)
            self._resume()
        note_arrival(self._settings, state, self.own_now)
        state.silent_since = state.now

    def count(self, rows: int, late: int) -> None:
        self.state.period_rows += rows
        if late:
            self.state.late += late
            self.state.period_late += late

    def expect(self) -> None:
        state = self.state
        if state.expected_since == LOWEST and state.now != LOWEST:
            state.expected_since, state.silent_since = self.own_now, state.now

    def next_change(self) -> int:
        """Give the wall time before which a tick changes only `now`, if nothing more is heard."""
        state = self.state
        if state.queue_length or self.held:
            return LOWEST
        return int(min(state.period_start + _LATE_PERIOD, self._stalls_after()))

    def check(self) -> Iterator[Notice]:
        state = self.state
        if state.now > self._stalls_after():
            state.stalled_at = state.now
            if self._settings.by_clock and state.newest != LOWEST:
                self._add_blind_span(state.newest, LATEST)
            yield Notice(CAUSE_STALL, self._source, True, state.silent_since, state.now)
        if state.now - _LATE_PERIOD >= state.period_start:
            if state.period_rows:
                yield from self._check_lateness(state.period_late / state.period_rows)
            state.period_start, state.period_rows, state.period_late = state.now, 0, 0

    def _stalls_after(self) -> int:
        if self.state.expected_since == LOWEST or self.stalled:
            return HIGHEST
        return int(self.state.paused + self._last_heard + idle_after(self._settings, self.state))

    def _resume(self) -> None:
        state, span = self.state, self.blind[-1]
        if span["end"] == LATEST:
            span["end"] = span["start"] + state.now - state.silent_since
        state.usual_gap = max(state.usual_gap, idle_after(self._settings, state) * (state.arrived != LOWEST))
        state.stalled_at = LOWEST
        # The stall counts against no group: each has its whole idle time in which to come back.
        state.paused = state.now - self._last_heard

    def _add_blind_span(self, start: int, end: int) -> None:
        self.blind[:] = np.roll(self.blind, -1)
        self.blind[-1] = (start, end)

    def _check_lateness(self, share: float) -> Iterator[Notice]:
        state = self.state
        was_alerting = state.late_periods >= _LATE_PERIODS_TO_ALERT
        if state.late_periods == 0:
            state.late_since = state.period_start
        too_late = share >= (_LATE_SHARE_TO_CLEAR if was_alerting else _LATE_SHARE_TO_ALERT)
        state.late_periods = state.late_periods + 1 if too_late else 0
        if was_alerting != (state.late_periods >= _LATE_PERIODS_TO_ALERT):
            yield Notice(CAUSE_LATENESS, self._metric, too_late, state.late_since, state.now, share)

"""From the readings of a wall clock to instants, across the hours that daylight saving skips and repeats."""

from datetime import UTC
from typing import Literal

import numpy as np
import polars as pl

from askew.data.arrays import Array, Ints, runs
from askew.data.text import Cell
from askew.data.time import DAY, HOUR, to_datetime, zone_named
from askew.errors import InvalidInput

# Consecutive rows that show one time. `place` counts only the rows that have one; `first` and `second` are the
# instants that it may mean, which differ in the repeated hour.
_STRETCH = np.dtype([(name, np.int64) for name in ("row", "place", "count", "shown", "first", "second")])


class Clock:
    """Places one column of local times, whole or in pieces, which must first come in order."""

    def __init__(self, timezone: str, repeated_hour: str | None = None) -> None:
        """`repeated_hour` is the pass that a time in that hour belongs to, where the order of rows does not say."""
        if repeated_hour not in (None, "first", "second"):
            raise InvalidInput(f"--repeated-hour is first or second, not {repeated_hour!r}.")
        self._repeated_hour = repeated_hour
        self._timezone, self.is_utc = timezone, zone_named(timezone) is UTC
        self._has_hours = False
        # For each piece's first row, how many times came before it.
        self._places: dict[int, int] = {}
        self._count = 0
        # The stretches of a repeated hour that has not ended yet, after the one before it.
        self._open: Array = np.empty(0, _STRETCH)
        # The places where the second pass through a repeated hour starts and ends, in turn.
        self._edges: list[int] = []
        self._unsettled: tuple[int, int] | None = None

    def read(self, shown: pl.Series, first_row: int = 0, last: bool = True) -> pl.Series | None:
        """Return the instants in ns, or None if they depend on rows to come. `last` says that there are none."""
        rows, readings = shown.is_not_null().arg_true().to_numpy(), shown.drop_nulls().to_numpy()
        if not len(rows):
            return shown
        starts = np.flatnonzero(np.append(True, readings[1:] != readings[:-1]))
        own, is_new = np.empty(len(starts), _STRETCH), first_row not in self._places
        place = self._places.setdefault(first_row, self._count)
        own["row"], own["place"], own["shown"] = (
            rows[starts].astype(np.int64) + first_row,
            starts + place,
            readings[starts],
        )
        own["count"] = np.diff(starts, append=len(rows))
        first = self._instants(own["shown"], "earliest")
        skipped = own[first.is_null().to_numpy()]
        if len(skipped):
            # A date means the start of its day, also where the clocks change at midnight.
            first = first.fill_null(self._instants(own["shown"] + HOUR, "earliest"))
        own["first"] = first.fill_null(0).to_numpy()
        own["second"] = self._instants(own["shown"], "latest").fill_null(first).fill_null(0).to_numpy()
        self._has_hours |= bool((own["shown"] % DAY).any())
        self._count += len(rows) * is_new
        self._follow(own if is_new else own[:0], last)

        if len(skipped) and (self._has_hours or first.has_nulls()):
            problem = f"never happened in {self._timezone}, as the clocks went forward."
            fix = "Write the times with their offsets, or pass --timezone UTC to take them as they stand."
            raise _refuse(shown.name, skipped["row"][0], skipped["shown"][0], f"{problem} {fix}")
        if self._unsettled and self._has_hours:
            problem = f"happened twice in {self._timezone}, as the clocks went back, and the rows around it do not say"
            raise _refuse(
                shown.name, *self._unsettled, f"{problem} which is meant. Pass --repeated-hour first or second."
            )
        repeated = own["row"][own["first"] != own["second"]]
        if not last and (len(skipped) or len(repeated)):
            open_rows = self._open["row"][self._open["first"] != self._open["second"]]
            if not self._has_hours or (len(open_rows) and open_rows[0] <= repeated[-1]):
                return None
        times = own["first"].repeat(own["count"])
        if len(repeated) and self._has_hours:
            is_second = np.searchsorted(self._edges, np.arange(place, place + len(rows)), side="right") % 2 == 1
            times = np.where(is_second, own["second"].repeat(own["count"]), times)
        return shown.clone().scatter(rows, times) if shown.has_nulls() else pl.Series(shown.name, times)

    def _instants(self, readings: Ints, ambiguous: Literal["earliest", "latest"]) -> pl.Series:
        clock = pl.Series(np.ascontiguousarray(readings)).cast(pl.Datetime("ns"))
        try:
            return clock.dt.replace_time_zone(self._timezone, ambiguous=ambiguous, non_existent="null").to_physical()
        except pl.exceptions.ComputeError:  # The system's list of zones may be newer than that of polars.
            raise InvalidInput(
                f"The time zone {self._timezone!r} is too new for polars. Name another that has the same clock."
            ) from None

    def _follow(self, new: Array, last: bool) -> None:
        """Settle each run of rows in the repeated hour that has ended."""
        if len(new) and len(self._open) and new["shown"][0] == self._open["shown"][-1]:
            self._open["count"][-1] += new["count"][0]
            new = new[1:]
        known = np.concatenate([self._open, new])
        self._open = known[:0] if last else known[-1:].copy()
        is_repeated = known["first"] != known["second"]
        for start, end in runs(is_repeated):
            before = known[max(start - 1, 0) : start]
            if end == len(known) and not last:
                self._open = known[start - len(before) :].copy()
            elif edges := _second_pass(before, known[start:end], known[end : end + 1]):
                self._edges += edges
            elif self._repeated_hour == "second":
                self._edges += [int(known["place"][start]), int(known["place"][end - 1] + known["count"][end - 1])]
            elif self._repeated_hour is None:
                self._unsettled = self._unsettled or (known["row"][start], known["shown"][start])


def _refuse(column: str, row: int, shown: int, problem: str) -> InvalidInput:
    return Cell(column, int(row), f"{to_datetime(shown):%Y-%m-%d %H:%M:%S}").refuse(problem)


def _second_pass(before: Array, run: Array, after: Array) -> tuple[int, int] | None:
    """Give the places of a run's second pass through the hour, if it is in order either oldest or newest first."""
    start, end = int(run["place"][0]), int(run["place"][-1] + run["count"][-1])
    forward = _turn(before, run, after, 1, "first", "second")
    backward = _turn(before, run, after, -1, "second", "first")
    if backward is None:
        return None if forward is None else (forward, end)
    return (start, backward) if forward is None else None


def _turn(before: Array, run: Array, after: Array, sign: int, one: str, other: str) -> int | None:
    """Find the place at which the clock steps back. With `sign` -1, newest first becomes oldest first."""
    previous, ones, others = sign * before["first"], sign * run[one], sign * run[other]
    if (back := np.diff(ones) < 0).any():
        turn = int(np.argmax(back)) + 1
        place, times = run["place"][turn], [ones[:turn], others[turn:]]
    elif len(run) == 1 and list(previous) == [ones[0] - HOUR] and run["count"][0] == 2 * before["count"][0]:
        # Hourly rows do not step back: the hour has twice as many rows as the one before it.
        place, times = run["place"][0] + before["count"][0], [ones, others]
    else:
        return None
    return int(place) if (np.diff(np.concatenate([previous, *times, sign * after["first"]])) >= 0).all() else None

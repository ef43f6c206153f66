"""From the readings of a wall clock to instants, across the hours that daylight saving skips and repeats."""

from typing import Literal

import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.text import refuse
from askew.data.time import DAY, HOUR
from askew.errors import InvalidInput

_FIX = "Write the times with their offsets, or pass --timezone UTC to take them as they stand."


def from_clock(readings: pl.Series, timezone: str, source: pl.Series) -> pl.Series:
    """Return the instants at which clocks in `timezone` showed `readings`, both in ns. `source` is for messages."""
    if timezone in ("", "UTC"):
        return readings
    early = _instants(readings, timezone, "earliest")
    if (readings % DAY == 0).all():
        # A date means the start of its day, also where the clocks change at midnight.
        return early.fill_null(_instants(readings + HOUR, timezone, "earliest"))
    if early.null_count() > readings.null_count():
        skipped = early.is_null() & readings.is_not_null()
        raise refuse(source, skipped, f"never happened in {timezone}, as the clocks went forward. {_FIX}")
    late = _instants(readings, timezone, "latest")
    if not (early != late).any():
        return early
    rows = readings.is_not_null().arg_true().to_numpy()
    first, second = early.drop_nulls().to_numpy(), late.drop_nulls().to_numpy()
    times = first.copy()
    for start, end in np.flatnonzero(np.diff(first != second, prepend=False, append=False)).reshape(-1, 2):
        settled = _settle(first, second, start, end)
        if settled is None:
            raise refuse(
                source,
                pl.int_range(len(source), eager=True) == int(rows[start]),
                f"happened twice in {timezone}, as the clocks went back, and the rows around it do not say "
                f"which is meant. {_FIX}",
            )
        times[start:end] = settled
    return early.scatter(rows, times)


def _instants(readings: pl.Series, timezone: str, ambiguous: Literal["earliest", "latest"]) -> pl.Series:
    clock = readings.cast(pl.Datetime("ns"))
    try:
        return clock.dt.replace_time_zone(timezone, ambiguous=ambiguous, non_existent="null").to_physical()
    except pl.exceptions.ComputeError:  # The system knows aliases, such as localtime, that polars does not.
        raise InvalidInput(f"Cannot use the time zone {timezone!r}. Use an IANA name, such as Europe/Berlin.") from None


def _settle(first: Ints, second: Ints, start: int, end: int) -> Ints | None:
    """Place a run of rows in the repeated hour, if they are in order either oldest or newest first."""
    before, after = first[:start], first[end:]
    forward = _in_order(before, first[start:end], second[start:end], after)
    # Negated, newest first is oldest first.
    reach = end - start
    backward = _in_order(-before[-reach:], -second[start:end], -first[start:end], -after[:reach])
    if backward is None:
        return forward
    return -backward if forward is None else None


def _in_order(before: Ints, first: Ints, second: Ints, after: Ints) -> Ints | None:
    """Switch from the first to the second pass where the clock steps back."""
    steps = np.diff(first)
    if (steps < 0).any():
        turn = int(np.argmax(steps < 0)) + 1
    else:
        # Hourly rows do not step back: the hour has twice as many rows as the one before it.
        turn = int(np.sum(before[-len(first) :] == first[0] - HOUR))
        if steps.any() or 2 * turn != len(first):
            return None
    times = np.concatenate([first[:turn], second[turn:]])
    return times if (np.diff(np.concatenate([before[-1:], times, after[:1]])) >= 0).all() else None

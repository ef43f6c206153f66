"""A time of day on some days, as maintenance and digests have."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import count

from askew.data.time import parse_time, to_datetime, zone_named
from askew.specs.problems import inside, require
from askew.v1.routing_pb2 import Digest, Maintenance

Scheduled = Maintenance | Digest

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAYS = {*_WEEKDAYS, *map(str, range(1, 32)), "last"}


def complete_schedule(schedule: Scheduled) -> None:
    schedule.days[:] = [day.lower() for day in schedule.days]
    for day in schedule.days:
        require(day in _DAYS, "days", f"{day!r} is not a day. Write mon to sun, 1 to 31, or last.")
    require(re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", schedule.at), "at", "needs a time of day, such as 09:00.")
    with inside("timezone"):
        zone_named(schedule.timezone)


def latest_start(schedule: Scheduled, now: int) -> int:
    """Find the last time that it came round, which may be now."""
    return next(start for start in _starts_back_from(schedule, now) if start <= now)


def _starts_back_from(schedule: Scheduled, now: int) -> Iterator[int]:
    zone, (hour, minute) = zone_named(schedule.timezone), map(int, schedule.at.split(":"))
    today = to_datetime(now, zone).date()
    for day in (today - timedelta(back) for back in count()):
        if not schedule.days or _names_of(day).intersection(schedule.days):
            yield parse_time(datetime.combine(day, time(hour, minute), zone))


def _names_of(day: date) -> set[str]:
    return {_WEEKDAYS[day.weekday()], str(day.day), "last" if (day + timedelta(1)).day == 1 else ""}

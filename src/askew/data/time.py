"""Times and durations. Both are integer nanoseconds; times count from 1970-01-01 UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, available_timezones

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from askew.errors import InvalidInput, closest

MILLISECOND = 1_000_000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * SECOND  # The mean Gregorian month. A window of this length follows the calendar.
YEAR = 365 * DAY
NEVER = 100 * YEAR

# The times that Askew accepts, 1900 to 2150, leave room in 64 bits to add any duration.
EARLIEST = -2_208_988_800 * SECOND
LATEST = 5_680_281_600 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"y": YEAR, "mo": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": MILLISECOND}
_LONGEST_TEXT = 100
# Files that lie among the system's zones. They differ between machines, and polars knows none of them.
_NO_ZONE = re.compile("localtime|Factory|posix|right/")
_PART = re.compile(r"(\d+(?:\.\d+)?) ?(mo|ms|[ywdhms]) ?")


def parse_duration(text: str) -> int:
    """Read a duration such as `10s`, `1h30m` or `never`.

    >>> parse_duration("1h30m") == 90 * MINUTE
    True
    """
    if text == "never":
        return NEVER
    if len(text) > _LONGEST_TEXT or not re.fullmatch(f"(?:{_PART.pattern})+", text):
        raise InvalidInput(
            f"{text[:_LONGEST_TEXT]!r} is not a duration. "
            "Write a number and a unit, such as 10s, 5m, 1h, 91d, 1w or 1y."
        )
    duration = int(sum(Decimal(number) * _UNITS[unit] for number, unit in _PART.findall(text)))
    if duration > NEVER:
        raise InvalidInput(f"{text!r} is too long. The longest duration is 100y.")
    return duration


def format_duration(duration: int) -> str:
    """Write a duration for people, in at most two units.

    >>> [format_duration(d) for d in (90 * MINUTE, 28 * DAY, 3 * DAY + 61 * MINUTE, MONTH, 0)]
    ['1h30m', '28d', '3d1h', '1mo', '0s']
    """
    for unit in ("y", "mo"):
        if duration and duration % _UNITS[unit] == 0:
            return f"{duration // _UNITS[unit]}{unit}"
    for large, small in (("d", "h"), ("h", "m"), ("m", "s"), ("s", "ms")):
        count, rest = divmod(duration, _UNITS[large])
        if count:
            return f"{count}{large}" + (f"{rest // _UNITS[small]}{small}" if rest >= _UNITS[small] else "")
    return f"{duration // MILLISECOND}ms" if duration else "0s"


def nanoseconds(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1) * 1000


def zone_named(name: str) -> tzinfo:
    """Return the IANA time zone of that name; an empty name is UTC."""
    if name in ("", "UTC"):
        return UTC
    if not _NO_ZONE.match(name):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    close = closest(name, (one for one in available_timezones() if not _NO_ZONE.match(one)))
    hint = f"Did you mean {close!r}?" if close else "Use an IANA name, such as Europe/Berlin."
    raise InvalidInput(f"There is no time zone {name!r}. {hint}")


def parse_time(when: str | date, timezone: str = "UTC") -> int:
    """Read an ISO 8601 time, a date, a datetime or `today`. One with no offset is in `timezone`.

    >>> format_time(parse_time("2026-03-02 09:00", "Europe/Berlin"))
    '2026-03-02T08:00:00Z'
    """
    zone = zone_named(timezone)
    if isinstance(when, str):
        try:
            when = datetime.now(zone).date() if when == "today" else datetime.fromisoformat(when)
        except ValueError:
            raise InvalidInput(f"{when!r} is not a time. Write it like 2026-03-02T09:00:00Z or 2026-03-02.") from None
    if not isinstance(when, date):
        raise InvalidInput(f"{when!r} is not a time. Pass a datetime, a date or ISO 8601 text.")
    if not isinstance(when, datetime):
        when = datetime(when.year, when.month, when.day, tzinfo=zone)
    time = nanoseconds((when if when.tzinfo else when.replace(tzinfo=zone)) - _EPOCH)
    if not EARLIEST <= time < LATEST:
        raise InvalidInput(f"{when.isoformat()} is outside the years 1900 to 2149.")
    return time


def to_datetime(time: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + timedelta(microseconds=int(time) // 1000)).astimezone(zone)


def format_time(time: int, zone: tzinfo = UTC) -> str:
    return iso_text(to_datetime(time, zone))


def iso_text(when: datetime, timespec: str = "auto") -> str:
    return when.isoformat(timespec=timespec).replace("+00:00", "Z")


def stamp(time: int) -> Timestamp:
    seconds, nanos = divmod(int(time), SECOND)
    return Timestamp(seconds=seconds, nanos=nanos)


def time_or(message: Message, field: str, default: int) -> int:
    """Read a request's optional Timestamp, kept within the times that Askew accepts."""
    if not message.HasField(field):
        return default
    given: Timestamp = getattr(message, field)
    return min(max(given.seconds * SECOND + given.nanos, EARLIEST), LATEST)

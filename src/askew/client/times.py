"""The times that callers pass, as fields of a request."""

from contextlib import suppress
from datetime import date, datetime
from typing import Any

from askew.client.connection import Connection
from askew.data.time import parse_time, stamp

When = str | date


def stamps(timezone: str = "UTC", /, **times: When | None) -> dict[str, Any]:
    return {name: stamp(parse_time(when, timezone)) for name, when in times.items() if when is not None}


def stamps_for(link: Connection, monitor: str, /, **times: When | None) -> dict[str, Any]:
    """Read a time with no offset in the monitor's zone. The detector is asked for that only if it is needed."""
    needs_zone = monitor and not all(when is None or _has_offset(when) for when in times.values())
    return stamps(link.zone_of(monitor) if needs_zone else "UTC", **times)


def _has_offset(when: When) -> bool:
    if isinstance(when, str):
        with suppress(ValueError):
            when = datetime.fromisoformat(when)
    return isinstance(when, datetime) and when.tzinfo is not None

"""Numbers, times and enums as the templates show them."""

import math
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from markupsafe import Markup

from askew.charts.style import one_line
from askew.data.enums import words
from askew.data.time import DAY, HOUR, MINUTE, SECOND, format_duration, format_time, parse_time, to_datetime
from askew.data.words import counted
from askew.specs.selectors import describe

When = Timestamp | datetime | int

_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"))


def nanos(when: When | Duration) -> int:
    if isinstance(when, Timestamp | Duration):
        return when.ToNanoseconds()
    return parse_time(when) if isinstance(when, datetime) else int(when)


def number(value: float | None, digits: int = 4) -> str:
    """Keep every digit before the point, and otherwise this many.

    >>> [number(value) for value in (1234567.89, 12.3456, 0.00012, math.nan)]
    ['1,234,568', '12.35', '0.00012', '—']
    """
    if value is None or math.isnan(value):
        return "—"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value + 0.0:,.{digits}g}"


def beside(value: float, low: float, high: float) -> str:
    """Give every number beside one band the same decimals, and enough to tell it from the bounds.

    >>> beside(1000000.25, 1000000.0, 1000000.5), beside(51.2345, 20, 30), beside(33, 20, 30)
    ('1,000,000.25', '51.2', '33.0')
    """
    if not (1e-7 < high - low < 1e15 and abs(value) < 1e15):
        return number(value, 6)
    decimals = max(0, 1 - math.floor(math.log10((high - low) / 5)))
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def span(duration: int | Duration) -> str:
    length = max(nanos(duration), 0)
    return format_duration(length // SECOND * SECOND if length > 10 * SECOND else length)


def moment(when: When) -> Markup:
    """The browser puts it into the reader's own zone."""
    at = nanos(when)
    return Markup('<time datetime="{}">{} UTC</time>').format(format_time(at), f"{to_datetime(at):%b %d, %H:%M:%S}")


def ago(when: When) -> Markup:
    past = time.time_ns() - nanos(when)
    # A silence of two hours ends in 2h, and not in 120m.
    reach = past if past >= 0 else -1.01 * past
    unit, name = next(pair for pair in _UNITS if reach >= 2 * pair[0] or pair[0] == SECOND)
    text = f"{past // unit}{name} ago" if past >= 0 else f"in {(unit // 2 - past) // unit}{name}"
    return Markup('<time class="ago" datetime="{}">{}</time>').format(
        format_time(nanos(when)), "just now" if abs(past) < 5 * SECOND else text
    )


def gist(summary: str) -> str:
    """Leave out a finding's reason, for a list."""
    return summary.rpartition(" Why: ")[0] or summary


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def said(message: Message, field: str) -> str:
    """Give the word for an enum field's value."""
    return words(message.DESCRIPTOR.fields_by_name[field].enum_type).get(getattr(message, field), "").replace("_", " ")


def written(value: Any) -> str:
    """Give a part of a spec much as askew.yml has it.

    >>> written({"by": ["host"], "above": 90.0, "sparse": True})
    '{by: [host], above: 90, sparse: true}'
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return (
        str(value).lower() if isinstance(value, bool) else f"{value:.12g}" if isinstance(value, float) else str(value)
    )


FILTERS = {
    "ago": ago,
    "beside": beside,
    "counted": counted,
    "describe": describe,
    "gist": gist,
    "grouped": "{:,}".format,
    "moment": moment,
    "nanos": nanos,
    "number": number,
    "one_line": one_line,
    "said": said,
    "sentence": sentence,
    "span": span,
    "written": written,
}

"""Single rows, checked as they come and gathered into columns. A bad row is turned away, and spoils no batch."""

import time
import uuid
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from askew.client.request_ids import new_request_id
from askew.client.results import WriteResult
from askew.data.fields import LONGEST_NAME, check_field_name
from askew.data.nested import flattened, text_of
from askew.data.samples import RESERVED_LABELS
from askew.data.time import EARLIEST, LATEST, SECOND, parse_time
from askew.errors import InvalidInput

if TYPE_CHECKING:
    import polars as pl

    from askew.client.client import Client

Moment = str | date | float | None
Scalar = str | int | float | bool | None

# Rough sizes in memory, in bytes.
_SAMPLE, _ROW, _CELL = 24, 250, 80
_LARGEST_INTEGER = (1 << 63) - 1


@dataclass(frozen=True)
class Write:
    """Rows that are sent together. Sending them again stores nothing twice."""

    rows: int
    send: Callable[["Client"], WriteResult]


class Stamps:
    """Gives times in nanoseconds. Those that it reads from the clock differ, as a sample is known by its time."""

    def __init__(self) -> None:
        self._last = 0

    def __call__(self, given: Moment) -> int:
        if given is None:
            now = time.time_ns()
            # A clock that was put back by more than a moment is followed.
            self._last = self._last + 1 if 0 <= self._last - now < SECOND else now
            return self._last
        if isinstance(given, bool) or not isinstance(given, int | float):
            return parse_time(given)  # type: ignore[arg-type]
        if not EARLIEST <= given * SECOND < LATEST:
            raise InvalidInput(f"{given!r} is not a time. A number stands for seconds since 1970, as from time.time().")
        return round(given * 1_000_000) * 1000


class Batch:
    def __init__(self) -> None:
        self.rows = self.size = 0
        self._series: dict[tuple[Any, ...], int] = {}
        self._numbers, self._times, self._values = array("q"), array("q"), array("d")
        self._events: defaultdict[str, tuple[array[int], list[dict[str, Scalar]]]] = defaultdict(
            lambda: (array("q"), [])
        )
        self._field_names: set[str] = set()

    def add_sample(self, metric: str, value: float, labels: Mapping[str, Scalar] | None, time: int) -> None:
        try:
            number = self._series.get((metric, *labels.items()) if labels else (metric,))
        except (AttributeError, TypeError):
            number = None
        if number is None:
            number = self._number(metric, labels)
        try:
            self._values.append(value)
        except (TypeError, OverflowError):
            raise InvalidInput(f"A sample's value must be a number, and not {ascii(value)[:60]}.") from None
        self._numbers.append(number)
        self._times.append(time)
        self.rows += 1
        self.size += _SAMPLE

    def add_event(self, stream: str, fields: Mapping[str, Any], time: int) -> None:
        if type(stream) is not str or stream not in self._events:
            _check_name("A stream", stream)
        row, size = _flat(fields, "fields")
        if not self._field_names.issuperset(row):
            for name in row:
                _check_name("A field", name)
                check_field_name(name)
            self._field_names.update(row)
        times, rows = self._events[stream]
        times.append(time)
        rows.append(row)
        self.rows += 1
        self.size += size

    def writes(self, backfill: bool) -> list[Write]:
        writes = [Write(len(self._times), partial(self._send_samples, backfill))] if self._times else []
        for stream, (times, _) in self._events.items():
            writes.append(Write(len(times), partial(self._send_events, stream, new_request_id(), backfill)))
        return writes

    def _number(self, metric: str, labels: Mapping[str, Scalar] | None) -> int:
        """Keys hold only text, since 1, 1.0 and True are equal keys and not all the same label."""
        _check_name("A metric", metric)
        flat, size = _flat({} if labels is None else labels, "labels")
        key = (metric, *((name, text_of(value)) for name, value in flat.items()))
        if key not in self._series:
            for name in flat:
                _check_name("A label", name)
                if name in RESERVED_LABELS:
                    raise InvalidInput(f"A label cannot be called {name!r}. Rename it.")
            self._series[key] = len(self._series)
            self.size += size
        return self._series[key]

    def _send_samples(self, backfill: bool, client: "Client") -> WriteResult:
        import polars as pl

        from askew.data.tables import time_column

        series = [dict(labels, metric=metric) for metric, *labels in self._series]
        names = sorted({name for one in series for name in one})
        table = pl.DataFrame({name: [one.get(name, "") for one in series] for name in names})[np.asarray(self._numbers)]
        frame = table.hstack([time_column(np.asarray(self._times)), pl.Series("value", np.asarray(self._values))])
        return client._writer.write(frame, backfill=backfill, complete_until=None, timezone="UTC")

    def _send_events(self, stream: str, request_id: str, backfill: bool, client: "Client") -> WriteResult:
        import polars as pl

        from askew.client.events import write_events
        from askew.data.tables import time_column

        times, rows = self._events[stream]
        names = dict.fromkeys(name for row in rows for name in row)
        fields = [_column(name, [row.get(name) for row in rows]) for name in names]
        frame = pl.DataFrame([time_column(np.asarray(times)), *fields])
        return write_events(client.connection, stream, frame, backfill, None, "UTC", None, request_id)


def _column(name: str, cells: list[Scalar]) -> "pl.Series":
    """A value must come out the same, whichever others share its batch."""
    import polars as pl

    if len({*map(type, cells)} - {type(None)}) > 1:
        cells = list(map(text_of, cells))
    return pl.Series(name, cells)


def _check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name.encode(errors="ignore").decode()) == len(name) <= LONGEST_NAME):
        raise InvalidInput(f"{what}'s name must be text of 1 to {LONGEST_NAME} characters, and not {ascii(name)[:60]}.")


def _flat(given: Mapping[str, Any], what: str) -> tuple[dict[str, Scalar], int]:
    """Return a copy that holds only plain values, and its size."""
    try:
        row, size = {**given}, _ROW + _CELL * len(given)
        for value in row.values():
            if (kind := type(value)) is str:
                size += len(value) if value.isascii() else len(value.encode())
            elif not (
                kind is float or kind is bool or value is None or (kind is int and abs(value) <= _LARGEST_INTEGER)
            ):
                return _flat({name: _plain(name, leaf) for name, leaf in flattened(row).items()}, what)
    except UnicodeError:
        raise InvalidInput(f"The {what} hold text that cannot be written as UTF-8.") from None
    except (TypeError, RecursionError, ValueError) as error:
        if isinstance(error, InvalidInput):
            raise
        raise InvalidInput(f"The {what} must be a dict of names and text, numbers, times, lists or dicts.") from None
    return row, size


def _plain(name: str, value: Any) -> Scalar:
    if isinstance(value, np.number | np.bool_):
        # Through text, so that a 32-bit 0.1 does not become 0.10000000149.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_INTEGER else str(int(value))
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        # An enum's own `str` would give its name.
        return "".join(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    raise InvalidInput(f"{name!r} holds a {type(value).__name__}, which is not text, a number or a time. Convert it.")

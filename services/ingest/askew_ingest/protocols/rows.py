"""Rows of nested values, as JSON and OTLP bring them, into flat fields and columns of events."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from askew.data.wire import fill
from askew.v1.events_pb2 import Events
from askew_ingest.event_validation import LARGEST_WRITE
from askew_ingest.protocols.exchange import require_at_most
from askew_ingest.series import LONGEST_NAME

Row = dict[str, Any]

# Each row is a Python object, so a request holds fewer than one of columns may.
MOST_ROWS = 100_000
MOST_VALUES = LARGEST_WRITE // 8
# Up to here a double holds every integer.
_EXACT = 1 << 53


def leaves(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Give the values that are there, however deep.

    >>> list(leaves({"timers": {"dns": 3, "tls": None}, "tags": ["a"]}))
    [('timers_dns', 3), ('tags', '["a"]')]
    """
    for key, value in row.items():
        # Still too long to be stored, but no leaf gets its own copy of a huge prefix.
        name = (prefix + key)[: LONGEST_NAME + 1]
        if isinstance(value, dict):
            yield from leaves(value, f"{name}_")
        elif value is not None:
            yield name, text_of(value) if isinstance(value, list) else value


def text_of(value: Any) -> str:
    """Write a value as labels and events hold it.

    >>> [text_of(value) for value in (7.0, 7.5, True, ["é", 1], None, math.nan)]
    ['7', '7.5', 'true', '["é",1]', '', '']
    """
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() and abs(value) < 1 << 63 else value)
    return "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode_events(times: ArrayLike, rows: Sequence[Row], into: Events) -> None:
    """The rows must be flat."""
    names = dict.fromkeys(chain.from_iterable(rows))
    require_at_most(MOST_VALUES, len(rows) * len(names), "values, counting every field for every row")
    fill(into, times_unix_nano=times)
    for name in names:
        field, values = into.fields.add(name=name), [row.get(name) for row in rows]
        kinds = set(map(type, values))
        if kinds <= {float, type(None)} or all(map(_fits_double, values)):
            fill(field, numbers=np.array(values, np.float64))
        else:
            codes: dict[str, int] = {}
            texts: Iterable[Any] = values if kinds == {str} else map(text_of, values)
            fill(field, codes=[codes.setdefault(text, len(codes)) for text in texts])
            field.texts.extend(codes)


def _fits_double(value: Any) -> bool:
    return value is None or type(value) is float or (type(value) is int and abs(value) <= _EXACT)

"""Flat rows, as JSON and OTLP bring them, into columns of events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import count
from operator import ior
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from askew.data.arrays import Ints
from askew.data.nested import text_of
from askew.data.wire import fill
from askew.v1.events_pb2 import Events
from askew_ingest.event_validation import LARGEST_WRITE
from askew_ingest.protocols.exchange import require_at_most

Row = dict[str, Any]
Item = TypeVar("Item")

# Each row is a Python object, so a request holds fewer than one of columns may.
MOST_ROWS = 100_000
MOST_VALUES = LARGEST_WRITE // 8
# Up to here a double holds every integer.
_EXACT = 1 << 53


def encode_events(times: ArrayLike, rows: Sequence[Row], into: Events) -> None:
    """The rows must be flat."""
    names: Row = reduce(ior, rows, {})
    require_at_most(MOST_VALUES, len(rows) * len(names), "values, counting every field for every row")
    fill(into, times_unix_nano=times)
    for name in names:
        field, values = into.fields.add(name=name), [row.get(name) for row in rows]
        kinds = set(map(type, values))
        if kinds <= {float, type(None)} or all(map(_fits_double, values)):
            fill(field, numbers=np.array(values, np.float64))
        else:
            texts: Iterable[Any] = values if kinds == {str} else map(text_of, values)
            distinct, codes = numbered(texts)
            fill(field, codes=codes).texts.extend(distinct)


def numbered(items: Iterable[Item]) -> tuple[list[Item], Ints]:
    """Give the distinct items as they first come, and each item's position among them."""
    positions = defaultdict[Item, int](count().__next__)
    codes = np.fromiter(map(positions.__getitem__, items), np.int64)
    return list(positions), codes


def _fits_double(value: Any) -> bool:
    return value is None or type(value) is float or (type(value) is int and abs(value) <= _EXACT)

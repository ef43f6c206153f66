"""JSON as flat rows.

msgspec reads what is sound, at three times the speed. The standard library has the last word on all that it refuses,
such as NaN, and says where a fault lies.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from typing import Any, get_args

from msgspec.json import Decoder

from askew.data.nested import flattened
from askew.errors import InvalidInput
from askew_ingest.protocols.exchange import require_at_most
from askew_ingest.protocols.rows import MOST_ROWS, Row

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_Plain = str | int | float | bool
_PLAIN = frozenset(get_args(_Plain))
_FlatRow = dict[str, _Plain]
# For each kind of row, how to read JSON Lines and how to read a list.
_FLAT = Decoder(_FlatRow).decode_lines, Decoder(list[_FlatRow]).decode
_NESTED = Decoder(Row).decode_lines, Decoder(list[Row]).decode
# msgspec cannot stop at the limit of rows, and two bytes can become an object of 64.
_MOST_OBJECTS = 10 * MOST_ROWS


@contextmanager
def readable_json() -> Iterator[None]:
    """Some faults of a text show only once its values are used."""
    try:
        yield
    except UnicodeError:
        raise InvalidInput("The body holds text that is not UTF-8.") from None
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None


def read_rows(body: bytes) -> list[Row]:
    """Read an object, a list of objects or JSON Lines."""
    if body.count(b"{") <= _MOST_OBJECTS:
        text = body.removeprefix(BOM_UTF8)
        for readers in (_FLAT, _NESTED):
            try:
                rows: list[Row] = readers[text.lstrip().startswith(b"[")](text)
            except (ValueError, RecursionError):
                continue
            _require_few(rows)
            return rows if readers is _FLAT else list(starmap(_flat, enumerate(rows)))
    return list(starmap(_flat, enumerate(_read_leniently(body))))


def _read_leniently(body: bytes) -> list[Any]:
    text, at = body.decode().removeprefix("\ufeff"), 0
    rows: list[Any] = []
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except ValueError as error:
            raise InvalidInput(f"The body is not JSON. {error}.") from None
        rows += value if isinstance(value, list) else [value]
        _require_few(rows)
    return rows


def _require_few(rows: list[Any]) -> None:
    require_at_most(MOST_ROWS, len(rows), "rows of JSON")


def _flat(number: int, row: Any) -> Row:
    if not isinstance(row, dict):
        raise InvalidInput(f"Row {number} is not a JSON object. Send an object, a list of objects or JSON Lines.")
    return row if _PLAIN.issuperset(map(type, row.values())) else flattened(row, f"Row {number}")

"""Nested values, as JSON, OTLP and single rows bring them, into flat fields and text."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from askew.data.fields import LONGEST_NAME
from askew.errors import InvalidInput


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


def flattened(row: Mapping[str, Any], called: str = "A row") -> dict[str, Any]:
    """Give the leaves by name, and refuse two that would share one."""
    flat: dict[str, Any] = {}
    for name, value in leaves(row):
        if name in flat:
            raise InvalidInput(f"{called} has two fields named {name!r}. Rename one.")
        flat[name] = value
    return flat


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

"""Checks a client's arguments against their annotations, since protobuf's own complaints do not name them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from functools import wraps
from numbers import Integral, Real
from os import PathLike, fsencode
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from askew.errors import InvalidInput

Class = TypeVar("Class", bound=type)

_WORDS: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    date: "a date or datetime",
    timedelta: "a timedelta",
    PathLike: "a path",
    Callable: "a function",
    NoneType: "None",
}


def checked(client: Class) -> Class:
    """Have each public method raise InvalidInput for an argument of the wrong type."""
    for name, method in inspect.getmembers(client, inspect.isfunction):
        if not name.startswith("_") or name == "__init__":
            setattr(client, name, _checking(method))
    return client


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(method).parameters
    kinds = {name: one.annotation for name, one in parameters.items() if one.annotation is not one.empty}
    positional = [name for name, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]

    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        for name, value in (*zip(positional, arguments, strict=False), *options.items()):
            if name in kinds and not _fits(value, kinds[name]):
                shown = ascii(value) if isinstance(value, str | int | float | dict | None) else type(value).__name__
                raise InvalidInput(f"`{name}` must be {_words(kinds[name])}, and not {shown[:60]}.")
        return method(*arguments, **options)

    return call


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if any(get_origin(part) is PathLike for part in parts) and isinstance(value, str | PathLike):
        return _is_path(value)
    if origin in (UnionType, Union):
        return any(_fits(value, part) for part in parts)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(
            _fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items()
        )
    if origin is Sequence:
        is_list = hasattr(value, "__len__") and getattr(value, "ndim", 1) == 1
        return is_list and not isinstance(value, str | bytes | Mapping) and all(_fits(one, parts[0]) for one in value)
    if kind is str:
        # Half of a surrogate pair cannot be sent.
        return isinstance(value, str) and (value.isascii() or value.encode(errors="ignore").decode() == value)
    if kind in (int, float):
        is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        return is_number and not (isinstance(value, Integral) and abs(int(value)) >= 1 << 63)
    if kind is bool:
        return type(value).__name__ == "bool"  # numpy's too
    return origin not in _WORDS or isinstance(value, origin)


def _is_path(value: str | PathLike[str]) -> bool:
    try:
        return b"\0" not in fsencode(value)
    except UnicodeError:
        return False


def _words(kind: Any) -> str:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (UnionType, Union):
        return " or ".join(_words(part) for part in parts if part is not NoneType)
    if origin is Mapping:
        return f"a dict with {_words(parts[1])} for each name"
    if origin is Sequence:
        return f"a list in which each is {_words(parts[0])}"
    return _WORDS.get(origin, "something else")

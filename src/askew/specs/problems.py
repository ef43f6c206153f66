"""Errors that know which key of a spec they are about."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from askew.data.enums import words
from askew.data.time import NEVER, format_duration, zone_named
from askew.errors import InvalidInput

Where = tuple[str | int, ...]


class SpecError(InvalidInput):
    def __init__(self, where: Where, problem: str) -> None:
        super().__init__(where, problem)
        self.where, self.problem = where, problem

    def __str__(self) -> str:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.where)
        return f"{path.removeprefix('.')}: {self.problem}" if path else self.problem


@contextmanager
def inside(*where: str | int) -> Iterator[None]:
    """Place any complaint about input at this key."""
    try:
        yield
    except SpecError as error:
        raise SpecError((*where, *error.where), error.problem) from None
    except InvalidInput as error:
        raise SpecError(where, str(error)) from None


def require(holds: object, key: str, problem: str) -> None:
    if not holds:
        raise SpecError((key,), problem)


def settle_duration(
    message: Message, key: str, least: int = 0, most: int = NEVER, *, default: int | None = None
) -> None:
    """Fill in a duration that is left out, if it has a default, and check one that is there."""
    duration = getattr(message, key)
    if not message.HasField(key):
        if default is None:
            return
        duration.FromNanoseconds(default)
    require(duration.ToNanoseconds() >= least, key, f"must be at least {format_duration(least)}.")
    require(duration.ToNanoseconds() <= most, key, f"must be at most {format_duration(most)}.")


def require_name(name: str) -> None:
    require(name, "name", "is missing.")
    require(re.fullmatch(r"\w[\w.-]{0,99}", name), "name", f"{name!r} must be up to 100 letters, digits, _, . or -.")


def require_distinct(key: str, names: Sequence[str]) -> None:
    seen: set[str] = set()
    for position, name in enumerate(names):
        if name in seen:
            raise SpecError((key, position), f"{name!r} appears twice. Rename or remove one.")
        seen.add(name)


def require_known_enums(message: Message) -> None:
    """A client built from newer contracts can send numbers that mean nothing here."""
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_ENUM and field.enum_type:
            for number in value if field.is_repeated else [value]:
                require(number in words(field.enum_type), field.name, f"{number} is not known to this release.")


def require_zone(name: str) -> None:
    """For a spec with expressions."""
    if zone_named(name) is not UTC:
        import polars as pl

        from askew.data.local_times import Clock

        # Polars reads the clock for an expression, and knows fewer names than the system does.
        Clock(name).read(pl.Series([0]))

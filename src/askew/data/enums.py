"""Protobuf enum values as the words that users read and write."""

from functools import cache
from typing import Any, TypeAlias

from askew.errors import InvalidInput, suggest

# Protobuf's stubs give a generated enum and its descriptor other types than they have at run time.
Enum: TypeAlias = Any
EnumDescriptor: TypeAlias = Any


@cache
def words(enum: EnumDescriptor) -> dict[int, str]:
    """Map each specified value to its name, lower case and without the prefix: AGGREGATE_MEAN is `mean`."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values[1:]}


def word(enum: Enum, number: int) -> str:
    return words(enum.DESCRIPTOR).get(number, "")


def number_of(enum: EnumDescriptor, text: str) -> int:
    numbers = {name: number for number, name in words(enum).items()}
    if text.lower() not in numbers:
        raise InvalidInput(f"{text!r} is not known. {suggest(text.lower(), numbers)}")
    return numbers[text.lower()]

"""An expression as a tree in which every operation gets the kind of value that it needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

from askew.errors import InvalidInput


class Kind(Enum):
    NUMBER = "a number"
    TEXT = "text"
    CONDITION = "a condition"
    # A field or NULL, which takes the kind that its place calls for.
    ANY = "a value"


@dataclass(frozen=True, slots=True)
class Node:
    """`op` is "field", "constant", or an operation of `numbers` or `texts`."""

    op: str
    kind: Kind
    args: tuple["Node", ...] = ()
    value: float | str | None = None
    # Of a field: its qualifiers, and last its name.
    path: tuple[str, ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(".".join(node.path) for node in self.walk() if node.path))


Resolver = Callable[[tuple[str, ...]], Node]


def plain_field(path: tuple[str, ...]) -> Node:
    if len(path) > 1:
        raise InvalidInput(f'There is no {path[0]!r} here. Write a name with a dot as "{".".join(path)}".')
    return Node("field", Kind.ANY, path=path)

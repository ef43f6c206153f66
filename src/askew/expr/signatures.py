"""The operations that exist, and the kinds that they take and give."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from askew.data.time import SECOND, parse_time
from askew.errors import InvalidInput
from askew.expr.tree import Kind, Node

NUMBER, TEXT, CONDITION, ANY = Kind.NUMBER, Kind.TEXT, Kind.CONDITION, Kind.ANY


class Signature(NamedTuple):
    gives: Kind
    takes: tuple[Kind, ...]
    # Stand-ins for the last arguments.
    defaults: tuple[float | str | None, ...] = ()
    # From this position on, the arguments must be written out. Patterns from data could be of any cost.
    constant_from: int = 99


CALENDAR = ("hour", "minute", "weekday", "day", "month")


def _all(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


FUNCTIONS = {
    **_all("abs sign floor ceil sqrt exp ln radians degrees", Signature(NUMBER, (NUMBER,))),
    **_all("sin cos tan asin acos atan", Signature(NUMBER, (NUMBER,))),
    **_all("mod power atan2 log least greatest", Signature(NUMBER, (NUMBER, NUMBER))),
    "round": Signature(NUMBER, (NUMBER, NUMBER), (0.0,)),
    **_all(" ".join(CALENDAR), Signature(NUMBER, (NUMBER,))),
    **_all("lower upper initcap", Signature(TEXT, (TEXT,))),
    **_all("trim ltrim rtrim", Signature(TEXT, (TEXT, TEXT), (None,), 1)),
    "length": Signature(NUMBER, (TEXT,)),
    "concat": Signature(TEXT, (TEXT, TEXT)),
    **_all("left right", Signature(TEXT, (TEXT, NUMBER), (), 1)),
    "substring": Signature(TEXT, (TEXT, NUMBER, NUMBER), (None,), 1),
    "replace": Signature(TEXT, (TEXT, TEXT, TEXT), (), 1),
    "split_part": Signature(TEXT, (TEXT, TEXT, NUMBER), (), 1),
    **_all("starts_with ends_with contains", Signature(CONDITION, (TEXT, TEXT))),
    "regexp_like": Signature(CONDITION, (TEXT, TEXT), (), 1),
    "regexp_extract": Signature(TEXT, (TEXT, TEXT, NUMBER), (0.0,), 1),
    "regexp_replace": Signature(TEXT, (TEXT, TEXT, TEXT), (), 1),
}
OPERATORS = {
    **_all("add subtract multiply divide", Signature(NUMBER, (NUMBER, NUMBER))),
    **_all("equal less at_most", Signature(CONDITION, (NUMBER, NUMBER))),
    **_all("text_equal text_less text_at_most", Signature(CONDITION, (TEXT, TEXT))),
    **_all("and or", Signature(CONDITION, (CONDITION, CONDITION))),
    "not": Signature(CONDITION, (CONDITION,)),
    "join": Signature(TEXT, (TEXT, TEXT)),
}


def constant(value: float | str | None) -> Node:
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput("A number in it is too large.")
    return Node("constant", ANY if value is None else TEXT if isinstance(value, str) else NUMBER, value=value)


def call(name: str, *args: Node) -> Node:
    signature = FUNCTIONS.get(name) or OPERATORS[name]
    most, lacking = len(signature.takes), len(signature.takes) - len(args)
    if not 0 <= lacking <= len(signature.defaults):
        count = f"{most - len(signature.defaults)} or {most}" if signature.defaults else most
        raise InvalidInput(f"{name}() takes {count} argument{'s' * (most > 1)}, not {len(args)}.")
    for position, arg in enumerate(args):
        if position >= signature.constant_from and (arg.op != "constant" or arg.value is None):
            raise InvalidInput(f"Argument {position + 1} of {name}() must be written out, not computed or null.")
    filled = (*args, *map(constant, signature.defaults[len(signature.defaults) - lacking :]))
    return Node(name, signature.gives, tuple(map(as_kind, filled, signature.takes)))


def choose(op: str, *args: Node) -> Node:
    """Make "if" or "coalesce", whose results must be of one kind."""
    first = int(op == "if")
    kind = shared_kind(args[first:])
    return Node(op, kind, tuple(as_kind(arg, CONDITION if at < first else kind) for at, arg in enumerate(args)))


def shared_kind(nodes: Sequence[Node]) -> Kind:
    return next((node.kind for node in nodes if node.kind != ANY), ANY)


def as_kind(node: Node, kind: Kind) -> Node:
    if kind in (ANY, node.kind):
        return node
    if node.kind != ANY:
        shown = f"{node.value!r}".removesuffix(".0") + " is" if node.op == "constant" else "One part is"
        raise InvalidInput(f"{shown} {node.kind.value} where {kind.value} is needed.")
    first = int(node.op == "if")
    return replace(node, kind=kind, args=(*node.args[:first], *(as_kind(arg, kind) for arg in node.args[first:])))


def cast(node: Node, kind: Kind) -> Node:
    return as_kind(node, kind) if node.kind in (ANY, kind) else Node("cast", kind, (node,))


def compare(op: str, left: Node, right: Node) -> Node:
    """Two bare fields are equal as text, and ordered as numbers."""
    left, right = _beside(left, right, op), _beside(right, left, op)
    kind = shared_kind([left, right])
    if kind == ANY:
        kind = TEXT if op == "equal" else NUMBER
    return Node(f"text_{op}" if kind == TEXT else op, CONDITION, (as_kind(left, kind), as_kind(right, kind)))


def _beside(node: Node, other: Node, op: str) -> Node:
    """Catch the constants that would be compared without complaint, and wrongly."""
    if op == "equal" and other.op == "field" and isinstance(node.value, float) and abs(node.value) >= 1 << 53:
        raise InvalidInput("A number this long cannot be told from its neighbours. Put an id in single quotes.")
    if other.path[-1:] != ("timestamp",) or not isinstance(node.value, str):
        return node
    if not re.search(r":\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)$", node.value):
        raise InvalidInput("Compare `timestamp` with a time that has an offset, such as '2026-03-02T00:00:00Z'.")
    whole, fraction = divmod(parse_time(node.value), SECOND)
    return constant(whole + fraction / SECOND)


def is_null(node: Node) -> Node:
    return Node("is_null", CONDITION, (node,))

"""What the names in a rule's conditions stand for, and which parts of a condition one event settles alone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from askew.errors import InvalidInput, suggest
from askew.expr import Kind, Node, parse
from askew.expr.signatures import CALENDAR

# The event that a name belongs to is one of these, or is named by its step.
CURRENT, FIRST, PREVIOUS = "event", "first", "previous"

MOMENTS = ("sum", "mean", "stddev", "min", "max", "zscore")
DISTINCTS = ("distinct_count", "is_new")
TIMES_OF_DAY = ("time_share", "time_oddness")
MEASURES = ("count", *MOMENTS, *DISTINCTS, *TIMES_OF_DAY)


@dataclass(frozen=True)
class Condition:
    """It holds if all its parts do."""

    # These read only the event's own fields.
    own: Sequence[Node]
    # These are arithmetic on two kinds of leaf. An "operand" has the path (event,) and one argument, which reads only
    # that event's fields. A "measure" has the path (event, statistic, measure).
    shared: Sequence[Node]

    @property
    def leaves(self) -> Iterator[Node]:
        return (node for part in self.shared for node in part.walk() if node.op in ("operand", "measure"))


def read_condition(text: str, earlier: Collection[str], stats: Collection[str]) -> Condition:
    """`earlier` names the events that it may compare with. An unnamed statistic has the empty name."""

    def resolve(path: tuple[str, ...]) -> Node:
        owner, rest = (path[0], path[1:]) if len(path) > 1 and path[0] in (CURRENT, *earlier) else (CURRENT, path)
        if path == ("zscore",) and "" not in stats:
            hint = f"Write {next(iter(stats))}.zscore" if stats else "Add one"
            raise InvalidInput(f"`zscore` needs a `stat` with no name. {hint}, or write event.zscore for a field.")
        if len(rest) == 1 and (path[0] == CURRENT or "" not in stats or rest[0] not in MEASURES):
            return Node("field", Kind.ANY, path=(owner, *rest))
        stat, measure = ".".join(rest[:-1]), rest[-1]
        if stat not in stats:
            known = suggest(stat, filter(None, [CURRENT, *earlier, *stats]))
            raise InvalidInput(f"{stat!r} is no earlier step or statistic. {known}")
        if measure not in MEASURES:
            raise InvalidInput(f"A statistic has no {measure!r}. {suggest(measure, MEASURES)}")
        return Node("measure", Kind.CONDITION if measure == "is_new" else Kind.NUMBER, path=(owner, stat, measure))

    parts = list(_conjuncts(parse(text, Kind.CONDITION, resolve)))
    return Condition(
        [part for part in parts if _owner(part) == CURRENT], [_split(part) for part in parts if _owner(part) != CURRENT]
    )


def _conjuncts(node: Node) -> Iterator[Node]:
    if node.op == "and":
        for arg in node.args:
            yield from _conjuncts(arg)
    else:
        yield node


def _owner(node: Node) -> str | None:
    """Name the one event whose fields settle this, if there is one."""
    owners = {one.path[0] if one.op == "field" else None for one in node.walk() if one.path} or {CURRENT}
    return owners.pop() if len(owners) == 1 else None


def _split(node: Node) -> Node:
    if node.op == "measure" or (node.op == "constant" and node.kind != Kind.TEXT):
        return node
    if owner := _owner(node):
        return Node("operand", node.kind, (node,), path=(owner,))
    if node.op == "cast" and (node.kind, node.args[0].kind) == (Kind.NUMBER, Kind.CONDITION):
        return _split(node.args[0])
    on_text = any(one.kind in (Kind.TEXT, Kind.ANY) for one in (node, *node.args))
    if node.op != "text_equal" and (on_text or node.op in (*CALENDAR, "cast")):
        raise InvalidInput(
            "Values of different events, and statistics, can meet only as numbers or in a test of equal text. "
            "Apply other functions to each side apart."
        )
    # Text reaches the arithmetic as a fingerprint, which is enough to tell whether two are equal.
    return replace(node, op=node.op.removeprefix("text_"), args=tuple(map(_split, node.args)))

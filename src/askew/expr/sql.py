"""From SQL text to a tree. Whatever is not listed here is refused."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import sqlglot
from sqlglot import TokenType, exp

from askew.errors import InvalidInput, suggest
from askew.expr.signatures import FUNCTIONS, as_kind, call, cast, choose, compare, constant, is_null
from askew.expr.tree import Kind, Node, Resolver

LONGEST_TEXT = 10_000
MOST_NODES = 5_000
_DEEPEST = 100
_DEEPEST_BRACKETS = 20
_BRACKETS = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_TOO_LARGE = "The expression is too long or too deeply nested. Use IN for a list, or split it into derived fields."

_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "mod": "mod",
    "pow": "power",
    "not": "not",
}
_FUNCTION_NAMES = {name.replace("_", ""): name for name in FUNCTIONS}
_VARIADIC = ("least", "greatest", "concat")
_CASTS = {
    **dict.fromkeys(exp.DataType.NUMERIC_TYPES, Kind.NUMBER),
    **dict.fromkeys(exp.DataType.TEXT_TYPES, Kind.TEXT),
    exp.DataType.Type.BOOLEAN: Kind.CONDITION,
}

# It warns of statements that it cannot read, all of which are refused here.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def read(text: str, kind: Kind, resolve: Resolver) -> Node:
    if len(text) > LONGEST_TEXT:
        raise InvalidInput(f"An expression may be at most {LONGEST_TEXT:,} characters long.")
    try:
        brackets = (_BRACKETS.get(token.token_type, 0) for token in sqlglot.tokenize(text, read="postgres"))
        if max(accumulate(brackets), default=0) > _DEEPEST_BRACKETS:
            raise InvalidInput(_TOO_LARGE)
        statements = [one for one in sqlglot.parse(text, read="postgres") if one is not None]
        if len(statements) != 1:
            raise InvalidInput("Write one expression, such as amount > 100.")
        for column in statements[0].find_all(exp.Column):
            if not all(isinstance(part, exp.Identifier) and part.name for part in column.parts):
                raise _refuse(column)
            column.meta["resolved"] = resolve(tuple(part.name for part in column.parts))
        tree = _convert(statements[0])
        _check_size(tree)
    except sqlglot.ParseError as error:
        near = error.errors[0]["highlight"] if error.errors else text
        raise InvalidInput(f"This is not a whole SQL expression: reading stopped at {near[:40]!r}.") from None
    except sqlglot.TokenError:
        raise InvalidInput("A quote or a comment is not closed.") from None
    except RecursionError:
        raise InvalidInput(_TOO_LARGE) from None
    return as_kind(tree, kind)


def _check_size(tree: Node) -> None:
    """Forms such as NULLIF repeat an argument, so a short text can stand for a vast tree."""
    level, count = [tree], 0
    for _ in range(_DEEPEST):
        level = [arg for node in level for arg in node.args]
        if (count := count + len(level)) > MOST_NODES:
            break
    if level:
        raise InvalidInput(_TOO_LARGE)


def _convert(node: Any) -> Node:
    if isinstance(node, exp.Anonymous):
        tree = _function(node.name.lower(), _arguments(node))
    elif node.key in _FORMS:
        tree = _FORMS[node.key](node)
    elif node.key in _OPERATORS:
        tree = call(_OPERATORS[node.key], *_arguments(node))
    elif (isinstance(node, exp.Func) and not isinstance(node, exp.Binary | exp.AggFunc)) or node.key in _FUNCTION_NAMES:
        name = _FUNCTION_NAMES.get(node.key, node.sql_name().lower())
        tree = _function(name, _arguments(node) if name in FUNCTIONS else [])
    else:
        raise _refuse(node)
    return call("not", tree) if node.args.get("negate") else tree


def _refuse(node: Any) -> InvalidInput:
    return InvalidInput(f"{node.sql()[:60]!r} cannot be used: an expression computes one value from one row.")


def _arguments(node: Any) -> list[Node]:
    given = [node.args.get(name) for name in node.arg_types]
    flat = [one for arg in given for one in (arg if isinstance(arg, list) else [arg])]
    return [_convert(arg) for arg in flat if isinstance(arg, exp.Expr)]


def _function(name: str, args: Sequence[Node]) -> Node:
    if name not in FUNCTIONS:
        raise InvalidInput(f"There is no function {name[:40]}(). {suggest(name, sorted(FUNCTIONS))}")
    if name == "concat":
        args = [cast(arg, Kind.TEXT) for arg in args]
    if name in _VARIADIC and args:
        return _fold(partial(call, name), [*args, constant(None)] if len(args) == 1 else args)
    tree = call(name, *([constant(10.0), *args] if name == "log" and len(args) == 1 else args))
    if name.startswith("regexp_"):
        _check_pattern(str(args[1].value))
    for arg in tree.args[FUNCTIONS[name].constant_from :]:
        least = int(name in ("substring", "split_part") and arg is tree.args[2 if name == "split_part" else 1])
        if isinstance(arg.value, float) and not (least <= arg.value < 1 << 31 and arg.value.is_integer()):
            raise InvalidInput(f"{name}() needs a whole number from {least} up, not {arg.value:g}.")
    return tree


def _check_pattern(pattern: str) -> None:
    # Polars' own engine, which takes linear time and so lacks look-around and back-references.
    import polars as pl

    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"^error: (.*)", str(error), re.MULTILINE)
        raise InvalidInput(f"{pattern[:60]!r} is not a pattern: {cause[1] if cause else 'it is too large'}.") from None


def _fold(join: Callable[[Node, Node], Node], nodes: Sequence[Node]) -> Node:
    """Join by halves, so that a long list makes a shallow tree."""
    half = len(nodes) // 2
    return join(_fold(join, nodes[:half]), _fold(join, nodes[half:])) if half else nodes[0]


def _negative(node: exp.Neg) -> Node:
    inner = _convert(node.this)
    if inner.kind == Kind.NUMBER and isinstance(inner.value, float):
        return constant(-inner.value)
    return call("subtract", constant(0.0), inner)


def _literal(node: exp.Literal) -> Node:
    try:
        return constant(node.this if node.is_string else float(node.this))
    except ValueError:
        raise InvalidInput(f"{node.this[:40]!r} is not a number that can be used.") from None


def _sides(node: Any) -> tuple[Node, Node]:
    return _convert(node.this), _convert(node.expression)


def _connect(node: Any) -> Node:
    return _fold(partial(call, node.key), [_convert(part) for part in node.flatten()])


def _same(left: Node, right: Node) -> Node:
    return choose("coalesce", compare("equal", left, right), call("and", is_null(left), is_null(right)))


def _is(node: exp.Is) -> Node:
    return is_null(_convert(node.this)) if isinstance(node.expression, exp.Null) else _same(*_sides(node))


def _in(node: exp.In) -> Node:
    if not node.expressions:
        raise InvalidInput("IN needs a list of values in brackets.")
    value, choices = _convert(node.this), [_convert(choice) for choice in node.expressions]
    if all(choice.op == "constant" and choice.kind == Kind.TEXT for choice in choices):
        return Node("text_in", Kind.CONDITION, (as_kind(value, Kind.TEXT), *choices))
    return _fold(partial(call, "or"), [compare("equal", value, choice) for choice in choices])


def _between(node: exp.Between) -> Node:
    if node.args.get("symmetric"):
        raise _refuse(node)
    value, low, high = _arguments(node)
    return call("and", compare("at_most", low, value), compare("at_most", value, high))


def _like(node: Any, escape: str = "\\") -> Node:
    text, pattern = _sides(node)
    if not isinstance(pattern.value, str):
        raise InvalidInput("LIKE needs a pattern in single quotes.")
    parts = re.findall(f"{re.escape(escape)}.|.", pattern.value, re.DOTALL)
    # Polars takes a backslash only before the characters that have a meaning.
    regex = "".join(
        {"%": ".*", "_": "."}.get(part) or re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", part[-1]) for part in parts
    )
    return _function("regexp_like", [text, constant(f"(?s{'i' * (node.key == 'ilike')})^{regex}$")])


def _escape(node: exp.Escape) -> Node:
    if node.this.key not in ("like", "ilike") or len(node.expression.name) != 1:
        raise InvalidInput("ESCAPE takes one character, after LIKE.")
    like = _like(node.this, node.expression.name)
    return call("not", like) if node.this.args.get("negate") else like


def _any_case(node: exp.RegexpILike) -> Node:
    text, pattern = _function("regexp_like", _arguments(node)).args
    return call("regexp_like", text, constant(f"(?i){pattern.value}"))


def _case(node: exp.Case) -> Node:
    tree = _convert(node.args.get("default") or exp.Null())
    subject = _convert(node.this) if node.this else None
    for branch in reversed(node.args["ifs"]):
        test = compare("equal", subject, _convert(branch.this)) if subject else _convert(branch.this)
        tree = choose("if", test, _convert(branch.args["true"]), tree)
    return tree


def _null_if(node: exp.Nullif) -> Node:
    value, unwanted = _sides(node)
    return choose("if", compare("equal", value, unwanted), constant(None), value)


def _cast(node: exp.Cast) -> Node:
    if node.to.this not in _CASTS or node.to.expressions:
        raise InvalidInput(f"Cannot cast to {node.to.sql()[:40]}. Choose from: double, int, text, boolean.")
    tree = cast(_convert(node.this), _CASTS[node.to.this])
    return call("round", tree) if node.to.this in exp.DataType.INTEGER_TYPES else tree


def _trim(node: exp.Trim) -> Node:
    return call(
        {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.args.get("position") or "", "trim"), *_arguments(node)
    )


_FORMS: dict[str, Callable[[Any], Node]] = {
    "column": lambda node: node.meta["resolved"],
    "literal": _literal,
    "null": lambda _: constant(None),
    "boolean": lambda node: replace(constant(float(node.this)), kind=Kind.CONDITION),
    "pi": lambda _: constant(math.pi),
    "paren": lambda node: _convert(node.this),
    "neg": _negative,
    "and": _connect,
    "or": _connect,
    "eq": lambda node: compare("equal", *_sides(node)),
    "neq": lambda node: call("not", compare("equal", *_sides(node))),
    "lt": lambda node: compare("less", *_sides(node)),
    "lte": lambda node: compare("at_most", *_sides(node)),
    "gt": lambda node: compare("less", *reversed(_sides(node))),
    "gte": lambda node: compare("at_most", *reversed(_sides(node))),
    "nullsafeeq": lambda node: _same(*_sides(node)),
    "nullsafeneq": lambda node: call("not", _same(*_sides(node))),
    "is": _is,
    "in": _in,
    "between": _between,
    "like": _like,
    "ilike": _like,
    "escape": _escape,
    "regexpilike": _any_case,
    "case": _case,
    "if": lambda node: choose("if", *(*_arguments(node), constant(None))[:3]),
    "coalesce": lambda node: _fold(partial(choose, "coalesce"), _arguments(node)),
    "nullif": _null_if,
    "cast": _cast,
    "trycast": _cast,
    "dpipe": lambda node: call("join", *(cast(side, Kind.TEXT) for side in _sides(node))),
    "trim": _trim,
    "initcap": lambda node: call("initcap", _convert(node.this)),
    "extract": lambda node: _function(node.name.lower(), [_convert(node.expression)]),
}

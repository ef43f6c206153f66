"""Users' message templates: Jinja's sandbox, cut down further so that none can take long or grow large."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import Template, TemplateSyntaxError, meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from askew.errors import InvalidInput, suggest

_LONGEST = 4000
# With the values that a template is tried on.
VARIABLES: dict[str, object] = {
    **dict.fromkeys(("name", "metric", "summary", "state", "severity", "cause", "start", "time"), "text"),
    **dict.fromkeys(("incident", "link", "title"), "text"),
    **dict.fromkeys(("value", "expected", "lower_bound", "upper_bound", "score"), 1.5),
    **dict.fromkeys(("version", "count"), 2),
    "labels": {"host": "web-a"},
}
_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.If, nodes.For, nodes.Name, nodes.Const, nodes.List, nodes.Tuple),
    *(nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Filter, nodes.Test, nodes.Keyword, nodes.CondExpr),
    *(nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.Concat),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.Neg),
)
_LISTS = (nodes.List, nodes.Tuple)
_FILTERS = (
    *("abs", "capitalize", "default", "dictsort", "float", "int", "length"),
    *("lower", "title", "trim", "truncate", "upper", "urlencode"),
)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("*")

    def __init__(self) -> None:
        super().__init__(finalize=lambda value: "" if value is None else value)
        self.globals.clear()
        self.filters = {name: self.filters[name] for name in _FILTERS} | {"round": _round}

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError("only numbers can be multiplied")
        return left * right

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A label may be called `items` or `values`.
        return self.getitem(obj, attribute) if isinstance(obj, dict) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, dict):
            return obj.get(argument, self.undefined(name=str(argument)))
        return super().getitem(obj, argument)


def _round(number: float | None, digits: int = 0) -> str:
    return "" if number is None else f"{number:,.{min(max(digits, 0), 12)}f}"


_SANDBOX = _Sandbox()


def check_template(source: str) -> None:
    if len(source) > _LONGEST:
        raise InvalidInput(f"is longer than {_LONGEST:,} characters.")
    try:
        _check_tree(_SANDBOX.parse(source))
        render(source, VARIABLES)
    except InvalidInput:
        raise
    except TemplateSyntaxError as error:
        raise InvalidInput(f"is not a valid template: {error.message} (its line {error.lineno})") from None
    except Exception as error:
        raise InvalidInput(f"fails on an example: {error}.") from None


def _check_tree(tree: nodes.Template) -> None:
    for node in tree.find_all(nodes.Node):
        if not isinstance(node, _NODES):
            raise InvalidInput(
                f"may hold only values, filters, arithmetic, `if` and `for`, and no {type(node).__name__}."
            )
        if isinstance(node, nodes.For) and (node.recursive or node.find(nodes.For)):
            raise InvalidInput("may not have a loop inside a loop.")
        # Each time that a list is written as text, its backslashes double.
        if isinstance(node, _LISTS) and any(map(_lists_in, _lists_in(node))):
            raise InvalidInput("may not have lists inside lists more than two deep.")
        if isinstance(node, nodes.Filter) and node.name not in _SANDBOX.filters:
            raise InvalidInput(f"there is no filter {node.name!r}. {suggest(node.name, _SANDBOX.filters)}")
    for name in sorted(meta.find_undeclared_variables(tree) - VARIABLES.keys()):
        raise InvalidInput(f"there is no variable {name!r}. {suggest(name, VARIABLES)}")


def _lists_in(node: nodes.Node) -> list[nodes.Node]:
    return [inner for inner in node.find_all(nodes.Node) if isinstance(inner, _LISTS)]


def render(source: str, variables: Mapping[str, object]) -> str:
    """Fill in a template that has passed its check, and stop once it has made more than a message can show."""
    text = ""
    for piece in _compiled(source).generate(variables):
        text += piece
        if len(text) > _LONGEST:
            break
    return text[:_LONGEST].strip()


@lru_cache(512)
def _compiled(source: str) -> Template:
    return _SANDBOX.from_string(source)

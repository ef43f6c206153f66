"""Row-wise SQL expressions. `parse` makes a typed tree of known operations, and `expr.rows.Rows` evaluates it.

Nothing here hands a user's text to an engine that could open a file, so only `rows` needs polars and numba.
"""

from askew.expr.tree import Kind, Node, Resolver, plain_field

__all__ = ["Kind", "Node", "parse"]


def parse(text: str, kind: Kind = Kind.ANY, resolve: Resolver = plain_field) -> Node:
    """Read an expression that must give `kind`. `resolve` says what each name, split at its dots, stands for.

    >>> parse("errors / requests > 0.1", Kind.CONDITION).fields
    ['errors', 'requests']
    """
    from askew.expr.sql import read

    return read(text, kind, resolve)

"""Evaluates expressions on a frame.

A field means the same whatever type its column has, so a result never depends on the other rows of a batch.
"""

from collections import Counter
from typing import Any, cast

import numpy as np
import polars as pl

from askew.data.arrays import Flags, Floats
from askew.data.cells import to_text
from askew.data.text import no_text
from askew.data.time import EARLIEST, LATEST, SECOND
from askew.expr import numbers, texts
from askew.expr.signatures import CALENDAR, FUNCTIONS, as_kind
from askew.expr.tree import Kind, Node

_TRUTHS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}


class Rows:
    """A frame to evaluate on. A field that is absent, or not of the kind needed, is null and is counted by name.

    >>> from askew.expr import parse
    >>> rows = Rows(pl.DataFrame({"amount": ["5", "20", "lots", None]}))
    >>> rows.holds(parse("amount > 10")).tolist(), dict(rows.missing), dict(rows.mistyped)
    ([False, True, False, False], {'amount': 1}, {'amount': 1})
    """

    def __init__(self, frame: pl.DataFrame, timezone: str = "UTC") -> None:
        self.frame, self._timezone = frame, timezone or "UTC"
        self.missing: Counter[str] = Counter()
        self.mistyped: Counter[str] = Counter()
        self._read: dict[tuple[str, Kind], Any] = {}

    def holds(self, node: Node) -> Flags:
        """Flag the rows for which a condition is true, and neither false nor null."""
        if (node := as_kind(node, Kind.CONDITION)).op in texts.OPERATIONS:
            flags = self._on_text(node)
            return (flags.fill_null(False) if flags.has_nulls() else flags).to_numpy(writable=True)
        return np.equal(self.numbers(node), 1)

    def column(self, node: Node) -> pl.Series:
        """Return Float64, Boolean or String by the expression's kind. A bare field keeps its type."""
        if node.path and node.kind == Kind.ANY:
            return self._column(node.path[-1])
        if node.kind in (Kind.TEXT, Kind.ANY):
            return self.texts(node)
        column = pl.Series(self.numbers(node), nan_to_null=True)
        return column.cast(pl.Boolean) if node.kind == Kind.CONDITION else column

    def numbers(self, node: Node) -> Floats:
        """Evaluate a number, or a condition as 0 or 1. NaN is null. Do not change the result, which may be shared."""
        node = as_kind(node, Kind.NUMBER) if node.kind != Kind.CONDITION else node
        if node.op == "constant":
            return np.full(len(self.frame), np.nan if node.value is None else node.value)
        if node.op == "field":
            return np.asarray(self._field(node))
        if node.op == "cast" and node.args[0].kind == Kind.CONDITION:
            return self.numbers(node.args[0])
        if node.op == "cast":
            return _read_as(self.column(node.args[0]), node.kind)
        if node.op == "is_null" and node.args[0].kind in (Kind.TEXT, Kind.ANY):
            return _floats(self.column(node.args[0]).is_null())
        if node.op in CALENDAR:
            return _floats(getattr(self._local_times(self.numbers(node.args[0])).dt, node.op)())
        if node.op in texts.OPERATIONS:
            return _floats(self._on_text(node))
        return numbers.apply(node.op, *map(self.numbers, node.args))

    def texts(self, node: Node) -> pl.Series:
        node = as_kind(node, Kind.TEXT)
        if node.op == "constant":
            return pl.Series([node.value], dtype=pl.String).new_from_index(0, len(self.frame))
        if node.op == "field":
            return cast(pl.Series, self._field(node))
        if node.op == "cast":
            return to_text(self.column(node.args[0]))
        if node.op == "if":
            test, chosen, other = node.args
            return self.texts(chosen).zip_with(pl.Series(self.holds(test)), self.texts(other))
        if node.op == "coalesce":
            chosen_texts = self.texts(node.args[0])
            return chosen_texts.zip_with(chosen_texts.is_not_null(), self.texts(node.args[1]))
        return self._on_text(node)

    def _on_text(self, node: Node) -> pl.Series:
        if node.op == "text_equal" and node.args[0].op != "constant" and node.args[1].op == "constant":
            # The usual condition, which is quicker if its text is not repeated for each row.
            return self.texts(node.args[0]) == pl.Series([node.args[1].value], dtype=pl.String)
        written_from = 1 if node.op == "text_in" else FUNCTIONS[node.op].constant_from if node.op in FUNCTIONS else 2
        written = (int(arg.value) if isinstance(arg.value, float) else arg.value for arg in node.args[written_from:])
        return texts.OPERATIONS[node.op](*map(self.texts, node.args[:written_from]), *written)

    def _local_times(self, seconds: Floats) -> pl.Series:
        known = (seconds >= EARLIEST / SECOND) & (seconds < LATEST / SECOND)
        whole = pl.Series(np.where(known, np.floor(seconds) * 1000, np.nan), nan_to_null=True).cast(pl.Int64)
        return whole.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(self._timezone)

    def _column(self, name: str) -> pl.Series:
        if (name, Kind.ANY) not in self._read:
            column = self.frame.get_column(name, default=None)
            if column is None:
                column = no_text(len(self.frame))
            has_nan = column.dtype.is_float() and np.count_nonzero(np.isnan(column.to_numpy())) > column.null_count()
            self._read[name, Kind.ANY] = column.fill_nan(None) if has_nan else column
        return cast(pl.Series, self._read[name, Kind.ANY])

    def _field(self, node: Node) -> Any:
        name = node.path[-1]
        if (name, node.kind) not in self._read:
            column = self._column(name)
            values = to_text(column) if node.kind == Kind.TEXT else _read_as(column, node.kind)
            self._read[name, node.kind] = values
            # A union keeps the larger count, so a field that is read in two ways is counted once.
            if nulls := column.null_count():
                self.missing |= Counter({name: nulls})
            if isinstance(values, np.ndarray) and (unread := int(np.count_nonzero(np.isnan(values))) - nulls):
                self.mistyped |= Counter({name: unread})
        return self._read[name, node.kind]


def _floats(column: pl.Series) -> Floats:
    return column.cast(pl.Float64).to_numpy(writable=True)


def _read_as(column: pl.Series, kind: Kind) -> Floats:
    if kind == Kind.CONDITION:
        return _floats(
            to_text(column).str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
        )
    if isinstance(column.dtype, pl.Datetime):
        whole, fraction = np.divmod(column.dt.epoch("ns").fill_null(0).to_numpy(), SECOND)
        return np.where(column.is_null().to_numpy(), np.nan, whole + fraction / SECOND)
    if column.dtype.is_numeric():
        values = _floats(column)
    else:
        values = _floats(to_text(column).str.strip_chars().cast(pl.Float64, strict=False))
    values[np.isinf(values)] = np.nan
    return values

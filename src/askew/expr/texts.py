"""Operations on text, a column at a time. Arguments that must be written out arrive as plain values."""

import re
from collections.abc import Callable

import polars as pl

# Replacements within replacements could otherwise grow a text without bound.
LONGEST_RESULT = 1 << 16


def _join(left: pl.Series, right: pl.Series) -> pl.Series:
    return left + right


def _replace(text: pl.Series, old: str, new: str, *, literal: bool) -> pl.Series:
    # At worst there is a match at every character, and each puts in the whole of `new`.
    size = text.str.len_bytes()
    growth = len(new.encode()) // max(len(old.encode()) * literal, 1) + 1
    text = text.set((size > LONGEST_RESULT // growth).fill_null(False), None)
    return text.str.replace_all(old, new, literal=literal) if old else text


def _with_groups(new: str) -> str:
    r"""Spell PostgreSQL's \1 and \& as Polars does, to which a bare $ is special."""
    marks = {"$": "$$", "\\\\": "\\", "\\&": "${0}"}
    return re.sub(r"\$|\\[\\&1-9]", lambda mark: marks.get(mark[0], f"${{{mark[0][-1]}}}"), new)


OPERATIONS: dict[str, Callable[..., pl.Series]] = {
    "text_equal": lambda left, right: left == right,
    "text_less": lambda left, right: left < right,
    "text_at_most": lambda left, right: left <= right,
    "text_in": lambda text, *choices: text.is_in(choices),
    "join": _join,
    "concat": lambda left, right: _join(left.fill_null(""), right.fill_null("")),
    "lower": lambda text: text.str.to_lowercase(),
    "upper": lambda text: text.str.to_uppercase(),
    "initcap": lambda text: text.str.to_titlecase(),
    "trim": lambda text, marks: text.str.strip_chars(marks),
    "ltrim": lambda text, marks: text.str.strip_chars_start(marks),
    "rtrim": lambda text, marks: text.str.strip_chars_end(marks),
    "length": lambda text: text.str.len_chars(),
    "left": lambda text, count: text.str.head(count),
    "right": lambda text, count: text.str.tail(count),
    "substring": lambda text, start, count: text.str.slice(start - 1, count),
    "replace": lambda text, old, new: _replace(text, old, new, literal=True),
    "split_part": lambda text, mark, part: text.str.split(mark).list.get(part - 1, null_on_oob=True),
    "starts_with": lambda text, start: text.str.starts_with(start),
    "ends_with": lambda text, end: text.str.ends_with(end),
    "contains": lambda text, part: text.str.contains(part, literal=True),
    "regexp_like": lambda text, pattern: text.str.contains(pattern),
    "regexp_extract": lambda text, pattern, group: text.str.extract(pattern, group),
    "regexp_replace": lambda text, pattern, new: _replace(text, pattern, _with_groups(new), literal=False),
}

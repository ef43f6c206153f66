"""Keeps text in a CSV file from being run as a formula, trimmed, or taken for a number. Reading undoes it."""

import polars as pl

# Some spreadsheets take the full-width signs too.
_SIGN = r"[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]"
_NUMBER_WITH_COMMA = r"[\d.'\s]*,[\d.,'\s]*(?:[eE][-+]?\d+)?$"
_START = rf"'*(?:{_SIGN}|\s|{_NUMBER_WITH_COMMA})"
# A spreadsheet that expects semicolons or tabs starts a cell after each, and a row after a line break, quoted or not.
_BREAK, _AFTER_BREAK = r"[;\t\r\n]", rf"'*[\x22 ]*{_SIGN}"


def guard_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run, and around spaces that reading would trim.

    Text that already looks guarded gains one more, so that reading can always take one off.

    >>> guard_text(pl.DataFrame({"@host": ["=1+1", "'=1+1", "it's", "a;=1"]})).to_dict(as_series=False)
    {"'@host": ["'=1+1", "''=1+1", "it's", "a;'=1"]}
    """
    names = _guard(pl.Series(frame.columns, dtype=pl.String))
    texts = (pl.String, pl.Categorical, pl.Enum)
    columns = (_guard(column.cast(pl.String)) if column.dtype in texts else column for column in frame)
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _guard(text: pl.Series) -> pl.Series:
    if not text.str.contains(r"[^\w./:-]|^-").any():
        return text
    inside = text.str.replace_all(f"({_BREAK})({_AFTER_BREAK})", "$1'$2")
    return inside.str.replace(f"^({_START})", "'$1").str.replace(r"(\s'*)$", "$1'")


def unguard(text: pl.Series) -> pl.Series:
    inside = text.str.replace(r"(\s'*)'$", "$1").str.replace(f"^'({_START})", "$1")
    return inside.str.replace_all(f"({_BREAK})'({_AFTER_BREAK})", "$1$2")

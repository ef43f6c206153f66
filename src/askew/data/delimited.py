"""Delimited text as people save it: finding the separator and the header, and keeping text from becoming a formula."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from askew.errors import InvalidInput

# In order of preference: a file with semicolons may well have a comma on every line too.
_SEPARATORS = "\t;,|"
_HEAD_CHARACTERS = 1 << 18
_HEAD_ROWS = 200
# The start of a number or a date, as against a name.
_DATUM = re.compile(r"\s*(?:[-+]?\.?\d|[A-Za-z]{3,9}[.,]? \d{1,2}\b.*\d{4})")
_TIME_NAME = re.compile(r"time|dat[eu]|^(?:ts?|ds|day|week|month|year)$", re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[.*\]|-")


class _Row(NamedTuple):
    start: int  # Lines before this row.
    end: int
    cells: list[str]


def parse_delimited(text: str, path: Path) -> pl.DataFrame:
    """Return the table in `text`, with String columns. `path` is for messages.

    >>> parse_delimited("Sales, by day\\n\\nday;value\\n2026-03-02; 1,5\\n", Path("sales.csv")).to_dicts()
    [{'day': '2026-03-02', 'value': '1,5'}]
    """
    head = text[:_HEAD_CHARACTERS]
    separator = max(_SEPARATORS, key=lambda candidate: _longest_split_run(head, candidate))
    header = _find_header(_first_rows(head, separator), path)
    body = text[sum(map(len, islice(io.StringIO(head, newline=""), header.start))) :]
    width = len(header.cells)
    cells = _split_regular(body, separator, width)
    if cells is None:
        tidy = _tidy(body, separator, header, path)
        cells = pl.read_csv(tidy, has_header=False, infer_schema=False)
    trimmed = pl.all().str.strip_chars().replace("", None)
    cells = cells.select(_unguard(trimmed) if "'" in body else trimmed)
    rows = cells.slice(1).filter(pl.any_horizontal(pl.all().is_not_null()))
    has_units = rows.height and all(_UNIT.fullmatch(cell) for cell in rows.row(0) if cell)
    table = _name_columns(rows.slice(1 if has_units else 0), cells.row(0), path)
    if separator == ";":
        _check_points(table, path)
    return table


def _reader(text: str, separator: str) -> Iterator[_Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    start = 0
    for cells in reader:
        if "".join(cells).strip():
            yield _Row(start, reader.line_num, cells)
        start = reader.line_num


def _first_rows(head: str, separator: str) -> list[_Row]:
    rows: list[_Row] = []
    try:
        for row in islice(_reader(head, separator), _HEAD_ROWS):
            rows.append(row)
    except csv.Error:  # A quote that never closes is reported when the whole file is read.
        pass
    return rows


def _longest_split_run(head: str, separator: str) -> tuple[int, bool]:
    """Count consecutive rows that split. Only the true separator splits the header as well as the rows below it."""
    runs = groupby(len(row.cells) > 1 for row in _first_rows(head, separator))
    longest = max((len(list(run)) for splits, run in runs if splits), default=0)
    return longest, not longest and separator == ","  # One column alone is read as CSV.


def _find_header(rows: list[_Row], path: Path) -> _Row:
    """Of the rows above the data, pick the one that names the most columns and looks least like a title."""
    if not rows:
        raise InvalidInput(f"{path} has no header. Start it with a row of column names.")
    width = max((count, width) for width, count in Counter(len(row.cells) for row in rows).items())[1]
    data = Counter(at for row in rows for at, cell in enumerate(row.cells) if _DATUM.match(cell))
    # Data starts where the leftmost column of numbers or dates does.
    key = min((at for at, count in data.items() if 2 * count >= max(data.values())), default=None)
    first = next((index for index, row in enumerate(rows) if key is not None and _is_data(row, key, width)), None)
    if first is None:
        return next((row for row in rows if _filled(row) >= min(2, width)), rows[0])
    if first == 0:
        raise InvalidInput(
            f"{path} has no header: line {rows[0].start + 1} starts the data, with {rows[0].cells[key or 0]!r}. "
            "Add a row of column names above it."
        )

    def rank(index: int) -> tuple[int, ...]:
        row = rows[index]
        names = sum(1 for cell in row.cells if cell.strip() and not _DATUM.match(cell))
        is_note = row.cells[0].startswith("#") or row.cells[0].endswith(":") or _filled(row) == 1
        names_time = any(_TIME_NAME.search(cell) for cell in row.cells)
        return min(names, width), len(row.cells) == width, not is_note, names_time, row.end == rows[index + 1].start

    return rows[max(range(first), key=rank)]


def _filled(row: _Row) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def _is_data(row: _Row, key: int, width: int) -> bool:
    return key < len(row.cells) and bool(_DATUM.match(row.cells[key])) and _filled(row) >= min(2, width)


def _split_regular(body: str, separator: str, width: int) -> pl.DataFrame | None:
    """Split at full speed, or return None if the text is irregular in a way that polars would refuse or hide."""
    has_quotes = '"' in body
    if "\n" not in body or (has_quotes and f'{separator} "' in body):
        return None
    try:
        cells = pl.read_csv(body.rstrip("\r\n").encode(), has_header=False, infer_schema=False, separator=separator)
    except pl.exceptions.PolarsError:
        return None
    # Polars pads short rows, so count the separators that should be there.
    quoted = sum(int(column.str.count_matches(separator, literal=True).sum()) for column in cells) if has_quotes else 0
    return cells if cells.width == width and body.count(separator) - quoted == cells.height * (width - 1) else None


def _tidy(body: str, separator: str, header: _Row, path: Path) -> bytes:
    """Rewrite irregular text as plain CSV, or name the line that cannot be."""
    width = len(header.cells)
    named = max(at for at, name in enumerate(header.cells, start=1) if name.strip())
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    line = header.start + 1
    try:
        # A quote that is still open at the end swallows the closing mark.
        for start, end, cells in _reader(body + "\n\0", separator):
            if cells == ["\0"]:
                return out.getvalue().encode()
            line = header.start + start + 1
            if cells[-1].endswith("\0"):
                break
            if len(cells) < named or "".join(cells[width:]).strip():
                fix = f"Quote cells that hold {separator!r}." if len(cells) > width else "Complete or remove that line."
                raise InvalidInput(
                    f"Line {line} of {path} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} where the "
                    f"header has {width}: {separator.join(cells)[:80]!r}. {fix}"
                )
            writer.writerow(cells[:width] + [""] * (width - len(cells)))
            line = header.start + end + 1
    except csv.Error:
        pass
    raise InvalidInput(f"A quote opens on line {line} of {path} and is never closed. Close or remove it.")


def _name_columns(cells: pl.DataFrame, header: tuple[str | None, ...], path: Path) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for number, (name, column) in enumerate(zip(header, cells, strict=True), start=1):
        # Spreadsheets leave empty columns behind, and pandas and R leave their row numbers.
        if name is None and (column.is_null().all() or (number == 1 and _is_row_numbers(column))):
            continue
        name = name or f"column_{number}"
        if name.startswith("^") and name.endswith("$"):  # Polars takes such a name for a pattern.
            raise InvalidInput(f"{path} has a column named {name!r}, which reads as a pattern. Rename it.")
        if name in columns:
            raise InvalidInput(f"{path} has two columns named {name!r}. Rename or remove one.")
        columns[name] = column
    return pl.DataFrame(columns)


def _is_row_numbers(column: pl.Series) -> bool:
    numbers = column.cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and numbers[0] in (0, 1) and bool((numbers.diff() == 1).all())


def _check_points(table: pl.DataFrame, path: Path) -> None:
    """Semicolons come from countries where 1.234 is over a thousand, which the column alone would not show."""
    for column in table:
        if column.str.contains(r"^-?(?:\d{1,3}|[1-9]\d{0,2}\.\d{3})$").all():
            pointed = column.filter(column.str.contains(".", literal=True))
            if len(pointed):
                raise InvalidInput(
                    f"In column {column.name!r} of {path}, the point in {pointed[0]!r} may mark thousands or "
                    "decimals. Save the file without thousands separators or, for decimals, with commas between cells."
                )


def guard_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run, and around spaces that reading would trim.

    Text that already looks guarded gains one more, so that reading can always take one off.

    >>> guard_text(pl.DataFrame({"@host": ["=1+1", "'=1+1", "it's"]})).to_dict(as_series=False)
    {"'@host": ["'=1+1", "''=1+1", "it's"]}
    """
    names = pl.select(_guard(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    return frame.with_columns(_guard(text.cast(pl.String))).rename(dict(zip(frame.columns, names, strict=True)))


def _guard(text: pl.Expr) -> pl.Expr:
    return text.str.replace(r"^('*[-=+@\s])", "'$1").str.replace(r"(\s'*)$", "$1'")


def _unguard(text: pl.Expr) -> pl.Expr:
    return text.str.replace(r"(\s'*)'$", "$1").str.replace(r"^'('*[-=+@\s])", "$1")

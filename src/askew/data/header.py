"""Finding a table's header below its titles, and naming its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from askew.errors import InvalidInput

HEAD_ROWS = 200
# The start of a number or a date, as against a name.
_DATUM = re.compile(r"\s*(?:[-+]?\.?\d|[A-Za-z]{3,9}[.,]? \d{1,2}\b.*\d{4})")
_TIME_NAME = re.compile(r"time|dat[eu]|^(?:ts?|ds|day|week|month|year)$", re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[.*\]|-")


class Row(NamedTuple):
    start: int  # Lines before this row.
    end: int
    cells: list[str]


def find_header(rows: list[Row], name: str) -> Row:
    """Of the rows above the data, pick the one that names the most columns and looks least like a title."""
    if not rows:
        raise InvalidInput(f"{name} has no header. Start it with a row of column names.")
    width = max((count, width) for width, count in Counter(len(row.cells) for row in rows).items())[1]
    data = Counter(at for row in rows for at, cell in enumerate(row.cells) if _DATUM.match(cell))
    # Data starts where the leftmost column of numbers or dates does.
    key = min((at for at, count in data.items() if 2 * count >= max(data.values())), default=None)
    first = next((index for index, row in enumerate(rows) if key is not None and _is_data(row, key, width)), None)
    if first is None:
        return next((row for row in rows if _filled(row) >= min(2, width)), rows[0])
    if first == 0:
        raise InvalidInput(
            f"{name} has no header: line {rows[0].start + 1} starts the data, with {rows[0].cells[key or 0]!r}. "
            "Add a row of column names above it."
        )

    def rank(index: int) -> tuple[int, ...]:
        row = rows[index]
        names = sum(1 for cell in row.cells if cell.strip() and not _DATUM.match(cell))
        is_note = row.cells[0].startswith("#") or row.cells[0].endswith(":") or _filled(row) == 1
        names_time = any(_TIME_NAME.search(cell) for cell in row.cells)
        return min(names, width), len(row.cells) == width, not is_note, names_time, row.end == rows[index + 1].start

    return rows[max(range(first), key=rank)]


def _filled(row: Row) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def _is_data(row: Row, key: int, width: int) -> bool:
    return key < len(row.cells) and bool(_DATUM.match(row.cells[key])) and _filled(row) >= min(2, width)


def named(pieces: Iterable[pl.DataFrame], header: Sequence[str | None], name: str) -> Iterator[pl.DataFrame]:
    """Give the cells below a header their names, without what is no data: empty rows, units and row numbers."""
    names = [given or f"column_{number}" for number, given in enumerate(header, start=1)]
    for twice, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(f"{name} has two columns named {twice!r}. Rename or remove one.")
    is_first, has_row_numbers = True, False
    for piece in pieces:
        if piece.to_series().has_nulls():
            piece = piece.filter(pl.any_horizontal(pl.all().is_not_null()))
        if is_first and len(piece):
            has_units = all(_UNIT.fullmatch(str(cell)) for cell in piece.row(0) if cell is not None)
            piece, is_first = piece[int(has_units) :], False
            has_row_numbers = _is_row_numbers(piece.to_series())
        # Spreadsheets leave empty columns behind, and pandas and R leave their row numbers.
        yield pl.DataFrame(
            [
                column.alias(names[at])
                for at, column in enumerate(piece)
                if header[at] or (column.count() and not (at == 0 and has_row_numbers and _is_whole(column)))
            ]
        )


def _is_whole(column: pl.Series) -> bool:
    return not column.cast(pl.Int64, strict=False).has_nulls()


def _is_row_numbers(column: pl.Series) -> bool:
    numbers = column.cast(pl.Int64, strict=False)
    return _is_whole(column) and numbers.first() in (0, 1) and bool((numbers.diff() == 1).all())

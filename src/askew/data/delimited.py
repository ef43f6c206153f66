"""Delimited text as people save it, a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice

import numpy as np
import polars as pl

from askew.data.formulas import unguard
from askew.data.header import HEAD_ROWS, Row, find_header, named
from askew.data.lines import Lines, count_of
from askew.data.numbers import DECIMAL_FIX
from askew.data.text import no_text, without_empty, without_missing
from askew.errors import InvalidInput

# In order of preference: a file with semicolons may well have a comma on every line too.
_SEPARATORS = "\t;,|"
_HEAD_BYTES = 1 << 18
_QUOTE = ord('"')


def delimited_pieces(
    blocks: Iterator[Lines], name: str, decimal: str | None, texts: set[str]
) -> Iterator[pl.DataFrame]:
    """Give String columns, trimmed and null if empty. Those in which an apostrophe marks text are added to `texts`.

    >>> blocks = iter([Lines(0, b"Sales, by day\\n\\nday;value\\n2026-03-02; 1,5\\n")])
    >>> next(delimited_pieces(blocks, "sales.csv", None, set())).to_dicts()
    [{'day': '2026-03-02', 'value': '1,5'}]
    """
    before, data = next(blocks)
    head = _as_lines(data[: data.find(b"\n", _HEAD_BYTES) + 1 or None])
    separator = max(_SEPARATORS, key=lambda candidate: _longest_split_run(head, candidate))
    header = find_header(_first_rows(head, separator, before), name)
    body = Lines(header.end, data[len("".join(head[: header.end - before]).encode()) :])
    names = unguard(_trimmed(pl.Series(header.cells))).to_list()

    def cells(blocks: Iterable[Lines]) -> Iterator[pl.DataFrame]:
        for piece, has_apostrophes in _Splitter(name, separator, header).pieces(blocks):
            for at, column in enumerate(piece.get_columns() if has_apostrophes else ()):
                if column.str.contains("'", literal=True).any() and not (bare := unguard(column)).equals(column):
                    texts.add(names[at])
                    piece.replace_column(at, bare)
            yield piece

    pieces = named(cells(chain([body], blocks)), names, name)
    return _checking_points(pieces, name) if separator == ";" and decimal is None else pieces


def _as_lines(data: bytes) -> list[str]:
    return list(io.StringIO(data.decode(), newline=""))


def _rows(lines: Iterable[str], separator: str, before: int) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), before
    for cells in reader:
        if "".join(cells).strip():
            yield Row(start, before + reader.line_num, cells)
        start = before + reader.line_num


def _first_rows(head: list[str], separator: str, before: int = 0) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # A quote that never closes is reported when its rows are read.
        for row in islice(_rows(head, separator, before), HEAD_ROWS):
            rows.append(row)
    return rows


def _longest_split_run(head: list[str], separator: str) -> tuple[int, bool]:
    """Count consecutive rows that split. Only the true separator splits the header as well as the rows below it."""
    runs = groupby(len(row.cells) > 1 for row in _first_rows(head, separator))
    longest = max((len(list(run)) for splits, run in runs if splits), default=0)
    return longest, not longest and separator == ","  # One column alone is read as CSV.


def _trimmed(column: pl.Series) -> pl.Series:
    return without_empty(column.str.strip_chars())


class _Splitter:
    def __init__(self, name: str, separator: str, header: Row) -> None:
        self._name, self._separator, self._width = name, separator, len(header.cells)
        self._named = max(at for at, cell in enumerate(header.cells, start=1) if cell.strip())
        self._padding = [mark for mark in (b" ", b"\t", b"\v", b"\f", b"\r", b'"') if mark != separator.encode()]
        cell = rf'(?: *+"(?:[^"]|"")*+" *+|(?! *")[^{separator}\r\n]*+)'
        self._sound_row = re.compile(rf"{cell}(?:[{separator}]{cell})*+[\r\n]*")

    def pieces(self, blocks: Iterable[Lines]) -> Iterator[tuple[pl.DataFrame, bool]]:
        """Give each block's cells, and whether there is an apostrophe among them."""
        unfinished = None
        for block in blocks:
            if unfinished:
                block, unfinished = Lines(unfinished.before, unfinished.data + block.data), None
            if (cells := self._split_regular(block.data)) is None:
                cells, unfinished = self._split_irregular(block)
            if not block.data.isascii() or any(mark in block.data for mark in self._padding):
                cells = pl.DataFrame(list(map(_trimmed, cells)))
            yield cells, b"'" in block.data
        if unfinished:
            raise self._unclosed(unfinished.before)

    def _split_regular(self, data: bytes) -> pl.DataFrame | None:
        """Split at full speed, or return None if the text is irregular in a way that polars would refuse or hide."""
        separator, has_quotes = self._separator, b'"' in data
        if data.endswith((b"\n\n", b"\n\r\n")):
            data = data.rstrip(b"\r\n")
        if b"\n" not in data or (has_quotes and not self._has_sound_quotes(data)):
            return None
        try:
            cells = pl.read_csv(data, has_header=False, infer_schema=False, separator=separator)
        except pl.exceptions.PolarsError:
            return None
        # Polars pads short rows, so count the separators that should be there.
        quoted = sum(int(one.str.count_matches(separator, literal=True).sum()) for one in cells) if has_quotes else 0
        if count_of(separator, data) - quoted != cells.height * (cells.width - 1) or cells.width < self._named:
            return None
        columns = cells.get_columns()
        if any(column.count() for column in columns[self._width :]):
            return None
        columns += [no_text(len(cells))] * (self._width - cells.width)
        return pl.DataFrame({str(at): column for at, column in enumerate(columns[: self._width])})

    def _has_sound_quotes(self, data: bytes) -> bool:
        """Say whether each quote opens a cell, closes one, or is doubled inside one."""
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes, may_border = np.flatnonzero(text == _QUOTE), np.zeros(256, np.bool_)
        may_border[list(b'"\r\n' + self._separator.encode())] = True
        neighbours = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
        return len(quotes) % 2 == 0 and bool(may_border[neighbours].all())

    def _split_irregular(self, block: Lines) -> tuple[pl.DataFrame, Lines | None]:
        """Split row by row, or name the line that cannot be. Also return the lines of a row that has not ended."""
        lines, width, line = _as_lines(block.data), self._width, block.before
        rows, unfinished = [], None
        try:
            # A quote that is still open at the end swallows the extra line.
            for start, end, cells in _rows([*lines, "end"], self._separator, block.before):
                if end - start > 1:
                    text = "".join(lines[start - block.before : end - block.before])
                    if end > block.before + len(lines):
                        unfinished = Lines(start, text.encode())
                    # Otherwise two stray quotes would make one cell of all the rows between them.
                    elif not self._sound_row.fullmatch(text):
                        raise self._unclosed(start)
                if end > block.before + len(lines):
                    break
                if len(cells) != width:
                    cells = self._fitted(cells, start)
                rows.append(cells)
                line = end
        except csv.Error:
            raise self._unclosed(line, f" in {csv.field_size_limit():,} characters") from None
        columns = zip(*rows, strict=True) if rows else [()] * width
        cells_by_column = {str(at): pl.Series(column, dtype=pl.String) for at, column in enumerate(columns)}
        return pl.DataFrame(cells_by_column).select(pl.all().replace("", None)), unfinished

    def _fitted(self, cells: list[str], before: int) -> list[str]:
        width, separator = self._width, self._separator
        if len(cells) < self._named or "".join(cells[width:]).strip():
            fix = f"Quote cells that hold {separator!r}." if len(cells) > width else "Complete or remove that line."
            raise InvalidInput(
                f"Line {before + 1} of {self._name} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} where "
                f"the header has {width}: {separator.join(cells)[:80]!r}. {fix}"
            )
        return cells[:width] + [""] * (width - len(cells))

    def _unclosed(self, before: int, within: str = "") -> InvalidInput:
        return InvalidInput(
            f"A quote opens on line {before + 1} of {self._name} and is never closed{within}. Close or remove it."
        )


def _checking_points(pieces: Iterable[pl.DataFrame], name: str) -> Iterator[pl.DataFrame]:
    """Semicolons come from countries where 1.234 is over a thousand, which the column alone would not show."""
    examples: dict[str, str] = {}
    cleared: set[str] = set()
    for piece in pieces:
        for column in (column for column in piece if column.name not in cleared):
            if not without_missing(column).str.contains(r"^-?(?:\d{1,3}|[1-9]\d{0,2}\.\d{3})$").all():
                cleared.add(column.name)
            elif len(pointed := column.filter(column.str.contains(r"\d\."))):
                examples.setdefault(column.name, pointed[0])
        yield piece
    for column_name in (one for one in examples if one not in cleared):
        raise InvalidInput(
            f"In column {column_name!r} of {name}, the point in {examples[column_name]!r} may mark thousands or "
            f"decimals. {DECIMAL_FIX}"
        )

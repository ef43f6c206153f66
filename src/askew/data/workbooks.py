"""A sheet of an xlsx workbook, as a table."""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.header import HEAD_ROWS, Row, find_header, named
from askew.errors import InvalidInput, suggest

# A cell that holds only a time of day lies on day zero, of which there are two.
_DAY_ZERO = r"^(?:1899-12-3[01]|1904-01-01) (\d\d:)"
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def workbook_pieces(data: bytes, name: str, wanted: str | None) -> Iterator[pl.DataFrame]:
    """Columns of numbers are numeric, and the others are text, with dates in ISO 8601."""
    try:
        archive, book = zipfile.ZipFile(io.BytesIO(data)), fastexcel.read_excel(data)
        sheet = _chosen(book, name, wanted)
        where, text = f"the sheet {sheet.name!r} of {name}", _as_text(sheet)
        header = find_header(_first_rows(text), where)
        cells = _exact(book, sheet.name, text, header.end)
        _fill_merged(cells, archive, sheet, header.end)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        raise InvalidInput(
            f"{name} is not a whole xlsx workbook. Save it as one with no password, or unpack it if it is a zip file."
        ) from None
    return named([cells], [cell or None for cell in header.cells], where)


def _chosen(book: fastexcel.ExcelReader, name: str, wanted: str | None) -> fastexcel.ExcelSheet:
    def load(title: str) -> fastexcel.ExcelSheet:
        return book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")

    if wanted is not None:
        for title in book.sheet_names:
            if title.casefold() == wanted.casefold():
                return load(title)
        raise InvalidInput(f"{name} has no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
    filled = [sheet for sheet in map(load, book.sheet_names) if sheet.width and sheet.visible == "visible"]
    # A sheet of notes has one column.
    tables = [sheet for sheet in filled if sheet.width > 1] or filled
    if not tables:
        raise InvalidInput(f"{name} is empty. Check the export that made it.")
    if len(tables) > 1:
        raise InvalidInput(f"{name} has several sheets. Choose with --sheet: {', '.join(one.name for one in tables)}.")
    return tables[0]


def _as_text(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    return sheet.to_polars().select(pl.all().str.strip_chars().str.replace(_DAY_ZERO, "$1").replace("", None))


def _first_rows(text: pl.DataFrame) -> list[Row]:
    rows = (Row(at, at + 1, [cell or "" for cell in row]) for at, row in enumerate(text.iter_rows()) if any(row))
    return list(islice(rows, HEAD_ROWS))


def _exact(book: fastexcel.ExcelReader, title: str, text: pl.DataFrame, first_row: int) -> pl.DataFrame:
    """Give the rows below the header with their numbers as stored: as text, they were rounded to nine decimals."""
    text = text[first_row:]
    if text.is_empty():
        return text
    numbers = text.cast(pl.Float64, strict=False)
    # Left to itself, fastexcel refuses some mixtures of types.
    texts: dict[str | int, Any] = {one.name: "string" for one in numbers if one.count() < text[one.name].count()}
    typed = book.load_sheet(title, header_row=None, skip_rows=first_row, schema_sample_rows=None, dtypes=texts or None)
    columns, stored = [], None
    for at, (column, rounded, own) in enumerate(zip(text, numbers, typed.to_polars(), strict=True)):
        if own.dtype.is_numeric() and own.count() == column.count():
            column = own.alias(column.name)
        elif rounded.count():
            if stored is None:
                stored = book.load_sheet(title, header_row=None, skip_rows=first_row, dtypes="float").to_polars()
            exact = stored.to_series(at)
            column = column.zip_with((rounded == exact).fill_null(True), exact.cast(pl.String))
        columns.append(column)
    return pl.DataFrame(columns)


def _fill_merged(cells: pl.DataFrame, archive: zipfile.ZipFile, sheet: fastexcel.ExcelSheet, first_row: int) -> None:
    """A cell that is merged downwards holds for all its rows. Fastexcel gives it for the first, and lists no merges."""
    entry = next(
        one
        for one in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        if one.get("name") == sheet.name
    )
    links = {one.get("Id"): one.attrib for one in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
    target = next(links[value]["Target"] for key, value in entry.items() if key.endswith("}id"))
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    places = {column.absolute_index: column.index for column in sheet.selected_columns}
    sources: dict[int, Ints] = {}
    for letters, top, bottom in _MERGED.findall(xml, max(xml.find(b"mergeCell"), 0)):
        number = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters))) - 1
        if number in places and (start := int(top) - 1 - first_row) >= 0:
            if places[number] not in sources:
                sources[places[number]] = np.arange(len(cells))
            sources[places[number]][start : int(bottom) - first_row] = start
    for at, rows in sources.items():
        cells.replace_column(at, cells.to_series(at).gather(rows))

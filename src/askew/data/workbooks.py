"""A sheet of an xlsx workbook, as a table."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.cells import to_text
from askew.data.header import HEAD_ROWS, Row, find_header, named
from askew.errors import InvalidInput, suggest

# A cell that holds only a time of day lies on day zero, of which there are two.
_DAY_ZERO = r"^(?:1899-12-3[01]|1904-01-01) (\d\d:)"
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]{1,3})(\d{1,7})")[^>]*(?<!/)>')
_FAULTY = re.compile(
    rb'(?=<[^>]*? t="e")' + _FILLED.pattern + rb"(?:<(?:\w+:)?f\b[^<]*(?:</[^<]*)?)?<(?:\w+:)?v>([^<]*)"
)
_FAR_RIGHT = re.compile(rb' r="[A-Z]{2}')
# What the readers of the archive, of its XML and of the sheets make of damage.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, LookupError, OSError),
    *(ElementTree.ParseError, fastexcel.FastExcelError, StopIteration),
)
LARGEST_UNPACKED = 2 << 30
MOST_CELLS = 100_000_000


def workbook_pieces(data: bytes, name: str, wanted: str | None) -> Iterator[pl.DataFrame]:
    """Columns of numbers are numeric, and the others are text, with dates in ISO 8601."""
    try:
        _check_size(archive := zipfile.ZipFile(io.BytesIO(data)), name)
        sheet = _chosen(book := fastexcel.read_excel(data), name, wanted)
        where, text = f"the sheet {sheet.name!r} of {name}", _as_text(sheet)
        header = find_header(_first_rows(text), where)
        cells = _exact(book, sheet.name, text, header.end)
        xml, places = _xml_of(archive, sheet), {one.absolute_index: one.index for one in sheet.selected_columns}
        _fill_errors(cells, xml, places, header.end)
        _fill_merged(cells, xml, places, header.end)
    except InvalidInput:
        raise
    except _DAMAGE:
        raise InvalidInput(
            f"{name} is not a whole xlsx workbook. Save it as one with no password, or unpack it if it is a zip file."
        ) from None
    return named([cells], [cell or None for cell in header.cells], where)


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is loaded as a whole rectangle, so one stray cell in a far corner could take all memory."""
    if sum(one.file_size for one in archive.infolist()) > LARGEST_UNPACKED:
        raise InvalidInput(f"{name} unpacks to over {LARGEST_UNPACKED >> 30} GiB. Save it as CSV.")
    for xml in (archive.read(part) for part in archive.namelist() if "worksheets/" in part):
        if _FAR_RIGHT.search(xml) and (filled := _FILLED.findall(xml)):
            letters, row = max({one for one, _ in filled}, key=_column_number), max(int(one) for _, one in filled)
            if (_column_number(letters) + 1) * row > MOST_CELLS:
                raise InvalidInput(
                    f"A sheet of {name} reaches to column {letters.decode()} and row {row:,}, which is over "
                    f"{MOST_CELLS:,} cells. Clear the stray cells, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return int(sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))) - 1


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


def _xml_of(archive: zipfile.ZipFile, sheet: fastexcel.ExcelSheet) -> bytes:
    entry = next(
        one
        for one in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        if one.get("name") == sheet.name
    )
    links = {one.get("Id"): one.attrib for one in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))}
    target = next(links[value]["Target"] for key, value in entry.items() if key.endswith("}id"))
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _fill_errors(cells: pl.DataFrame, xml: bytes, places: Mapping[int, int], first_row: int) -> None:
    """Fastexcel leaves a cell such as #DIV/0! empty. As text it fares as it would in the sheet's CSV."""
    errors: dict[int, dict[int, str]] = {}
    for letters, row, text in _FAULTY.findall(xml) if b' t="e"' in xml else ():
        if (number := _column_number(letters)) in places and 0 <= (at := int(row) - 1 - first_row) < len(cells):
            errors.setdefault(places[number], {})[at] = text.decode()
    for place, own in errors.items():
        cells.replace_column(place, to_text(cells.to_series(place)).clone().scatter(list(own), list(own.values())))


def _fill_merged(cells: pl.DataFrame, xml: bytes, places: Mapping[int, int], first_row: int) -> None:
    """A cell that is merged downwards holds for all its rows. Fastexcel gives it for the first, and lists no merges."""
    sources: dict[int, Ints] = {}
    for letters, top, bottom in _MERGED.findall(xml, max(xml.find(b"mergeCell"), 0)):
        if (number := _column_number(letters)) in places and (start := int(top) - 1 - first_row) >= 0:
            if places[number] not in sources:
                sources[places[number]] = np.arange(len(cells))
            sources[places[number]][start : int(bottom) - first_row] = start
    for at, rows in sources.items():
        cells.replace_column(at, cells.to_series(at).gather(rows))

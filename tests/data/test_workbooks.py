import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter

from askew.data.cells import to_labels, to_numbers, to_times
from askew.data.columns import time_cells, time_columns_of
from askew.data.time import parse_time
from askew.errors import InvalidInput
from tests.support.tables import read_table

NINE = datetime.fromisoformat("2026-03-02T09:00:04.250")


def workbook(path, sheets, merges=(), **options):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"} | options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for cells, text in merges:
                sheet.merge_range(cells, text)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    return path


@pytest.mark.parametrize("date_1904", [False, True])
def test_a_sheet_with_a_title_gives_its_cells_as_they_are_stored(tmp_path, date_1904):
    rows = [
        ["Load by host"],
        ["Exported:", NINE],
        [],
        ["When", "Load", "Rate", "Host"],
        [NINE, 1.234, 1.5e-12, "007"],
        [],
        [date(2026, 3, 3), 987, "N/A", 7],
        ["2026-03-04 10:00", None, 0.123456789012, " NA "],
    ]
    table = read_table(workbook(tmp_path / "a.xlsx", {"Data": rows}, date_1904=date_1904))
    assert to_times(table["When"]).to_list() == [parse_time(one) for one in (NINE, "2026-03-03", "2026-03-04T10:00")]
    assert to_numbers(table["Load"]).to_list() == [1.234, 987, None]
    assert to_numbers(table["Rate"]).to_list() == [1.5e-12, None, 0.123456789012]
    assert to_labels(table["Host"]).to_list() == ["007", "7", "NA"]


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    rows = [["Date", "Time", "Load"], *([date(2026, 3, 2), time(hour, 30), hour] for hour in range(4))]
    merges = [("A1:D1", "Title"), ("A3:A4", "web-a"), ("A5:A6", "web-b")]
    table = read_table(workbook(tmp_path / "a.xlsx", {"Data": rows}, merges))
    assert table["column_1"].to_list() == ["web-a", "web-a", "web-b", "web-b"]
    assert to_times(time_cells(table, time_columns_of(table, None)))[3] == parse_time("2026-03-02T03:30")


def test_a_column_may_mix_any_types(tmp_path):
    rows = [["date", "note"], *([NINE, note] for note in (True, NINE, 1.5, "a"))]
    notes = read_table(workbook(tmp_path / "a.xlsx", {"Data": rows}))["note"]
    assert notes.to_list() == ["true", "2026-03-02 09:00:04.250", "1.5", "a"]


def test_the_sheet_is_the_only_table_or_the_one_that_is_named(tmp_path):
    sheets = {"Notes": [["Made by the night shift"]], "Blank": [], "March": [["date", "load"], [NINE, 3]]}
    assert read_table(workbook(tmp_path / "a.xlsx", sheets))["load"].to_list() == [3]
    path = workbook(tmp_path / "b.xlsx", sheets | {"April": [["date", "load"], [NINE, 4]]})
    with pytest.raises(InvalidInput, match="--sheet: March, April"):
        read_table(path)
    assert read_table(path, sheet="april")["load"].to_list() == [4]
    with pytest.raises(InvalidInput, match="Did you mean 'April'"):
        read_table(path, sheet="Aprl")
    with pytest.raises(InvalidInput, match=r"sheet 'Blank' .* has no header"):
        read_table(path, sheet="Blank")


def test_an_error_reads_as_it_would_in_the_sheets_csv(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["date", "share", "load"], *(["2026-03-02", 0.1234567890123, 2] for _ in range(3))]):
            sheet.write_row(at, 0, row)
        sheet.write_formula("B3", "=1/0", value="#DIV/0!")
        sheet.write_formula("C4", "=NA()", value="#N/A")
    table = read_table(path)
    assert table["share"].to_list() == ["0.1234567890123", "#DIV/0!", "0.1234567890123"]
    assert to_numbers(table["load"]).to_list() == [2, 2, None]
    with pytest.raises(InvalidInput, match="row 2: '#DIV/0!' is not a number"):
        to_numbers(table["share"])


def test_a_stray_cell_in_the_far_corner_is_refused_before_the_sheet_is_loaded(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["date", "load"])
        sheet.write("XFD10000", 1)
    with pytest.raises(InvalidInput, match="column XFD and row 10,000"):
        read_table(path)


def test_a_sheet_that_the_workbooks_own_list_names_otherwise_is_damage(tmp_path):
    sound = workbook(tmp_path / "a.xlsx", {"a b": [["date", "load"], [NINE, 3]]})
    with zipfile.ZipFile(sound) as old, zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            # One XML reader takes the tab for a space, and the other does not.
            new.writestr(name, old.read(name).replace(b'name="a b"', b'name="a\tb"'))
    with pytest.raises(InvalidInput, match="not a whole xlsx workbook"):
        read_table(path)

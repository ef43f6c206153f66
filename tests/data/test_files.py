import gzip
import io
import re
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from askew.data.cells import to_labels, to_numbers, to_times
from askew.data.columns import Choices, sample_roles
from askew.data.files import READABLE
from askew.data.saving import check_writable, write_table
from askew.errors import InvalidInput, Unavailable
from tests.support.tables import read_table

CLEAN = "date,value,host\n2026-03-01,1,007\n2026-03-02,,b\n2026-03-03,3,\n"
CELLS = {"date": ["2026-03-01", "2026-03-02", "2026-03-03"], "value": ["1", None, "3"], "host": ["007", "b", None]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name).to_dict(as_series=False)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("host,", "host"),
    "title": "Load, by day\nExported 2026-03-04\n\n" + CLEAN,
    "padded title": "2026 report,,\nExported:,2026-03-04,\n" + CLEAN,
    "title as wide as the table": "Load, by day, by host\n" + CLEAN,
    "comment": "# date,value,host\n" + CLEAN,
    "groups above the header": "When,What,Where\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "row numbers": ",date,value,host\n0,2026-03-01,1,007\n1,2026-03-02,,b\n2,2026-03-03,3,\n",
    "space before a quote": CLEAN.replace(",b", ', "b"'),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "units": CLEAN.replace("host\n", "host\n(UTC),(ms),\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(read, form):
    assert read(SAVED[form]) == CELLS


def test_the_separator_is_the_one_that_splits_the_header(read):
    assert read("t;load, mean\n1;1,5\n2;2,5\n") == {"t": ["1", "2"], "load, mean": ["1,5", "2,5"]}
    assert read("t,tags\n1,a;b\n2,c;d\n") == {"t": ["1", "2"], "tags": ["a;b", "c;d"]}


def test_odd_cells_and_headers_survive(read):
    assert read('t,note\n1,"a,\r\n""b"""\n2,5" disk\n')["note"] == ['a,\r\n"b"', '5" disk']
    assert read("t,1,2\n5,6,7\n") == {"t": ["5"], "1": ["6"], "2": ["7"]}
    assert read(",value\n2026-03-01,1\n") == {"column_1": ["2026-03-01"], "value": ["1"]}
    assert read("t\n2026-03-01\n") == {"t": ["2026-03-01"]}
    assert read("t,value") == {"t": [], "value": []}


@pytest.mark.parametrize("first", ["NA,NA,a", "soon,high,a", "2026-03-01,,"])
def test_a_first_row_without_numbers_is_not_taken_for_the_header(read, first):
    table = read(f"date,value,host\n{first}\n2026-03-02,1,b\n2026-03-03,1,b\n")
    assert list(table) == ["date", "value", "host"]
    assert table["date"] == [first.split(",")[0], "2026-03-02", "2026-03-03"]


@pytest.mark.parametrize("ending", [ending for ending in READABLE if ending not in (".parquet", ".xlsx")])
def test_every_text_ending_reads(read, ending):
    content = b'\xef\xbb\xbf{"t": "1"}\r\n\r\n{"t": "2"}\r\n' if "json" in ending else b"t\n1\n2\n"
    content = gzip.compress(content) if ending.endswith(".gz") else content
    assert read(content, "a[1]*" + ending.upper()) == {"t": ["1", "2"]}


def test_another_encoding_is_read_when_it_is_named(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        (tmp_path / "a.csv").write_text("t,town\n1,Zürich\n", encoding)
        with pytest.raises(InvalidInput, match="--encoding"):
            read_table(tmp_path / "a.csv")
        assert read_table(tmp_path / "a.csv", encoding=encoding).rows() == [("1", "Zürich")]
    with pytest.raises(InvalidInput, match="no encoding 'hex'"):
        read_table(tmp_path / "a.csv", encoding="hex")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet", "excel"])
def test_standard_input_may_hold_any_format(monkeypatch, form, pack):
    content = io.BytesIO()
    getattr(pl.DataFrame(CELLS), f"write_{form}")(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(content.getvalue()))))
    assert read_table("-").to_dict(as_series=False) == CELLS


def test_no_cell_becomes_a_formula_whatever_the_spreadsheet_splits_at(tmp_path):
    texts = ["=1", " =1", "a;=1", 'a;"=1', "a\t@b", "a\n+1", "a\r-1", "\uff1d1"]
    write_table([pl.DataFrame({"=name": texts})], tmp_path / "a.csv")
    cells = re.split(r"[,;\t\r\n]", (tmp_path / "a.csv").read_text())
    assert [cell for cell in cells if cell.strip('" ').startswith(tuple("=+-@\uff1d"))] == []


def test_json_types_come_from_every_line(read):
    assert read('{"t": "a"}\r{"t": "b"}\r', "table.jsonl") == {"t": ["a", "b"]}
    table = read('{"value": 1}\n' * 500 + '{"value": 2.5, "host": "a"}\n', "table.jsonl")
    assert (table["value"][-1], table["host"][-1]) == (2.5, "a")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", ",,\n", "no header"),
        ("a.csv", "2026-03-01,1\n2026-03-02,2\n", "no header: line 1"),
        ("a.csv", "t,v,v\n1,2,3\n", "two columns named 'v'"),
        ("a.csv", "Title\n" + CLEAN + "2026-03-04,4\n", "Line 6 .* 2 cells where the header has 3"),
        ("a.csv", "t,v\n1,1,5\n2,2,5\n", "Line 2 .* 3 cells where the header has 2"),
        ("a.csv", 't,v,w\n1,"a,b",c\n2,d\n', "Line 3 .* 2 cells"),
        ("a.csv", 't,v\n1,a\n2,"b\n3,c\n', "quote opens on line 3"),
        ("a.csv", "t;v\n1;1.234\n2;2.500\n", "'1.234' may mark thousands or decimals"),
        ("a.csv", "t,v\n1,Zürich\n".encode("latin-1"), r"not UTF-8 text \(line 2\)"),
        ("a.csv", CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("a.csv.gz", CLEAN, "not a whole gzip"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip"),
        ("a.parquet", CLEAN, "not a whole Parquet"),
        ("a.parquet", "", "not a whole Parquet"),
        ("a.jsonl", '{"t": 1}\n{"t": \n', "Line 2 .* not a JSON object"),
        ("a.jsonl", '{"t": 1}\n{"t": NaN}\n', "Line 2 .* null for a missing value"),
        ("a.xlsx", "", "not a whole xlsx"),
        ("a.csv", 't,v\n1,"a\n2,b\n3,"c\n', "quote opens on line 2"),
        ("a.csv", "t,*\n1,2\n", "reads as a pattern"),
        ("a.json", '[{"t": 1}]', "Write one object a line"),
    ],
)
def test_unreadable_files_name_the_cause(read, name, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, name)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(InvalidInput, match="is a folder"):
        read_table(tmp_path)
    with pytest.raises(InvalidInput, match="no file"):
        read_table(tmp_path / "missing.csv")
    with pytest.raises(InvalidInput, match="no folder"):
        check_writable(tmp_path / "missing" / "out.csv")
    with pytest.raises(InvalidInput, match="End its name in"):
        check_writable(tmp_path / "out.txt")


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, ending):
    labels = ["a;=1", "a;'=1", "a\n-b", "1,5", "'1,5 ", "\uff1d1", "a\0"]
    labels += ["=1+1", "+a", "-5", "@a", "\ta", "\ra", "'=a", "'a", " a ", "a '", " ", "'", 'a,"b"\n;c', "007", ""]
    rng = np.random.default_rng(7)
    values = rng.normal(size=len(labels)) * 10.0 ** rng.integers(-300, 300, len(labels))
    times = 1_772_442_004_000_000_000 + np.arange(len(labels)) * 500_000_001
    frame = pl.DataFrame({"t": times, "value": [*values[:-1], np.nan], "=host": labels})
    frame = frame.with_columns(pl.col("t").cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone("Asia/Kolkata"))
    (tmp_path / "[a]*").mkdir()
    path = tmp_path / "[a]*" / f"out{ending}"

    assert write_table(iter([frame[:0], frame[:4], frame[4:]]), path) == len(labels)

    table = read_table(path)
    assert to_times(table["t"]).to_list() == times.tolist()
    assert to_numbers(table["value"]).to_list() == [*values[:-1], None]
    assert to_labels(table["=host"]).to_list() == labels
    assert list(path.parent.iterdir()) == [path]


def test_csv_text(tmp_path):
    times = pl.Series([datetime(2026, 3, 2, 9, 0, 4, micros, UTC) for micros in (0, 500_000)]).dt.cast_time_unit("ns")
    hosts = pl.Series(["=A1", "a"], dtype=pl.Categorical)
    frame = pl.DataFrame({"t": times, "local": times.dt.convert_time_zone("CET"), "-v": [-1.5, np.nan], "host": hosts})
    write_table([frame], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "t,local,'-v,host",
        "2026-03-02T09:00:04Z,2026-03-02T10:00:04+01:00,-1.5,'=A1",
        "2026-03-02T09:00:04.500Z,2026-03-02T10:00:04.500+01:00,,a",
    ]


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_an_empty_table_keeps_its_columns(tmp_path, ending):
    assert write_table([pl.DataFrame(schema={"host": pl.String, "value": pl.Float64})], tmp_path / f"a{ending}") == 0
    assert read_table(tmp_path / f"a{ending}").to_dict(as_series=False) == {"host": [], "value": []}


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
def test_a_failed_write_leaves_the_old_file(tmp_path, ending):
    def frames():
        yield pl.DataFrame({"value": [1.0]})
        raise Unavailable("gone")

    path = tmp_path / f"out{ending}"
    path.write_text("old")
    with pytest.raises(Unavailable):
        write_table(frames(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("odd", "fields"),
    [
        ("true", {"x": "true"}),
        ('[3, "é"]', {"x": '[3,"é"]'}),
        ('{"v": 3.0}', {"x": None, "x_v": "3"}),
        ("9007199254740993", {"x": "9007199254740993"}),
    ],
)
def test_one_odd_value_in_json_lines_leaves_every_value_as_written(tmp_path, odd, fields):
    path = tmp_path / "events.jsonl"
    path.write_text(f'{{"x": 20.5}}\n\n{{"x": {odd}}}\n', encoding="utf-8")
    table = read_table(path)
    assert (table["x"][0], table.row(1, named=True)) == ("20.5", fields)


def test_a_wide_file_may_have_a_column_called_value():
    table = pl.DataFrame({"timestamp": ["2026-03-02"], "value": [16], "temp": [0.24]})
    assert sample_roles(table, Choices(wide=True)).values == ["value", "temp"]


def test_json_lines_read_the_same_beside_an_odd_value(read):
    assert read('{"x": 1e16}\n{"x": 0.5}\n', "a.jsonl") == {"x": ["10000000000000000", "0.5"]}
    for odd in ("", '{"x": 1e16}\n'):
        with pytest.raises(InvalidInput, match="named 'a_b'"):
            read('{"a_b": 1, "a": {"b": 2}}\n' + odd, "a.jsonl")

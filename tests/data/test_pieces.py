"""A table means the same however it is cut into pieces."""

import json
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from askew.data import lines, sorting
from askew.data.columns import Choices
from askew.data.files import TableSource
from askew.data.intake import Intake
from askew.data.saving import write_table
from askew.data.stacking import joined
from askew.data.time import HOUR, MINUTE, SECOND, parse_time
from askew.errors import InvalidInput
from tests.data.test_files import CELLS, SAVED
from tests.support.tables import read_table

BERLIN = "Europe/Berlin"
EPOCH = 1_773_497_104


@pytest.fixture(params=[97, 260, 1 << 20], ids=["tiny", "small", "whole"])
def take(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)

    def take(content, kind="samples", name="a.csv", decimal=None, **choices):
        (tmp_path / name).write_bytes(content.encode())
        intake = Intake(TableSource(tmp_path / name, decimal=decimal), Choices(**choices))
        pieces, rows = zip(*getattr(intake, kind)(), strict=True)
        return joined(pieces)[np.concatenate(rows).argsort(kind="stable")]

    return take


def table(times=None, values=None):
    count = len(times or values)
    rows = zip(times or range(EPOCH, EPOCH + count), values or [1] * count, strict=True)
    return "time\tload\n" + "".join(f"{time}\t{value}\n" for time, value in rows)


def json_lines(rows):
    return "".join(json.dumps({"time": EPOCH + at} | row) + "\n" for at, row in enumerate(rows))


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1.234", "1,5", [1234, 1.5]),
        ("1.234", "1.5", [1.234, 1.5]),
        ("1,234", "1,5", [1.234, 1.5]),
        ("1,234", "1.5", [1234, 1.5]),
        ("1.234", "7", [1.234, 7]),
        ("1,5", "1.234", [1.5, 1234]),
        ("1.5", "1,234", [1.5, 1234]),
    ],
)
def test_any_row_settles_the_decimal_mark(take, early, late, expected):
    values = take(table(values=[early] * 40 + ["3"] * 40 + [late]))["value"]
    assert values.to_list() == [expected[0]] * 40 + [3] * 40 + [expected[1]]


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        ("1.5", "2,5", "row 41: '2,5' and '1.5'"),
        ("2,5", "1.5", "row 1: '2,5' and '1.5'"),
        ("1.234", "987", "row 1: '1.234' is ambiguous.* --decimal"),
        ("987", "1,234", "row 41: '1,234' is ambiguous.* --decimal"),
        ("1", "12 ms", "row 41: '12 ms' is not a number"),
    ],
)
def test_numbers_that_disagree_are_refused(take, early, late, message):
    with pytest.raises(InvalidInput, match=message):
        take(table(values=[early] * 40 + [late]), value=["load"])


def test_an_option_settles_the_decimal_mark(take):
    content = table(values=["1.234"] * 40 + ["12"]).replace("\t", ";")
    with pytest.raises(InvalidInput, match="--decimal"):
        take(content)
    assert [take(content, decimal=mark)["value"][0] for mark in ("point", "comma")] == [1.234, 1234]
    assert take(content + f"{EPOCH};1.5\n")["value"][0] == 1.234
    with pytest.raises(InvalidInput, match=r"row 42: '1\.5' is no number with a decimal comma"):
        take(content + f"{EPOCH};1.5\n", decimal="comma")


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("03/04/2026", "13/04/2026", "2026-04-03"),
        ("03/04/2026", "04/13/2026", "2026-03-04"),
        ("13/04/26", "14/04/26", "2026-04-13"),
        ("2026-03-04", "5 March 2026", "2026-03-04"),
        ("2026031414", "2026031499", "2034-03-15T10:30:14"),
    ],
)
def test_any_row_settles_the_form_of_the_times(take, early, late, expected):
    assert take(table([early] * 40 + [late]))["timestamp"][:40].to_list() == [parse_time(expected)] * 40


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        ("13/04/2026", "04/13/2026", "day first, but '04/13/2026'"),
        ("03/04/2026", "04/04/2026", "row 1: .* --date-order"),
        ("26/03/01", "26/03/02", "day or the year first"),
        (EPOCH, EPOCH * 1000, "outside the years|one unit"),
        (EPOCH * 1000, EPOCH, "row 41: .* one unit"),
        (20260314, EPOCH, "row 41: .* yyyymmdd"),
        ("2026-03-14", EPOCH, "row 41: .* is not a time"),
        (EPOCH, "2026-03-14", "row 41: .* is not a time"),
        ("2026-03-29 01:30", "2026-03-29 02:30", "row 41: .* never happened"),
        ("2026-10-25 01:30", "2026-10-25 02:30", "row 41: .* happened twice"),
    ],
)
def test_times_that_disagree_are_refused(take, early, late, message):
    with pytest.raises(InvalidInput, match=message):
        take(table([early] * 40 + [late] * 30), timezone=BERLIN)


@pytest.mark.parametrize("step", [10 * MINUTE, HOUR])
@pytest.mark.parametrize("layout", ["newest first", "by time", "by series"])
def test_the_repeated_hour_may_span_pieces(take, step, layout):
    start = parse_time("2029-10-27T22:00Z")
    one = list(range(start, start + 5 * HOUR, step))
    instants = {"newest first": sorted(one * 5)[::-1], "by time": sorted(one * 5), "by series": one * 5}[layout]
    clock = [f"{datetime.fromtimestamp(time // SECOND, ZoneInfo(BERLIN)):%d.%m.%Y %H:%M}" for time in instants]
    clock[-1], instants[-1] = "", None
    if step == HOUR:  # A row without a time would unbalance the hours.
        clock[-1], instants[-1] = "2029-10-27T12:00Z", start - 10 * HOUR
    assert take(table(clock), timezone=BERLIN)["timestamp"].to_list() == instants


def test_times_that_many_rows_share_are_refused_at_their_own_row(tmp_path):
    (tmp_path / "a.csv").write_text(table(["2026-03-14"] * 3000 + ["", "2026-03-15", "soon"]))
    with pytest.raises(InvalidInput, match="row 3003: 'soon'"):
        list(Intake(TableSource(tmp_path / "a.csv"), Choices()).samples())


def test_a_column_that_begins_late_gets_the_role_that_it_would_have_had(take):
    for blank in ("", "NA"):
        content = "time,cpu,disk\n" + f"{EPOCH},1,{blank}\n" * 40 + f"{EPOCH},1,2\n"
        with pytest.raises(InvalidInput, match="Several columns hold numbers"):
            take(content)
        assert take(content, wide=True).drop("timestamp", "disk", strict=False).rows() == [("cpu", 1)] * 41 + [
            ("disk", 2)
        ]
    rows = [{"cpu": 1}] * 20 + [{"disk": 2.5, "tags": {"host": 7}}]
    assert take(json_lines(rows), name="a.jsonl", value=["disk"], ignore=["cpu"]).rows() == [
        ((EPOCH + 20) * SECOND, "disk", 2.5, "7")
    ]


def test_a_measurement_with_few_digits_is_not_taken_for_a_label(tmp_path):
    (tmp_path / "a.csv").write_text("time,cpu,disk\n" + "".join(f"{EPOCH + at},1,{at % 50}\n" for at in range(500)))
    with pytest.raises(InvalidInput, match="--id disk"):
        list(Intake(TableSource(tmp_path / "a.csv"), Choices(value=["cpu"])).samples())
    ((samples, _),) = Intake(TableSource(tmp_path / "a.csv"), Choices(id=["disk"])).samples()
    assert samples["disk"].n_unique() == 50


def test_a_time_of_day_beside_a_date_is_not_taken_for_a_label(take):
    content = "Datum;Uhrzeit;Last\n" + "14.03.2026;09:30;1\n" * 20
    with pytest.raises(InvalidInput, match=r"--time 'Datum\+Uhrzeit'"):
        take(content)
    assert take(content, time="Datum+Uhrzeit").unique().rows() == [(parse_time("2026-03-14T09:30"), "Last", 1)]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1.234", "2,5", [1234, 2.5]),
        ("1,5", "soon", ["1,5", "soon"]),
        ("1.10", "2", ["1.10", "2"]),
        ("1,5", "007", ["1,5", "007"]),
    ],
)
def test_a_field_is_numbers_or_text_throughout(take, early, late, expected):
    fields = take(table(values=[early] * 40 + [late]), "events")["load"]
    assert fields.to_list() == [expected[0]] * 40 + [expected[1]]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_exported_text_that_looks_like_local_numbers_stays_text(take, tmp_path, name):
    events = pl.DataFrame({"timestamp": "2026-03-14", "size": ["1.234"] * 20 + ["2,5"]})
    write_table([events], tmp_path / name)
    assert take((tmp_path / name).read_text(), "events", name)["size"].equals(events["size"])


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike_in_pieces(tmp_path, monkeypatch, form):
    (tmp_path / "a.csv").write_bytes(content := SAVED[form].encode())
    monkeypatch.setattr(lines, "BLOCK_BYTES", content.index(b"2026-03-03") + 4)
    assert read_table(tmp_path / "a.csv").to_dict(as_series=False) == CELLS


def test_quoted_lines_and_wide_characters_may_span_pieces(take, tmp_path):
    notes = ["é" * at + ',\r\n"x"\n' * (at % 4) + "." for at in range(60)]
    content = pl.DataFrame({"time": EPOCH, "note": notes}).write_csv(line_terminator="\r\n")
    assert take(content, "events")["note"].to_list() == notes
    line = content.count("\n") + 1
    with pytest.raises(InvalidInput, match=f"Line {line} of .* has 1 cell"):
        take(content + "1\r\n", "events")
    with pytest.raises(InvalidInput, match=f"quote opens on line {line} of"):
        take(content + '1,"a\r\n' + "2,b\r\n" * 100, "events")


@pytest.mark.parametrize("distinct_times", [1, 5, 10_000])
def test_sorting_on_disk_is_a_stable_sort(monkeypatch, distinct_times):
    monkeypatch.setattr(sorting, "_MERGED_AT_ONCE", 3)
    random = np.random.default_rng(5)
    rows = pl.DataFrame({"time": random.integers(0, distinct_times, 500), "row": range(500)})
    with closing(sorting.Sorter()) as sorter:
        for piece in rows.iter_slices(23):
            sorter.add(piece)
        assert pl.concat(sorter.merged()).rows() == sorted(rows.rows())


def test_all_measurements_that_would_be_labels_are_named_at_once(tmp_path):
    rows = "".join(f"{EPOCH + at},1,{at}.5,{at % 50},a\n" for at in range(500))
    (tmp_path / "a.csv").write_text("time,cpu,free memory,disk,host\n" + rows)
    with pytest.raises(InvalidInput, match=r"add --ignore 'free memory' --ignore disk\."):
        list(Intake(TableSource(tmp_path / "a.csv"), Choices(value=["cpu"])).samples())

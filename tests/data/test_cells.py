import math
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from askew.data.cells import is_numeric, to_labels, to_numbers, to_times
from askew.data.time import HOUR, MINUTE, SECOND, parse_time
from askew.errors import InvalidInput

BERLIN = "Europe/Berlin"
EPOCH = 1_773_497_104  # 2026-03-14T14:05:04Z


def times(cells, *options):
    result = to_times(pl.Series("t", cells), *options)
    assert (result.name, result.dtype) == ("t", pl.Int64)
    return result.to_list()


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T14:05:04Z",
        "2026-03-14T15:05:04+01:00",
        "2026-03-14 08:35:04.000-0530",
        "2026-03-14 16:05:04+02",
        "2026-03-14 15:05:04",
        " 2026-03-14t14:05:04z ",
        "2026-03-14 14:05:04 UTC",
        "2026-03-14 09:05:04 -0500 EST",
        "20260314T140504Z",
        "2026/3/14 15:05:04",
        "14.03.2026 15:05:04",
        "3/14/2026 3:05:04 PM",
        "14-Mar-26 15:05:04",
        "March 14th, 2026 at 3:05:04\u202fp.m.",
        "Sat, 14 Mar 2026 14:05:04 GMT",
        20260314150504,
        datetime(2026, 3, 14, 14, 5, 4, tzinfo=UTC),
        datetime.fromisoformat("2026-03-14 15:05:04"),
        *(kind(EPOCH * 1000**power) for power in range(4) for kind in (int, str)),
        float(EPOCH),
        f"{EPOCH}.0",
    ],
)
def test_one_instant_in_many_forms(cell):
    assert times([None, cell], BERLIN) == [None, EPOCH * SECOND]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([date(2026, 3, 14)], ["2026-03-14"]),
        (["2026-03-14", "2026-03-14 10:30", "2026-03-14T10:30Z"],) * 2,
        ([2025, 2026], ["2025-01-01", "2026-01-01"]),
        (["20260314"], ["2026-03-14"]),
        (["2026-03", "Apr 2026", "05/2026"], ["2026-03-01", "2026-04-01", "2026-05-01"]),
        (["03/04/2026", "13/04/2026"], ["2026-04-03", "2026-04-13"]),
        (["03/04/26", "13/04/26"], ["2026-04-03", "2026-04-13"]),
        (["3/4/99", "3/13/99"], ["1999-03-04", "1999-03-13"]),
        (["1/1/2026 12:00 AM", "1/1/2026 12:00 PM"], ["2026-01-01 00:00", "2026-01-01 12:00"]),
        ([EPOCH + 0.1], ["2026-03-14T14:05:04.1Z"]),
    ],
)
def test_columns_of_times(cells, expected):
    assert times(cells, BERLIN) == [parse_time(text, BERLIN) for text in expected]


def test_nanoseconds_and_empty_cells_are_kept():
    exact = EPOCH * SECOND + 123_456_789
    assert times(["2026-03-14T14:05:04.123456789Z", "2026-03-14T15:05:04+01:00"]) == [exact, EPOCH * SECOND]
    assert times(["2026-03-14T14:05:04,123456789Z", "", "NaT"]) == [exact, None, None]
    assert times([str(exact), ""]) == [exact, None]
    assert times([math.nan]) == times([None], BERLIN) == [None]
    assert times([]) == []


def test_date_order_settles_what_the_column_does_not():
    assert times(["03/04/2026"], "UTC", "dmy") == [parse_time("2026-04-03")]
    assert times(["03/04/2026"], "UTC", "mdy") == [parse_time("2026-03-04")]
    with pytest.raises(InvalidInput, match="no date in the order mdy"):
        times(["13/04/2026"], "UTC", "mdy")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2026-03-14", "Total"], "Column 't', row 2: 'Total' is not a time"),
        (["2026-03-14", "2026-02-30"], "row 2: '2026-02-30' is not a time"),
        (["2026-03-14 25:00"], "is not a time"),
        (["2026-03-14 10:00 CST"], "is not a time"),
        (["10:30:00"], "is not a time"),
        (["1.77350E+12"], "is not a time"),
        ([True], "is not a time"),
        ([str(EPOCH), str(EPOCH), "soon"], "row 3: 'soon'"),
        (["2026-03-14", "2610-03-14"], "row 2: .* outside the years"),
        (["2026-03-14", "2150-01-02"], "row 2: .* outside the years"),
        ([datetime(2610, 1, 1, tzinfo=UTC)], "outside the years"),
        ([date(1, 1, 1)], "outside the years"),
        ([EPOCH, EPOCH, EPOCH * 1000], "row 3: .* outside the years"),
        ([float(EPOCH), float(EPOCH), math.inf], "row 3: .* outside the years"),
        ([EPOCH * 1000, EPOCH * 1000, EPOCH], "row 3: .* one unit"),
        ([1, 2, 3], "row number"),
        (["46082.5"], "spreadsheet's day number"),
        ([202603], "too small"),
        ([20260314, 20261399], "row 2: .* yyyymmdd"),
        ([2026031414], "a date and an hour, or epoch seconds"),
        (["03/04/2026", "03/05/2026"], "'03/04/2026' .* --date-order dmy or mdy"),
        (["13/04/2026", "04/13/2026"], "day first, but '04/13/2026'"),
        (["26/03/01", "26/03/02"], "day or the year first"),
        (["2026-03-29 02:30"], "never happened in Europe/Berlin"),
        (["2026-10-25 01:00", "2026-10-25 02:00", "2026-10-25 03:00"], "row 2: .* happened twice"),
        ([f"2026-10-25 {clock}" for clock in ("01:30", "02:00", "02:00", "02:30", "02:30")], "happened twice"),
        ([[1]], "holds List values"),
    ],
)
def test_unreadable_times_name_the_cause(cells, message):
    with pytest.raises(InvalidInput, match=message):
        times(cells, BERLIN)


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [
        ("46091,3958333333", "excel", "2026-03-10T09:30"),
        (46082, "excel", "2026-03-01"),
        (2026031414, "s", "2034-03-15T10:30:14Z"),
        ("-1500", "ms", "1969-12-31T23:59:58.5Z"),
        ("2026-03-01", "s", "2026-03-01"),
    ],
)
def test_a_unit_settles_what_numbers_count(cell, unit, expected):
    assert times([cell], BERLIN, None, unit) == [parse_time(expected, BERLIN)]


@pytest.mark.parametrize(("which", "offset"), [("first", "+02:00"), ("second", "+01:00")])
def test_an_option_settles_the_repeated_hour_where_the_rows_do_not(which, offset):
    shown = ["2025-10-26 01:00", "2025-10-26 02:30", "2025-10-26 02:10", "2026-10-25 01:00", "2026-10-25 02:30"]
    offsets = ["+02:00", "+02:00", "+01:00", "+02:00", offset]
    assert times(shown, BERLIN, None, None, which) == [parse_time(a + b) for a, b in zip(shown, offsets, strict=True)]


def test_times_in_32_bit_floats_are_refused():
    with pytest.raises(InvalidInput, match="too coarse"):
        to_times(pl.Series([EPOCH], dtype=pl.Float32))


@pytest.mark.parametrize("step", [5 * MINUTE, 30 * MINUTE, HOUR])
@pytest.mark.parametrize("layout", ["one", "newest first", "by time", "by series"])
def test_the_repeated_hour_follows_the_order_of_rows(step, layout):
    start = parse_time("2026-10-24T21:00Z")
    one = list(range(start, start + 8 * HOUR, step))
    instants = {"one": one, "newest first": one[::-1], "by time": sorted(one * 3), "by series": one * 3}[layout]
    clock = [f"{datetime.fromtimestamp(time // SECOND, ZoneInfo(BERLIN)):%Y-%m-%d %H:%M}" for time in instants]
    assert times([None, *clock], BERLIN) == [None, *instants]


def test_a_day_whose_midnight_is_skipped_starts_an_hour_later():
    assert times(["2026-09-06"], "America/Santiago") == [parse_time("2026-09-06T01:00-03:00")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, None], [1, None]),
        ([True, False], [1, 0]),
        (["1.234", "2.345"], [1.234, 2.345]),
        ([" 1e3 ", "", "N/A", "null", "-", "-inf"], [1000, None, None, None, None, -math.inf]),
        (["1,5", "1,234", "1.000", "inf", None], [1.5, 1.234, 1000, math.inf, None]),
        (["0,123"], [0.123]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\u202f234,5", "\u22122"], [1234.5, -2]),
        (["1'234.5"], [1234.5]),
        (["\uff11\uff0e\uff15"], [1.5]),
    ],
)
def test_numbers(cells, expected):
    numbers = to_numbers(pl.Series("v", cells))
    assert (numbers.name, numbers.dtype, numbers.to_list()) == ("v", pl.Float64, expected)


def test_nan_is_not_null():
    assert math.isnan(to_numbers(pl.Series(["NaN", "1,5"]))[0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", None, "12 ms"], "Column 'v', row 3: '12 ms' is not a number"),
        (["1,2,3"], "not a number"),
        (["987", "1,234"], "row 2: '1,234' is ambiguous: the comma"),
        (["987", "1.234"], "row 2: '1.234' is ambiguous: the point"),
        (["1.5", "2,5"], "'2,5' and '1.5'"),
        ([timedelta(seconds=1)], "holds Duration values"),
    ],
)
def test_unreadable_numbers_name_the_cause(cells, message):
    with pytest.raises(InvalidInput, match=message):
        to_numbers(pl.Series("v", cells))


@pytest.mark.parametrize("cells", [[1], ["1", "2", "oops"], ["NA", "NA", "1,5"], ["$1,200.50"], ["12%"], ["NaN"]])
def test_numeric_columns(cells):
    assert is_numeric(pl.Series(cells))


@pytest.mark.parametrize("cells", [["a", "b", "1"], ["007", "120"], ["10.0.0.1"], ["2026-03-02"], [""], [True], ["e1"]])
def test_other_columns(cells):
    assert not is_numeric(pl.Series(cells))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series(["007", None, "NA"]), ["007", "", "NA"]),
        (pl.Series([7, None]), ["7", ""]),
        (pl.Series([7.0, 7.5, math.nan, None, 1e30]), ["7", "7.5", "", "", "1e+30"]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", ""]),
        (pl.Series([None]), [""]),
    ],
)
def test_labels(column, expected):
    assert to_labels(column).to_list() == expected


@pytest.mark.parametrize("zone", ["", "Z", "+00:00"])
@pytest.mark.parametrize(
    "fractions", [("123", "004"), ("123456", "000004"), ("123456789", "000000004"), ("123", "4"), ("12", "04")]
)
def test_fractions_of_any_width_are_read_exactly(fractions, zone):
    cells = pl.Series([*(f"1970-01-01T00:00:01.{digits}{zone}" for digits in fractions), None])
    assert to_times(cells).to_list() == [*(int(f"1{digits:0<9}") for digits in fractions), None]

import subprocess
import sys
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from askew.data.cells import to_times
from askew.data.frames import column_named, find_column, like, to_polars
from askew.data.time import parse_time
from askew.errors import InvalidInput

NINE = datetime(2026, 3, 2, 9, tzinfo=UTC)


def test_a_polars_frame_passes_untouched():
    frame = pl.DataFrame({"value": [1]})
    assert to_polars(frame) is frame
    assert like({}, frame) is frame


def test_pandas_is_not_imported():
    code = "import sys, askew.data.frames as f; f.to_polars({'a': [1, 2.5]}); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5, None], [1, 2.5, None]),
        ([np.int64(1), np.float32(2.5)], [1, 2.5]),
        (["a", float("nan"), 7], ["a", None, "7"]),
        (range(2), [0, 1]),
        (np.array(["a", "b"]), ["a", "b"]),
        (np.ma.array([1.0, 2.0], mask=[False, True]), [1, None]),
        (pl.Series("other", [1]), [1]),
        (pd.Series([2**60 + 1, None], dtype="Int64"), [2**60 + 1, None]),
        (pd.Series([1.5, None], dtype="Float64"), [1.5, None]),
        (pd.Series([True, None], dtype="boolean"), [True, None]),
        (pd.Series(["a", None]), ["a", None]),
        (pd.Series(["a", pd.NA], dtype=object), ["a", None]),
        (pd.Series(["b", None, "a"], dtype="category"), ["b", None, "a"]),
    ],
)
def test_columns(values, expected):
    assert to_polars({"x": values})["x"].to_list() == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array(["2026-03-02T09:00"], dtype="M8[s]"), ["2026-03-02T08:00Z"]),
        ([np.datetime64("2026-03-02T09:00")], ["2026-03-02T08:00Z"]),
        ([date(2026, 3, 2), NINE.replace(tzinfo=None)], ["2026-03-01T23:00Z", "2026-03-02T08:00Z"]),
        ([NINE, NINE.replace(tzinfo=None)], ["2026-03-02T09:00Z", "2026-03-02T08:00Z"]),
        ([datetime(2026, 10, 25, 2, tzinfo=ZoneInfo("CET"), fold=1)], ["2026-10-25T01:00Z"]),
        ([pd.Timestamp(NINE), pd.NaT], ["2026-03-02T09:00Z", None]),
        (pd.to_datetime(["2026-03-02T09:00+05:30", None]), ["2026-03-02T03:30Z", None]),
        (pd.Series([NINE]).dt.tz_convert("Asia/Tokyo").dt.as_unit("s"), ["2026-03-02T09:00Z"]),
        (pd.period_range("2026-03", periods=1, freq="M"), ["2026-02-28T23:00Z"]),
    ],
)
def test_times_keep_their_meaning(values, expected):
    times = to_times(to_polars({"t": values})["t"], "Europe/Berlin")
    assert times.to_list() == [text and parse_time(text) for text in expected]


def test_scalars_are_repeated():
    assert to_polars({"t": NINE, "metric": "cpu", "value": [1, 2]}).rows() == [(NINE, "cpu", 1), (NINE, "cpu", 2)]
    assert to_polars({"metric": "cpu", "value": np.float64(1), "host": None}).rows() == [("cpu", 1, None)]
    assert to_polars({"metric": "cpu", "value": []}).shape == (0, 2)


def test_an_index_that_means_something_becomes_a_column():
    frame = pd.DataFrame({"t": [NINE], "host": ["a"], 0: [1.0]}, index=[5])
    assert to_polars(frame).columns == ["t", "host", "0"]
    assert to_polars(frame.set_index(["host", "t"])).rows() == [("a", NINE, 1.0)]
    assert to_polars(frame.set_index("t").rename_axis(None)).columns == ["timestamp", "host", "0"]
    assert to_polars(frame.set_index("t", drop=False)).columns == ["t", "host", "0"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"t": [1, 2], "metric": "cpu", "value": [1]}, "'t' has 2, 'value' has 1"),
        ({"value": np.zeros((2, 2))}, "not a flat sequence"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        ([1, 2], "Cannot read a list"),
    ],
)
def test_unusable_frames_name_the_cause(frame, message):
    with pytest.raises(InvalidInput, match=message):
        to_polars(frame)


def test_pandas_in_gives_pandas_out():
    result = pl.DataFrame(
        {"t": [NINE, None], "host": ["a", None], "alert": [True, None], "count": [1, None], "value": [1.5, 2.5]}
    ).with_columns(pl.col("t").dt.convert_time_zone("Europe/Berlin"))
    frame = like(pd.DataFrame(), result)
    assert [str(dtype) for dtype in frame.dtypes[2:]] == ["boolean", "Int64", "float64"]
    assert to_polars(frame).equals(result)
    frame.loc[0, "value"] = 0
    assert result["value"][0] == 1.5


def test_columns_are_found_in_any_letter_case():
    frame = pl.DataFrame(schema=["Date", "value", "VALUE"])
    assert column_named(frame, "date") == "Date"
    assert column_named(frame, "VALUE") == "VALUE"
    assert find_column(frame, ["timestamp", "DATE", "value"]) == "Date"
    assert find_column(frame, ["host"]) is None
    with pytest.raises(InvalidInput, match="Did you mean 'value'"):
        column_named(frame, "valeu")
    with pytest.raises(InvalidInput, match="Both 'value' and 'VALUE'"):
        column_named(frame, "Value")


def test_a_nested_field_takes_its_type_from_every_row():
    frame = to_polars({"timers": [{"dns": 3}, None, {"dns": 1.5, "tls": "slow"}]})
    assert frame["timers"].struct.unnest().to_dict(as_series=False) == {
        "dns": [3, None, 1.5],
        "tls": [None, None, "slow"],
    }

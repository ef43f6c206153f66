import math
import statistics
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.timeline import Windowing

OVER_TIME = {
    "mean": statistics.fmean,
    "sum": sum,
    "count": len,
    "min": min,
    "max": max,
    "last": lambda values: values[-1],
}
ACROSS = {"mean": statistics.fmean, "sum": sum, "min": min, "max": max}


def slow_windows(rows, aggregate, across, end):
    by_series = defaultdict(list)
    for series, second, value in sorted(rows, key=lambda row: row[1]):
        by_series[series].append((second, value))
    values, first = defaultdict(list), {}
    for series, readings in by_series.items():
        host = series.split()[1].removeprefix("host=")
        first[host] = min(first.get(host, end), readings[0][0] // 60 * 60)
        for start in range(0, end, 60):
            if aggregate == "rate":
                steps = [(a, b) for a, b in pairwise(readings) if start <= b[0] < start + 60]
                if steps:
                    increase = sum(b[1] - a[1] if b[1] >= a[1] else b[1] for a, b in steps)
                    values[host, start].append(increase / sum(b[0] - a[0] for a, b in steps))
            elif inside := [value for second, value in readings if start <= second < start + 60]:
                values[host, start].append(OVER_TIME[aggregate](inside))
    empty = 0 if aggregate in ("sum", "count") else math.nan
    return {
        (host, start): ACROSS[across](values[host, start]) if values[host, start] else empty
        for host in first
        for start in range(first[host], end, 60)
    }


readings = st.dictionaries(
    st.tuples(st.sampled_from([f"cpu host={host} core={core}" for host in "ab" for core in "01"]), st.integers(0, 599)),
    st.integers(0, 1000),
    min_size=1,
    max_size=60,
)


@pytest.mark.parametrize("aggregate", [*OVER_TIME, "rate"])
@given(readings=readings, across=st.sampled_from(list(ACROSS)), offset=st.sampled_from([0, 1e9]), random=st.randoms())
def test_windows_match_a_slow_reference_at_any_batch_size_disorder_and_restart(
    aggregate, readings, across, offset, random
):
    # Each host starts on a window's edge, so that its first total is whole.
    readings = readings | {(f"cpu host={host} core=0", 0): 5 for host in "ab"}
    rows = [(series, second, value + offset) for (series, second), value in readings.items()]
    arrivals = sorted(rows, key=lambda row: row[1] + random.uniform(0, 30))
    windowing = Windowing(by=["host"], aggregate=aggregate, across=across, lateness="30s")
    windowing.write_unevenly(arrivals, random, now=600)
    windowing.write(complete=600)
    assert windowing.late == 0
    assert len(windowing.rows) == len({row[:2] for row in windowing.rows})
    assert {row[:2]: math.nan if row[2] is None else row[2] for row in windowing.rows} == pytest.approx(
        slow_windows(rows, aggregate, across, 600), rel=1e-12, nan_ok=True
    )


def rates(readings):
    rows = [("cpu", 60 * minute, value) for minute, value in enumerate(readings) if value is not None]
    return [row[2] for row in Windowing(aggregate="rate").write(rows, complete=60 * len(readings))]


def test_a_counter_that_restarts_makes_no_spike_and_loses_nothing():
    assert rates([1000, 1060, 1120, 50, 110]) == [None, 1, 1, 50 / 60, 1]


def test_the_first_reading_of_an_old_counter_is_no_increase():
    assert rates([1_300_000_000, 1_300_000_060]) == [None, 1]


def test_a_missed_reading_of_a_counter_makes_no_spike():
    assert rates([0, 60, None, 180]) == [None, 1, None, 1]


def test_a_sum_that_overflows_is_no_data():
    assert Windowing(aggregate="sum").write([("cpu", 0, 1e308), ("cpu", 1, 1e308)], complete=60) == [("", 0, None)]

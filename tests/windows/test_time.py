import pytest

from askew.data.time import HOUR, format_time, parse_time
from askew.v1.finding_pb2 import CAUSE_LATENESS, CAUSE_STALL
from askew.windows import Grid
from tests.support.timeline import Windowing, make_spec, seconds_of


def steady(windowing, series, first, end, step=10):
    """Send a sample of 1 for each series every `step` seconds, on time."""
    return [row for now in range(first, end, step) for row in windowing.write([(name, now, 1) for name in series])]


def notices(windowing):
    return [(notice.cause, notice.began, seconds_of(notice.time)) for notice in windowing.notices]


def test_a_window_closes_when_the_clock_passes_its_end_plus_lateness_and_never_reopens():
    windowing = Windowing()
    assert windowing.write([("cpu", 10, 1), ("cpu", 64.9, 9)]) == []
    assert windowing.write([("cpu", 50, 3)]) == []
    assert windowing.write([("cpu", 65, 9)]) == [("", 0, 2)]
    assert windowing.write([("cpu", 55, 100)]) == []
    assert windowing.late == 1


def test_a_slow_host_is_not_made_late_by_a_fast_one():
    windowing = Windowing(by=["host"])
    windowing.write([("cpu host=fast", 3600, 1)])
    assert windowing.write([("cpu host=slow", 0, 7), ("cpu host=slow", 70, 1)]) == [("slow", 0, 7)]
    assert windowing.late == 0


def test_a_clock_never_runs_ahead_of_the_wall():
    windowing = Windowing()
    assert windowing.write([("cpu", 0, 1), ("cpu", 500, 9)], now=10) == []
    assert windowing.write([("cpu", 20, 3)], now=20) == []
    assert windowing.idle_until(65) == [("", 0, 2)]


def test_a_producer_that_flushes_every_five_minutes_loses_nothing():
    windowing = Windowing(by=["host"], aggregate="count", window="10s")
    for now in range(3000):
        rows = [("cpu host=live", now, 1)]
        # Each flush is a burst of requests.
        for part in range(3) if now % 300 == 299 else ():
            windowing.write([("cpu host=batch", now - 299 + 100 * part + second, 1) for second in range(100)], now=now)
        windowing.write(rows)
    assert (windowing.late, windowing.notices) == (0, [])
    assert [value for host, _, value in windowing.rows if host == "batch"] == [10] * 299


def test_a_producer_that_lags_by_hours_is_not_late():
    windowing = Windowing(aggregate="count")
    for second in range(0, 1200, 10):
        windowing.write([("cpu", second, 1)], now=7200 + second)
    assert {row[2] for row in windowing.rows} == {6}
    assert (windowing.late, windowing.notices) == (0, [])


@pytest.mark.parametrize(("aggregate", "empty"), [("mean", None), ("sum", 0), ("count", 0)])
def test_a_dead_hosts_windows_close_after_idle(aggregate, empty):
    windowing = Windowing(by=["host"], aggregate=aggregate)
    steady(windowing, ["cpu host=a", "cpu host=b"], 0, 600)
    dead = [row[1:] for row in steady(windowing, ["cpu host=a"], 600, 660) if row[0] == "b"]
    assert dead == []
    dead = [row[1:] for row in steady(windowing, ["cpu host=a"], 660, 800) if row[0] == "b"]
    assert dead[1:] == [(600, empty), (660, empty)]


def test_a_slow_cadence_is_not_a_stall():
    windowing = Windowing()
    for second in range(0, 9000, 30):
        windowing.write([("cpu", second, 1)] * (second % 900 == 0), now=second)
    assert windowing.notices == []


def test_a_stalled_metric_raises_one_notice_and_its_backlog_is_still_judged():
    windowing, hosts = Windowing(by=["host"], aggregate="count"), ["cpu host=a", "cpu host=b"]
    steady(windowing, hosts, 0, 600)
    assert windowing.idle_until(1800) == []
    windowing.restart()
    for delay, host in zip((0, 40), hosts, strict=True):
        windowing.idle_until(1800 + delay)
        windowing.write([(host, second, 1) for second in range(600, 1800, 10)], now=1800 + delay)
    assert notices(windowing) == [(CAUSE_STALL, True, 651), (CAUSE_STALL, False, 1800)]
    assert [row[2] for row in windowing.rows] == [6] * 58


def test_totals_that_a_stall_hid_are_no_data_and_not_a_fall_to_zero():
    windowing = Windowing(aggregate="count")
    steady(windowing, ["cpu"], 0, 630)
    windowing.idle_until(929)
    steady(windowing, ["cpu"], 930, 1100)
    assert [row[2] for row in windowing.rows if row[1] >= 540] == [6, *[None] * 6, 6, 6]


def test_one_resent_sample_does_not_turn_a_stalls_hole_into_zeros():
    windowing = Windowing(aggregate="count")
    steady(windowing, ["cpu"], 0, 600)
    windowing.idle_until(899)
    windowing.write([("cpu", 600, 1), ("cpu", 900, 1)])
    steady(windowing, ["cpu"], 910, 1000)
    assert [row[2] for row in windowing.rows if row[1] >= 540] == [6, *[None] * 5, 6]


@pytest.mark.parametrize(("resent", "total"), [([], None), ([("cpu", 620, 1)], 6)])
def test_a_total_is_judged_after_downtime_only_if_nothing_was_lost(resent, total):
    windowing = Windowing(aggregate="sum")
    steady(windowing, ["cpu"], 0, 620)
    windowing.write(resent, now=625, after_downtime=True)
    assert steady(windowing, ["cpu"], 630, 680) == [("", 600, total)]


def test_a_total_that_began_halfway_through_its_window_is_not_judged():
    assert steady(Windowing(aggregate="sum"), ["cpu"], 30, 140) == [("", 0, None), ("", 60, 6)]


def test_a_writer_that_never_completes_a_window_is_noticed():
    windowing = Windowing(close="writer")
    steady(windowing, ["cpu"], 0, 600)
    assert notices(windowing) == [(CAUSE_STALL, True, 460)]


def test_clocks_move_again_once_the_hold_is_over():
    windowing = Windowing(aggregate="count", stall_hold="5m")
    steady(windowing, ["cpu"], 0, 600)
    assert windowing.idle_until(950) == []
    assert [row[2] for row in windowing.idle_until(1200)][1:] == [None] * 3


def test_ingests_downtime_is_no_stall_and_its_empty_windows_are_no_data():
    windowing = Windowing(aggregate="count")
    steady(windowing, ["cpu"], 0, 600)
    windowing.write(now=900, after_downtime=True)
    steady(windowing, ["cpu"], 900, 1000)
    assert windowing.notices == []
    assert [row[2] for row in windowing.rows if row[1] >= 540] == [6, *[None] * 5, 6]


def test_a_silent_group_is_retired_and_a_long_gap_is_skipped():
    windowing, decade = Windowing(forget_after="3m"), 3650 * 86400
    rows = windowing.write([("cpu", 0, 1), ("cpu", decade, 2)], complete=decade + 60)
    assert rows == [("", 0, 1), ("", 60, None), ("", 120, None), ("", 180, None), ("", decade, 2)]
    assert windowing.retired == [("", 180)]


def test_complete_until_closes_whole_windows_of_its_own_metrics_alone():
    windowing = Windowing(by=["host"])
    windowing.write([("cpu host=a", 0, 1), ("cpu host=b", 0, 2), ("cpu host=b", 61, 3)])
    assert windowing.write([("memory", 0, 1)], complete=120) == []
    assert sorted(windowing.write([("cpu host=a", 1, 1)], complete=119)) == [("a", 0, 1), ("b", 0, 2)]
    windowing.write([("cpu host=new", 30, 1)])
    assert windowing.late == 1


def test_with_close_writer_nothing_else_closes_a_window_and_an_overdue_writer_is_noticed():
    windowing, day = Windowing(close="writer", window="1d", aggregate="sum"), 86400
    assert windowing.write([("cpu", 3 * day, 1), ("cpu", 0, 2), ("cpu", day, 3)]) == []
    assert windowing.write(complete=day, now=4 * day) == [("", 0, 2)]
    assert [row for hour in range(48) for row in windowing.write(now=4 * day + 3600 * hour)] == []
    assert notices(windowing) == [(CAUSE_STALL, True, 4 * day + 37 * 3600)]


def test_sustained_lateness_raises_a_notice_and_one_late_row_does_not():
    windowing = Windowing()
    for now in range(600, 1800, 10):
        late = 900 <= now < 1200 or now == 700
        windowing.write([("cpu", now, 1), *[("cpu", now - 300, 1)] * late])
    assert [notice[:2] for notice in notices(windowing)] == [(CAUSE_LATENESS, True), (CAUSE_LATENESS, False)]
    assert 1020 <= notices(windowing)[0][2] <= 1140


def test_more_windows_than_fit_in_one_piece_all_come_out():
    windowing = Windowing(window="1s", aggregate="count")
    assert len(windowing.write([("cpu", 0, 1)], complete=70_000)) == 70_000


@pytest.mark.parametrize(("day", "hours"), [("2026-03-08", 23), ("2026-11-01", 25), ("2026-06-01", 24)])
def test_days_follow_the_zone(day, hours):
    grid, midnight = Grid(make_spec(window="1d", timezone="America/New_York")), parse_time(day, "America/New_York")
    window = grid.window_at(midnight + 12 * HOUR)
    assert (grid.start(window), grid.start(window + 1)) == (midnight, midnight + hours * HOUR)
    assert grid.window_at(midnight - 1) == grid.window_at(midnight) - 1 == window - 1


@pytest.mark.parametrize(
    ("window", "zone", "start"),
    [
        ("1w", "UTC", "2026-03-02T00:00:00Z"),
        ("1w", "Europe/Berlin", "2026-03-01T23:00:00Z"),
        ("1mo", "UTC", "2026-03-01T00:00:00Z"),
        ("3mo", "Asia/Tokyo", "2025-12-31T15:00:00Z"),
    ],
)
def test_weeks_start_on_monday_and_months_on_the_first(window, zone, start):
    grid = Grid(make_spec(window=window, timezone=zone))
    assert format_time(grid.start(grid.window_at(parse_time("2026-03-05T12:00")))) == start

import pytest

from tests.support.timeline import Windowing


def driven(driver="orders", **keys):
    return Windowing(**{"by": ["dc", "host"], "drivers": [driver], "max_lag": "2m"} | keys)


def test_a_driver_is_joined_on_the_labels_that_it_has_and_the_closest_match_wins():
    windowing = driven()
    hosts = [(f"cpu dc={dc} host={host}", 0, 1) for dc, host in ("xa", "xb", "yc")]
    windowing.write(hosts)
    windowing.write([("orders", 0, 1), ("orders dc=x queue=1", 0, 10), ("orders dc=x queue=2", 0, 30)])
    windowing.restart()
    windowing.write([("orders dc=x host=b", 0, 300)])
    windowing.write(complete=60)
    assert {group: lags[0][0] for (group, _), lags in windowing.drivers.items()} == {"x/a": 20, "x/b": 300, "y/c": 1}


@pytest.mark.parametrize("order", [("orders", "cpu"), ("cpu", "orders")])
def test_lags_are_the_same_whichever_metric_is_written_first(order):
    windowing = driven()
    for metric in order:
        windowing.write([(metric, 60 * minute, minute) for minute in range(30)], complete=1800)
        windowing.idle_until(int(windowing.log.now) + 5)
    assert [windowing.drivers["/", start] for start in (0, 60, 1740)] == [
        [[0, None, None]],
        [[1, 0, None]],
        [[29, 28, 27]],
    ]


def test_a_window_waits_for_a_driver_that_flushes_slowly():
    windowing = driven()
    for now in range(0, 1800, 10):
        flush = [("orders", second, 5) for second in range(now - 290, now + 1, 10)] if now % 300 == 0 else []
        windowing.write([*flush, ("cpu", now, 1)])
    assert len(windowing.rows) == 24
    assert {lags[0][0] for lags in windowing.drivers.values()} == {5}


def test_the_wait_for_a_lagging_driver_has_a_limit():
    windowing = driven(driver_wait="2m")
    for now in range(3600, 4800, 10):
        windowing.write([("orders", now - 3600, 5), ("cpu", now, 1)])
    assert windowing.rows[-1][1] >= 4800 - 6 * 60
    assert {lags[0][0] for lags in windowing.drivers.values()} == {None}


@pytest.mark.parametrize(("missing", "filled", "notices"), [("unknown", None, 1), ("zero", 0, 0)])
def test_a_silent_driver_is_not_waited_for_and_is_zero_only_if_the_spec_says_so(missing, filled, notices):
    windowing = driven({"metric": "orders", "aggregate": "sum", "missing": missing})
    for now in range(0, 1200, 10):
        windowing.write([("cpu", now, 1), *[("orders", now, 5)] * (now < 600)])
    assert windowing.rows[-1][1] == 1080
    assert (windowing.drivers["/", 480][0][0], windowing.drivers["/", 900][0][0]) == (30, filled)
    assert len(windowing.notices) == notices


def test_a_rare_driver_that_means_zero_when_silent_is_seen_and_holds_nothing_up():
    windowing = driven({"metric": "deploys", "aggregate": "count", "missing": "zero"})
    for now in range(0, 260, 5):
        windowing.write([("cpu", now, 1), *[("deploys", now, 1)] * (now == 90)])
    assert [windowing.drivers["/", start][0][0] for start in (0, 60, 120, 180)] == [0, 1, 0, 0]


def test_a_driver_that_never_came_holds_nothing_up_for_long():
    windowing = driven()
    for now in range(0, 200, 10):
        windowing.write([("cpu", now, 1)])
    assert [row[1] for row in windowing.rows] == [0, 60, 120]


def test_a_drivers_old_windows_are_let_go():
    windowing = driven()
    sizes = []
    for now in range(0, 30_000, 60):
        windowing.write([("orders", now, 5), ("cpu", now, 1)])
        sizes.append(sum(column.nbytes for column in windowing.windower.save().values()))
    assert sizes[-1] == sizes[100]

"""Versions keep to their budget where the history says little, or the series is on its way elsewhere."""

import numpy as np
import polars as pl
import pytest

import askew
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, MINUTE
from askew.models.base import History
from askew.training.calibrate import calibrate
from tests.support.timeline import MONDAY, make_spec


def judged(values, step, **options):
    """Give `alert` and `is_anomaly`, by series and window."""
    series, windows = np.divmod(np.arange(values.size), values.shape[1])
    frame = pl.DataFrame({"id": series, "timestamp": time_column(MONDAY + step * windows), "value": values.ravel()})
    result = askew.detect(frame, id="id", **options).sort("id", "timestamp")
    return (result[name].to_numpy().reshape(values.shape) for name in ("alert", "is_anomaly"))


@pytest.mark.parametrize("past", [14, 40, 150])
@pytest.mark.parametrize(
    ("step", "every", "freedom"), [(MINUTE, 43_200, 1000), (5 * MINUTE, 8640, 3), (HOUR, 1000, 3)], ids=str
)
def test_a_young_version_keeps_near_its_budget_and_finds_a_gross_spike(step, every, freedom, past):
    values = 100 + np.random.default_rng(past).standard_t(freedom, (1000, past + 101))
    values[:, -1] += 100
    alerts, anomalous = judged(values, step, train_until=after(past, step))
    assert alerts[:, past:-1].sum() <= 1.5 * 1000 * 100 / every
    assert anomalous[:, -1].all()


def test_a_history_that_shows_a_light_tail_earns_a_narrow_band():
    values = 100 + np.random.default_rng(1).normal(size=(50, 301))
    values[:, -1] = 115
    _, anomalous = judged(values, MINUTE, train_until=after(300))
    assert anomalous[:, -1].all()


PASSED = np.linspace(0, 1, 90)
COURSES = {
    "halving": 1000 - 500 * PASSED,
    "nearly to nothing": 1000 - 950 * PASSED,
    "to a tenth": 1000 * 0.1**PASSED,
    "to a fiftieth": 1000 * 0.02**PASSED,
    "tenfold": 100 * 10**PASSED,
}


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("course", COURSES)
def test_a_steep_course_is_no_incident_and_hides_none(course, online):
    random, usual = np.random.default_rng(1), COURSES[course] * np.where(np.arange(90) % 7 >= 5, 0.6, 1)
    values = np.vstack([usual * (1 + 0.03 * random.normal(size=(20, 90))), random.poisson(usual, (20, 90))])
    values[:20, 85] *= 0.3
    alerts, _ = judged(values, DAY, online=online)
    assert alerts[:20, 85].all()
    # The budget is 3.6, and a count of that mean passes 7 once in thirty times.
    assert alerts.sum() - 20 <= 7


def test_three_months_of_days_are_no_young_history():
    days = np.arange(89)
    values = np.random.default_rng(1).poisson(np.where(days % 7 >= 5, 250, 400) + days, (100, 89)).astype(float)
    values[:, -1] *= 0.6
    _, anomalous = judged(values, DAY, fail_on_latest=True)
    assert anomalous[:, -1].sum() >= 97


def detected(series, step, **options):
    """Judge series that end together."""
    frames = [
        pl.DataFrame(
            {"id": name, "timestamp": time_column(MONDAY + step * np.arange(-len(values), 0)), "value": values}
        )
        for name, values in series.items()
    ]
    return askew.detect(pl.concat(frames), id="id", **options).sort("timestamp")


@pytest.mark.parametrize("usual", [np.geomspace(5000, 100, 171), np.linspace(1000, 50, 90), np.linspace(90, 99, 60)])
def test_a_group_is_judged_alike_beside_older_ones(usual):
    random = np.random.default_rng(1)
    values = usual * (1 + 0.03 * random.normal(size=len(usual)))
    values[-1] *= 3
    older = {name: 100 + random.normal(size=731) for name in "az"}
    alone, beside = (
        detected(others | {"new": values}, DAY, fail_on_latest=True).filter(id="new") for others in ({}, older)
    )
    assert beside["is_anomaly"][-1]
    assert beside["upper_bound"][-1] == pytest.approx(alone["upper_bound"][-1])


def test_the_spread_owes_nothing_to_outputs_where_there_is_no_value():
    values = np.r_[np.full(100, np.nan), 100 + np.random.default_rng(1).normal(size=100)][None]
    windows, marks = np.arange(200), np.zeros(values.shape, np.int8)
    history = History(make_spec(window="1d"), windows, windows * DAY, DAY, values, np.empty((1, 0, 200)), 1)
    calibrated = calibrate(history, np.where(np.isnan(values), 1e9, 0), marks, driven=False, hindsight=False)
    assert calibrated.columns["spread_floor"] == pytest.approx(1, rel=0.3)


def test_a_rising_curve_is_not_carried_on_for_ever():
    usual = np.r_[COURSES["tenfold"], np.full(90, 1000)]
    values = usual * (1 + 0.03 * np.random.default_rng(1).normal(size=180))
    result = detected({"one": values}, DAY, train_until=after(-90, DAY))
    assert result["expected"][-1] == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(("days", "window"), [(28, "5m"), (70, "6h")])
def test_empty_windows_do_not_keep_a_version_young(days, window, monkeypatch):
    series = {"one": 100 + np.random.default_rng(1).normal(size=days + 1)}
    bound = detected(series, DAY, window=window, fail_on_latest=True)["upper_bound"].drop_nulls()[-1]
    monkeypatch.setattr("askew.training.edges._young", lambda *_: 0)
    assert bound == detected(series, DAY, window=window, fail_on_latest=True)["upper_bound"].drop_nulls()[-1]


def after(past, step=MINUTE):
    return time_column(np.array([MONDAY + past * step]))[0]


NOISES = {
    "student": lambda random, shape: 200 + random.standard_t(3, shape),
    "latency": lambda random, shape: random.lognormal(0, 1, shape),
}


@pytest.mark.parametrize("noise", NOISES)
def test_hours_of_heavy_tails_keep_near_the_budget_and_hide_no_incident(noise):
    values = NOISES[noise](np.random.default_rng(1), (200, 2800))
    values[:100, -1] += 300
    values[100:, -40:] += 7
    alerts, anomalous = judged(values, MINUTE, train_until=after(600))
    # The budget is 10, and records alone would let about 400 pass.
    assert alerts[:, 600:-40].sum() <= 30
    assert anomalous[:100, -1].all()
    assert anomalous[100:, -40:].any(axis=1).sum() >= 90


def test_hours_of_normal_noise_keep_a_narrow_band():
    values = 100 + np.random.default_rng(1).normal(size=(200, 1001))
    values[:, -1] = 107
    _, anomalous = judged(values, MINUTE, train_until=after(1000))
    assert anomalous[:, -1].sum() >= 194


def test_a_heavy_side_does_not_widen_the_other():
    values = 100 + np.random.default_rng(1).lognormal(0, 1, (50, 1001))
    values[:, -1] = 85
    _, anomalous = judged(values, MINUTE, train_until=after(1000))
    assert anomalous[:, -1].all()


@pytest.mark.parametrize("every", ["30d", "365d"])
def test_empty_windows_between_values_do_not_widen_the_band(every):
    series = dict(enumerate(np.random.default_rng(1).normal(size=(20, 24 * 28))))
    dense, sparse = (
        detected(series, HOUR, window=window, false_alarm_every=every, train_until=after(-2, HOUR))["upper_bound"]
        .drop_nulls()
        .tail(20)
        .median()
        for window in ("1h", "5m")
    )
    assert sparse == pytest.approx(dense, rel=0.2)


def test_an_outage_is_no_part_of_the_spacing():
    windows, values = np.r_[:60, 1000:1060], np.ones((3, 120))
    values[1, windows % 4 > 0] = values[2, 1:] = np.nan
    history = History(make_spec(window="1d"), windows, windows * DAY, DAY, values, np.empty((3, 0, 120)), 1)
    assert history.spacings().tolist() == [1, 4, 1]


def test_a_daily_trend_that_turns_round_is_no_incident_and_hides_none():
    days = np.arange(180)
    usual = (1000 + 5.5 * np.minimum(days, 216 - days)) * np.where(days % 7 >= 5, 0.6, 1)
    values = usual * (1 + 0.03 * np.random.default_rng(1).normal(size=(40, 180)))
    values[:, -1] *= 0.6
    alerts, anomalous = judged(values, DAY, online=True)
    assert alerts[:, :-1].sum() <= 13  # twice the budget
    assert anomalous[:, -1].all()

"""Versions keep to their budget where the history says little, or the series is on its way elsewhere."""

import numpy as np
import polars as pl
import pytest

import askew
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, MINUTE
from tests.support.timeline import MONDAY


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
    alerts, anomalous = judged(values, step, train_until=time_column(np.array([MONDAY + past * step]))[0])
    assert alerts[:, past:-1].sum() <= 1.5 * 1000 * 100 / every
    assert anomalous[:, -1].all()


def test_a_history_that_shows_a_light_tail_earns_a_narrow_band():
    values = 100 + np.random.default_rng(1).normal(size=(50, 301))
    values[:, -1] = 115
    _, anomalous = judged(values, MINUTE, train_until=time_column(np.array([MONDAY + 300 * MINUTE]))[0])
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

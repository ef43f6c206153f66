"""Checks that every model kind must pass, then what is special about the seasonal one."""

import numpy as np
import pytest

from askew import models
from askew.data.time import DAY, HOUR
from askew.data.wire import fill
from askew.models.base import Circumstances, History
from askew.specs.monitors import MULTIVARIATE
from askew.v1.model_pb2 import Fit
from tests.support.timeline import MONDAY, make_spec

# An outside model learns nothing here, and those of several metrics have their own exam.
LEARNED = [kind for kind in models.KINDS if kind != "external" and models.KINDS[kind] not in MULTIVARIATE]
SPEC = make_spec(window="1h", drivers=["orders", "users"], max_lag="5h")
HOURS = np.arange(28 * 24)
WAVE, WEEKEND = np.sin(HOURS * 2 * np.pi / 24), HOURS // 24 % 7 >= 5


@pytest.fixture
def random():
    return np.random.default_rng(5)


def fit(kind, values, drivers=None):
    """Return the parameters as they are after being stored, and the scorer's output on the same windows."""
    drivers = np.zeros((2, len(HOURS))) if drivers is None else drivers
    starts = MONDAY + HOURS * HOUR
    fitted = models.fitter(kind)(
        History(SPEC, starts // HOUR, starts, HOUR, values[None].astype(float), drivers[None], 6)
    )
    stored = Fit.FromString(fill(fitted.export(np.ones(1, bool)), groups=[0]).SerializeToString())
    lagged = np.stack([np.roll(drivers, lag, axis=1).T for lag in range(6)], axis=2)
    scorer, circumstances = models.scorer(stored, SPEC), Circumstances(starts, lagged)
    output = scorer.output(np.zeros(len(HOURS), np.int64), circumstances)
    if not np.isnan(output[50]):
        assert sum(part.contribution for part in scorer.parts(0, circumstances[50:51])) == pytest.approx(output[50])
    return getattr(stored, kind), output, fitted.held_out[0]


def explained_by_both(random):
    """A daily wave that is also a driver's, so that either kind can follow it."""
    drivers = np.array([100 + 40 * WAVE, random.normal(size=len(HOURS))])
    return 20 * WAVE, drivers


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (-1, 1e9)])
def test_a_fit_holds_in_any_units_despite_gaps_and_past_incidents(kind, scale, offset, random):
    signal, drivers = explained_by_both(random)
    values = signal + random.normal(size=len(HOURS))
    values[random.choice(len(HOURS), 60)] = np.nan
    values[300:312] += 400
    _, output, held_out = fit(kind, offset + scale * values, drivers)
    assert np.std(output / scale - signal) < 0.5
    assert np.nanstd(held_out / scale - signal) < 0.6


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize("constant", [0, 7.5])
def test_a_constant_series_gives_no_output(kind, constant, random):
    _, output, _ = fit(kind, np.full(len(HOURS), constant), explained_by_both(random)[1])
    assert not output.any()


@pytest.mark.parametrize("kind", LEARNED)
def test_nothing_is_found_in_noise(kind, random):
    _, output, _ = fit(kind, random.normal(size=len(HOURS)), random.normal(size=(2, len(HOURS))))
    assert not output.any()


@pytest.mark.parametrize(
    ("signal", "shape"),
    [
        (20 * WAVE, (1, 24)),
        (50.0 * WEEKEND, (2, 1)),
        (20 * WAVE * ~WEEKEND, (2, 24)),
        (30.0 * (HOURS // 24 % 7 == 2), (7, 1)),
    ],
)
def test_the_coarsest_table_that_fits_is_chosen(signal, shape, random):
    parameters, output, _ = fit("seasonal", signal + random.normal(size=len(HOURS)))
    assert (*parameters.day_kinds, *parameters.slots) == shape
    assert np.std(output - signal) < 0.5


def test_a_step_halfway_does_not_distort_the_season(random):
    _, output, _ = fit("seasonal", 20 * WAVE + 100 * (HOURS * HOUR >= 14 * DAY) + random.normal(size=len(HOURS)))
    assert np.std(output - 20 * WAVE) < 0.5

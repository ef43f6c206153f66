"""What the regression model finds, judged on time that it was not trained on."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm

from askew import models
from askew.data.time import HOUR, MINUTE, SECOND
from askew.errors import InvalidInput
from askew.models.base import Circumstances, History
from askew.models.regression import export
from askew.models.regression.controls import Controls
from askew.models.regression.score import Scorer
from askew.models.regression.search import Search
from askew.v1.regression_pb2 import RegressionParameters
from tests.support.timeline import MONDAY, make_spec

LAGS, TRAINED = 8, 2016
TIME = np.arange(TRAINED + 500)
WAVE = np.sin(TIME * 2 * np.pi / 24)


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.fixture
def noise(random):
    return random.normal(size=len(TIME))


@pytest.fixture
def loads(random):
    return random.uniform(0, 100, (2, len(TIME)))


def spec_for(driver_count, width):
    names = ["orders", "users", *(f"other{number}" for number in range(14))][:driver_count]
    return make_spec(window=f"{width // SECOND}s", drivers=names, max_lag=f"{(LAGS - 1) * width // SECOND}s")


def fit_many(values, drivers, width=MINUTE, windows=TIME[:TRAINED]):
    starts = MONDAY + windows * width
    spec = spec_for(drivers.shape[1], width)
    history = History(spec, starts // width, starts, width, values[:, windows], drivers[:, :, windows], LAGS)
    return models.fitter("regression")(history)


def circumstances_of(drivers, width=MINUTE):
    return Circumstances(MONDAY + TIME * width, np.stack([np.roll(drivers, lag, 1).T for lag in range(LAGS)], axis=2))


@dataclass
class Found:
    parameters: RegressionParameters
    scorer: Scorer
    circumstances: Circumstances
    output: np.ndarray
    held_out: np.ndarray
    description: str

    @property
    def terms(self):
        stored = self.parameters
        keys = zip(stored.term_drivers, stored.term_lags, stored.term_spans, strict=True)
        return dict(zip(keys, stored.term_weights, strict=True))

    def error(self, signal):
        return np.std((self.output - signal)[TRAINED:])

    def steady(self, *readings):
        """The circumstances of one window before which the drivers have long stood still."""
        return Circumstances(np.array([MONDAY]), np.repeat(np.array(readings, float)[None, :, None], LAGS, axis=2))

    def at(self, *readings):
        return self.scorer.output(np.zeros(1, np.int64), self.steady(*readings))[0]


def fit(values, drivers, width=MINUTE, **more):
    fitted = fit_many(values[None], drivers[None], width, **more)
    stored = RegressionParameters.FromString(fitted.export(np.ones(1, bool)).regression.SerializeToString())
    scorer, circumstances = Scorer(stored, 1, spec_for(len(drivers), width)), circumstances_of(drivers, width)
    output = scorer.output(np.zeros(len(TIME), np.int64), circumstances)
    for row in np.flatnonzero(~np.isnan(output))[::500]:
        parts = scorer.parts(0, circumstances[row : row + 1])
        assert sum(part.contribution for part in parts) == pytest.approx(output[row])
    return Found(stored, scorer, circumstances, output, fitted.held_out[0], fitted.descriptions[0])


def trouble():
    """A deploy that moved the level, and later an incident."""
    return 60.0 * (TIME > 700) + 200 * ((TIME > 1300) & (TIME < 1340))


def gated(loads):
    return 20.0 * (loads[0] > 60) * (loads[1] > 40)


def test_each_drivers_lag_is_found(loads, noise):
    found = fit(3 * np.roll(loads[0], 4) - 0.5 * loads[1] + noise, loads)
    assert found.terms == pytest.approx({(0, 4, 1): 3, (1, 0, 1): -0.5}, abs=0.01)
    assert found.description == "regression on orders 4m earlier and users"
    orders, _ = found.scorer.parts(0, found.circumstances[50:51])
    assert (orders.name, orders.driver_value, orders.lag.ToNanoseconds()) == ("orders", loads[0, 46], 4 * MINUTE)


def test_a_delay_between_two_windows_is_split_over_both(loads, noise):
    found = fit(0.3 * loads[0] + 0.7 * np.roll(loads[0], 1) + noise, loads)
    assert found.terms == pytest.approx({(0, 0, 1): 0.3, (0, 1, 1): 0.7}, abs=0.01)


def test_recent_load_is_one_term(loads, noise):
    found = fit(2 * np.mean([np.roll(loads[0], lag) for lag in range(7)], axis=0) + noise, loads)
    assert found.terms == pytest.approx({(0, 0, 7): 2}, abs=0.01)
    assert found.description == "regression on orders averaged over 7m"


def test_useless_and_collinear_drivers_are_left_out(random, noise):
    drivers = random.uniform(0, 100, (16, len(TIME)))
    drivers[2], drivers[3], drivers[4] = drivers[0], drivers[0] + random.normal(0, 5, len(TIME)), 7
    signal = drivers[0] - 2 * np.roll(drivers[9], 2)
    found = fit(signal + noise, drivers)
    assert len(found.terms) == 2
    assert found.error(signal) < 0.1


def test_a_wild_or_missing_driver_reading_does_not_bend_the_line(loads, noise, random):
    values = 2 * loads[0] + noise
    loads[0, 200], loads[0, random.choice(len(TIME), 300)], loads[1] = 1e12, np.nan, np.nan
    found = fit(values, loads)
    assert found.terms == pytest.approx({(0, 0, 1): 2}, abs=0.01)
    assert np.array_equal(np.isnan(found.held_out), np.isnan(loads[0, :TRAINED]))


def test_a_lag_does_not_reach_across_a_gap(loads, noise):
    windows = np.r_[:1000, 1500:TRAINED]
    found = fit(np.roll(loads[0], 2) + noise, loads, windows=windows)
    assert windows[np.isnan(found.held_out)].tolist() == [0, 1, 1500, 1501]


@pytest.mark.parametrize("busy_share", [0.01, 0.3])
def test_a_driver_that_is_mostly_idle_keeps_its_weight(busy_share, loads, noise, random):
    busy = random.random(len(TIME)) < busy_share
    assert fit((2 * loads[0] + noise) * busy, loads * busy).terms == pytest.approx({(0, 0, 1): 2}, abs=0.02)


def test_the_robust_line_agrees_with_statsmodels(random):
    inputs = random.normal(0, 0.2, (500, 2))
    values = inputs @ [2, -1] + 0.1 * random.standard_t(2, 500)
    design = np.column_stack([inputs, np.ones(500), np.arange(500)])
    reference = sm.RLM(values, design, sm.robust.norms.TukeyBiweight()).fit().params[:2]
    nowhere = np.zeros(500, np.int64)
    search = Search(inputs, np.zeros(2, bool), values, Controls(nowhere, 1, nowhere, 0))
    assert search.weigh(np.arange(2), 0.0, np.ones(500)).weights[-1] == pytest.approx(reference, abs=2e-3)


@pytest.mark.parametrize("step", [3, 60, 1e4])
def test_a_deploy_neither_hides_a_driver_nor_biases_its_weight(step, loads, noise):
    loads[0] += 80 * (TIME > 700)
    assert fit(0.1 * loads[0] + step * (TIME > 700) + noise, loads).terms == pytest.approx({(0, 0, 1): 0.1}, abs=0.005)


@pytest.mark.parametrize(
    "make",
    [
        lambda noise: noise + 0.05 * TIME,
        lambda noise: noise + 20 * WAVE,
        lambda noise: noise + 30 * (TIME > 700),
        lambda noise: noise.cumsum(axis=-1),
    ],
    ids=["trend", "season", "step", "random walk"],
)
def test_unrelated_series_of_like_shape_are_not_linked(make, random):
    fitted = fit_many(make(random.normal(size=(20, len(TIME)))), make(random.normal(size=(20, 2, len(TIME)))), HOUR)
    assert np.count_nonzero(~np.isnan(fitted.held_out).all(axis=1)) <= 1


def test_a_seasonal_driver_keeps_its_effect_beside_a_season(loads, noise):
    loads[0] = 200 + 100 * WAVE + 0.3 * loads[0]
    signal = 0.5 * loads[0] + 15 * np.roll(WAVE, 3) + 10 * (TIME // 24 % 7 >= 5)
    found = fit(signal + noise, loads, HOUR)
    assert found.terms == pytest.approx({(0, 0, 1): 0.5}, abs=0.01)
    assert found.error(signal) < 0.6
    assert found.description == "regression on orders with seasons"


def test_no_season_is_added_where_the_driver_brings_it(loads, noise):
    loads[0] += 100 * WAVE
    assert fit(0.5 * loads[0] + noise, loads, HOUR).description == "regression on orders"


RESPONSES = {
    "saturation": lambda orders, users: 75 * np.tanh(np.roll(orders, 1) / 30),
    "threshold": lambda orders, users: 0.1 * orders + 20 * (orders > 80),
    "product": lambda orders, users: orders * users / 100,
    "product alone": lambda orders, users: (orders - 50) * (users - 50) / 100,
    "valley": lambda orders, users: (np.roll(users, 3) - 50) ** 2 / 100,
}


@pytest.mark.parametrize("name", RESPONSES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (-1, 1e9)])
def test_a_bend_is_followed_in_any_units_despite_past_trouble(name, scale, offset, loads, noise):
    signal = RESPONSES[name](*loads)
    found = fit(offset + scale * (signal + noise + trouble()), offset + scale * loads)
    assert found.error(scale * signal) < 0.35 * abs(scale)
    assert np.nanstd(found.held_out / scale - signal[:TRAINED]) < 0.6
    assert found.description.startswith("curved regression")


def test_beyond_all_readings_a_saturated_response_stays_flat_and_a_rising_one_rises(loads, noise):
    saturated = fit(75 * np.tanh(loads[0] / 30) + noise, loads)
    assert saturated.at(1000, 50) == pytest.approx(saturated.at(95, 50), abs=1)
    rising = fit(np.maximum(loads[0] - 50, 0) + noise, loads)
    assert rising.at(200, 50) - rising.at(100, 50) == pytest.approx(100, rel=0.05)
    product = fit(loads[0] * loads[1] / 100 + noise, loads)
    assert product.at(300, 90) - product.at(100, 90) == pytest.approx(180, rel=0.02)


def test_an_incident_during_the_only_surge_is_not_learned(loads, noise):
    surge = (TIME > 900) & (TIME < 930)
    loads[0] += 100 * surge
    found = fit(0.2 * loads[0] + 40 * surge + noise, loads)
    assert found.at(150, 50) - found.at(50, 50) == pytest.approx(20, abs=1)


def test_trees_take_what_bends_cannot_and_are_small_and_repeatable(loads, noise):
    found, again = (fit(gated(loads) + noise + trouble(), loads) for _ in range(2))
    errors = (found.output - gated(loads))[TRAINED:]
    assert np.quantile(np.abs(errors - np.median(errors)), 0.95) < 1
    assert found.description == "boosted regression on orders and users"
    assert found.parameters == again.parameters
    assert found.parameters.ByteSize() < 7000
    assert all(part.contribution > 2 for part in found.scorer.parts(0, found.steady(90, 90)))
    assert np.isnan([found.at(np.nan, 90), found.at(10, np.nan)]).all()


def test_exported_trees_agree_with_scikit_learn(loads, noise, monkeypatch):
    seen, nodes_of = [], export.nodes_of
    monkeypatch.setattr(export, "nodes_of", lambda model: seen.append(model) or nodes_of(model))
    values, drivers = gated(loads) + noise, 1e6 + loads
    found = fit(values, drivers)
    for weights in (found.parameters.term_weights, found.parameters.bend_weights):
        weights[:] = [0] * len(weights)
    trees = Scorer(found.parameters, 1, spec_for(2, MINUTE)).output(np.zeros(len(TIME), np.int64), found.circumstances)

    def centre_and_unit(series):
        low, centre, high = np.quantile(series[:TRAINED], [0.02, 0.5, 0.98], method="nearest")
        return centre, high - low

    columns = []
    for driver, lag, span in found.terms:
        centre, unit = centre_and_unit(drivers[driver])
        columns.append((found.circumstances.drivers[:, driver, lag : lag + span].mean(axis=1) - centre) / unit)
    assert trees == pytest.approx(seen[0].predict(np.column_stack(columns)) * centre_and_unit(values)[1], abs=1e-4)


def test_a_straight_line_needs_no_scikit_learn():
    script = (
        "import sys, numpy as np; from tests.models.test_regression import TIME, fit;"
        "loads = np.random.default_rng(0).normal(size=(3, len(TIME)));"
        "assert fit(loads[0] + loads[2], loads[:2]).terms and 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_shares_merge_and_series_that_cannot_be_fitted_fail_alone(loads, noise):
    signals = np.array([gated(loads), loads[0] + 9 * WAVE, loads[1], 50 * np.tanh(loads[0] / 30), loads[1] - 9 * WAVE])
    hopeless = [np.full(len(TIME), np.nan), np.full(len(TIME), np.inf), 1.7e308 * np.sign(noise), 0 * noise]
    values = np.vstack([hopeless, signals + noise])
    fitted = fit_many(values, np.repeat(loads[None], len(values), axis=0), HOUR)
    assert np.isnan(fitted.held_out).all(axis=1).tolist() == [True] * 4 + [False] * 5
    merged = RegressionParameters()
    for groups in ([4, 5], [6], [7, 8]):
        merged.MergeFrom(fitted.export(np.isin(np.arange(len(values)), groups)).regression)
    members = TIME % len(signals)
    output = Scorer(merged, len(signals), spec_for(2, HOUR)).output(members, circumstances_of(loads, HOUR))
    for member, signal in enumerate(signals):
        errors = (output - signal)[members == member]
        assert np.median(np.abs(errors - np.median(errors))) < 0.5


def written_by_hand(**changes):
    fields = {"term_counts": [1], "term_drivers": [1], "term_lags": [2], "term_spans": [3], "term_weights": [2]}
    fields |= {"bend_counts": [1], "bend_forms": [0], "bend_terms": [0], "bend_partners": [0]}
    fields |= {"bend_knots": [4], "bend_partner_knots": [0], "bend_weights": [10]}
    fields |= {"tree_counts": [1], "tree_sizes": [3], "node_terms": [0, -1, -1], "node_values": [0, 100, 200]}
    fields |= {"split_thresholds": [4], "split_skips": [2], "has_season": [False]}
    return RegressionParameters(**fields | changes)


def test_parameters_mean_what_the_contract_says_and_older_ones_still_run():
    row = Circumstances(np.array([MONDAY]), np.full((1, 2, LAGS), 5.0))
    older = RegressionParameters(term_counts=[1], term_drivers=[1], term_lags=[2], term_weights=[2])
    outputs = [
        Scorer(stored, 1, spec_for(2, MINUTE)).output(np.zeros(1, np.int64), row)[0]
        for stored in (written_by_hand(), older)
    ]
    assert outputs == [220, 10]


@pytest.mark.parametrize(
    "damage",
    [
        {"term_counts": [2]},
        {"term_drivers": [2]},
        {"term_lags": [-1]},
        {"term_spans": [0]},
        {"term_spans": [LAGS - 1]},
        {"term_weights": [np.nan]},
        {"bend_counts": [-1]},
        {"bend_forms": [4]},
        {"bend_terms": [1]},
        {"bend_partners": [-1]},
        {"bend_knots": []},
        {"tree_counts": [2]},
        {"tree_sizes": [0]},
        {"node_terms": [1, -1, -1]},
        {"node_terms": [-2, -1, -1]},
        {"node_terms": [-1, -1, 0]},
        {"node_values": [0]},
        {"split_skips": [0]},
        {"split_skips": [3]},
        {"split_thresholds": []},
        {"has_season": [True]},
        {"has_season": [False, False]},
    ],
    ids=str,
)
def test_damaged_parameters_are_refused(damage):
    with pytest.raises(InvalidInput, match="damaged"):
        Scorer(written_by_hand(**damage), 1, spec_for(2, MINUTE))

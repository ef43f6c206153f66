"""What makes a band wide or narrow."""

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats
from statsmodels.tsa.arima.model import ARIMA

import askew
from askew.data.time import DAY, HOUR, MINUTE
from askew.scoring.signals import TRACKER, observe, predicted
from askew.training.arima import fit_arima
from tests.support.minutes import PAST, noise, play, trained
from tests.support.timeline import MONDAY


def judged(values, step=5 * MINUTE, trained_on=None, **options):
    times = pl.Series(MONDAY + step * np.arange(len(values))).cast(pl.Datetime("ns", "UTC"))
    if trained_on:
        options["train_until"] = times[trained_on]
    result = askew.detect(pl.DataFrame({"timestamp": times, "value": values}), **options).with_row_index()
    return result.with_columns(room=pl.col("upper_bound") - pl.col("expected"))[trained_on or 0 :]


def alerts(result):
    return result.filter("alert")["index"].to_list()


def test_the_arima_model_is_found_and_predicts_as_statsmodels_does():
    shocks = np.random.default_rng(1).uniform(-1, 1, 2000)
    series = np.cumsum(signal.lfilter([1, -0.85], [1, -0.5, 0.3], shocks))
    states = np.zeros(1, TRACKER)
    states["near_error"], states["last_value"], states["spread_floor"], states["noise"] = 1, np.nan, 1, 1
    fit_arima(states, series[None], np.ones((1, len(series))))
    state, own = states[0], []
    weights = [state[f"weight{lag}"] for lag in (1, 2, 3)]
    assert [state["near_gain"], *weights] == pytest.approx([0.15, 0.5, -0.3, 0], abs=0.05)
    for value in series:
        own.append(predicted(state))
        observe(state, value, 0.0, 1.0, 1.0, np.empty(8))
    theirs = ARIMA(series, order=(3, 1, 1)).filter([*weights, state["near_gain"] - 1, 1]).predict()
    assert own[200:] == pytest.approx(theirs[200:], abs=1e-4)


def test_a_jolt_inside_the_range_of_a_smooth_series_is_found():
    values = 100 + signal.lfilter([1], [1, -1.6, 0.7], noise(4200))
    values[4100] += 12 * np.sign(100 - values[4100])
    assert alerts(judged(values, trained_on=4000)) == [4100]


def test_the_band_follows_recent_noise():
    errors = signal.lfilter([1], [1, -0.97], noise(5000) * np.where(np.arange(5000) // 300 == 14, 2.0, 1))
    rooms = judged(100 + errors, trained_on=4000).with_columns(width=pl.col("upper_bound") - pl.col("lower_bound"))[
        "width"
    ]
    assert rooms[400:500].mean() > 1.4 * rooms[900:].mean()


def test_the_band_is_wider_in_an_hour_that_is_always_noisy():
    hours = np.arange(16 * 288) // 12 % 24
    values = 100 + noise(len(hours)) * np.where(hours == 3, 4, 1)
    night, noon = 15 * 288 + 3 * 12 + 6, 15 * 288 + 12 * 12
    values[[night, noon]] = 110
    assert alerts(judged(values, trained_on=14 * 288)) == [noon]


@pytest.mark.parametrize(("mean", "dispersion"), [(0.2, 0), (3, 0), (40, 0), (0.5, 1), (30, 0.05)])
def test_a_counts_band_ends_near_its_laws_own_quantile(mean, dispersion):
    law = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean)) if dispersion else stats.poisson(mean)
    result = judged(law.rvs(9000, random_state=1).astype(float), trained_on=8000)
    upper = result["upper_bound"].median()
    assert law.isf(1 / 8640) - 1 <= upper <= 1.25 * law.isf(1e-6) + 1


def test_a_burst_is_found_in_the_quiet_hours_of_a_count():
    means = np.where(np.arange(15 * 288) % 288 < 72, 1, 400)
    values = np.random.default_rng(1).poisson(means).astype(float)
    values[14 * 288 + 30] = 25
    assert alerts(judged(values, trained_on=14 * 288)) == [14 * 288 + 30]


@pytest.mark.parametrize(("by_day", "at_night", "dispersion", "soon"), [(20, 0, 0, 1), (3, 3, 0, 8), (200, 0, 0.2, 1)])
def test_an_outage_of_a_count_is_found_soon(by_day, at_night, dispersion, soon):
    random, slots = np.random.default_rng(4), np.arange(21 * 288) % 288
    means = np.where((slots >= 108) & (slots < 216), by_day, at_night)
    values = random.poisson(means * (random.gamma(1 / dispersion, dispersion, len(means)) if dispersion else 1))
    values[5622:5658] = 0
    (alert,) = alerts(judged(values.astype(float), trained_on=19 * 288))
    assert 0 <= alert - 5622 < soon


@pytest.mark.parametrize("factor", [3, 8])
def test_a_noisy_hour_keeps_to_the_budget(factor):
    hours = np.arange(28 * 288) // 12 % 24
    series = [100 + noise(len(hours), seed) * np.where(hours == 2, factor, 1) for seed in range(6)]
    assert sum(len(alerts(judged(values, trained_on=14 * 288))) for values in series) <= 5


def test_the_band_widens_for_a_window_of_few_rows():
    random, counts = np.random.default_rng(2), np.full(500, 100)
    counts[450] = 4
    hours = np.repeat(np.arange(500), counts)
    times = pl.Series(MONDAY + HOUR * hours + random.integers(HOUR, size=len(hours))).cast(pl.Datetime("ns", "UTC"))
    rows = pl.DataFrame(
        {"timestamp": times, "value": random.normal(500, 50, len(hours)) + 45 * np.isin(hours, (450, 470))}
    )
    result = askew.detect(rows, window="1h", aggregate="p50", online=True).with_row_index()
    widths = result["upper_bound"] - result["lower_bound"]
    assert widths[450] / widths[449] == pytest.approx(5, rel=0.1)
    assert alerts(result[400:]) == [470]


def test_a_daily_job_at_a_wandering_time_becomes_routine_and_a_larger_peak_does_not():
    random, values = np.random.default_rng(1), 10 + noise(12 * 288)
    values[np.arange(12) * 288 + random.integers(26, 32, 12)] += 100 + random.normal(size=12)
    values[11 * 288 + 200] += 200
    assert alerts(judged(values, trained_on=8 * 288)) == [11 * 288 + 200]


def test_each_incident_widens_the_band_for_a_while():
    watching = trained()
    play(watching, ([100] * 20 + [130]) * 5 + [100] * 6000)
    first, sixth, last = (watching.scores["a", 60 * (PAST + minute)]["upper_bound"] - 100 for minute in (10, 125, 6100))
    assert (sixth / first, last / first) == pytest.approx((1.72, 1), abs=0.15)


def growing_business(seed, days=400):
    day = np.arange(days)
    return 300 * np.exp(day / 250) * np.where(day % 7 >= 5, 0.6, 1) * (1 + 0.04 * noise(days, seed))


def test_a_growing_business_is_judged_at_its_present_size():
    values = growing_business(1)
    values[395] *= 0.6
    result = judged(values, DAY, trained_on=385)
    assert alerts(result) == [395]
    assert (result["expected"] / growing_business(1)[385:] - 1).abs().median() < 0.06


def test_so_it_is_in_hindsight():
    values = growing_business(1)
    values[[60, 380]] *= 0.6
    assert alerts(judged(values, DAY)[30:]) == [60, 380]


def test_a_growing_business_may_have_drivers_that_explain_only_some_groups():
    days, orders = pl.Series(MONDAY + DAY * np.arange(400)).cast(pl.Datetime("ns")), 10 * noise(400, 5)
    groups = {"driven": growing_business(1) + 20 * orders + 1000, "alone": growing_business(2)}
    frame = pl.concat(
        pl.DataFrame({"id": name, "timestamp": days, "value": values, "orders": orders})
        for name, values in groups.items()
    )
    assert set(askew.detect(frame, id="id", value="value", driver="orders")["status"][20:400]) == {"scored"}


def test_steady_daily_series_keep_to_their_budget_from_their_first_weeks():
    weekly = np.where(np.arange(120) % 7 >= 5, 300, 500)
    assert sum(len(alerts(judged(weekly + 20 * noise(120, seed), DAY, online=True))) for seed in range(6)) <= 2


def test_in_hindsight_an_outage_is_not_its_own_precedent():
    values = 5000 * np.exp(-np.random.default_rng(3).exponential(0.3, 700))
    values[600] = 20
    assert alerts(judged(values, DAY)) == [600]

import numpy as np
import pandas as pd
import polars as pl
import pytest
from statsmodels.regression.linear_model import yule_walker
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_generate_sample

import askew
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, parse_time
from askew.models.base import History
from askew.training.arima import autoregression
from askew.training.forecast import forecast
from tests.support.processes import askew as command
from tests.support.timeline import MONDAY, make_spec

BAND = ["expected", "lower_bound", "upper_bound"]


@pytest.fixture
def random():
    return np.random.default_rng(11)


def history(values):
    spec, values = make_spec(window="1d"), np.atleast_2d(values)
    starts = MONDAY + np.arange(values.shape[1]) * DAY
    return History(spec, (starts - 4 * DAY) // DAY, starts, DAY, values, np.empty((len(values), 0, len(starts))), 1)


def frame(values, step=DAY, start=MONDAY, **columns):
    return pl.DataFrame({"timestamp": time_column(start + np.arange(len(values)) * step), "value": values, **columns})


def arma(random, shape, ar=(), ma=()):
    polynomials = [1, *(-weight for weight in ar)], [1, *ma]
    return arma_generate_sample(*polynomials, shape, distrvs=random.standard_normal, axis=-1, burnin=0)


@pytest.mark.parametrize("weights", [(), (0.7,), (0.5, -0.4), (0.3, 0.2, -0.5)])
def test_the_order_is_found_and_the_weights_agree_with_statsmodels(weights, random):
    errors, scratch = arma(random, 2000, weights), np.empty((3, 9))
    order = autoregression(errors, len(errors), scratch)
    assert order == len(weights)
    if order:
        reference = yule_walker(errors, order, method="mle", demean=False, result_object=False)[0]
        assert scratch[0, 1 : order + 1] == pytest.approx(reference)


@pytest.mark.parametrize(("ar", "differences", "ma"), [((0.8,), 0, ()), ((0.6, -0.4), 0, ()), ((), 1, (-0.5,))])
def test_values_and_intervals_are_close_to_those_of_the_true_arima_model(ar, differences, ma, random):
    values = arma(random, 650, ar, ma)
    values = (values.cumsum() if differences else values) - 100
    reference = ARIMA(values, order=(len(ar), differences, len(ma))).fit().get_forecast(10)
    made = forecast(history(values), 10, 0.9)
    assert np.abs((made.expected[0] - reference.predicted_mean) / reference.se_mean).max() < 0.4
    assert made.upper_bound[0] - made.lower_bound[0] == pytest.approx(
        np.ptp(reference.conf_int(alpha=0.1), axis=1), rel=0.12
    )


@pytest.mark.parametrize("probability", [0.8, 0.95])
@pytest.mark.parametrize("count", [28, 91, 400])
@pytest.mark.parametrize("kind", ["weekly", "autoregressive", "walk", "skewed"])
def test_intervals_cover_what_they_promise(kind, count, probability, random):
    noise = random.normal(size=(150, count + 14))
    values = {
        "weekly": 100 - 40 * (np.arange(count + 14) % 7 >= 5) + 3 * noise,
        "autoregressive": arma(random, noise.shape, [0.7]),
        "walk": noise.cumsum(axis=1),
        "skewed": 1000 * np.exp(0.5 * noise),
    }[kind]
    made, came = forecast(history(values[:, :count]), 14, probability), values[:, count:]
    covered = np.mean((made.lower_bound <= came) & (came <= made.upper_bound))
    assert covered == pytest.approx(probability, abs=(0.1 if count < 50 else 0.05) if probability < 0.9 else 0.045)
    widths = np.mean(made.upper_bound - made.lower_bound, axis=0)
    assert widths[7] > widths[0] * (2 if kind == "walk" else 1)


def test_a_trend_goes_on_past_gaps_and_an_incident(random):
    signal = 500 + 2 * np.arange(105) - 150 * (np.arange(105) % 7 >= 5)
    values = signal[:91] + random.normal(size=91)
    values[[20, 21, 50, 90]], values[80:82] = np.nan, 5000
    assert forecast(history(values), 14).expected[0] == pytest.approx(signal[91:], abs=5)


def test_a_step_becomes_the_new_level(random):
    values = 100 + 50 * (np.arange(120) >= 105) + random.normal(size=120)
    assert forecast(history(values), 7).expected[0] == pytest.approx([150] * 7, abs=5)


@pytest.mark.parametrize("constant", [0.0, 7.5, -1e12])
def test_a_constant_stays_so(constant):
    made = forecast(history(np.full(30, constant)), 3)
    assert np.array([made.expected, made.lower_bound, made.upper_bound]) == pytest.approx(constant)


def test_hours_follow_the_local_clock_across_its_change(random):
    start = parse_time("2026-02-09")
    times = time_column(start + np.arange(29 * 24) * HOUR, "America/New_York")
    signal = np.where(times.dt.hour().is_between(9, 15), 900, 200)
    past = frame(signal[:-72] + random.normal(size=26 * 24), HOUR, start)
    result = askew.forecast(past, horizon="3d", timezone="America/New_York")
    assert result["timestamp"].to_list() == times[-72:].to_list()
    assert result["expected"].to_numpy() == pytest.approx(signal[-72:], abs=8)


def test_a_daily_total_is_smaller_on_a_short_day(random):
    days = pl.date_range(pl.date(2026, 1, 1), pl.date(2026, 3, 7), eager=True)
    totals = pl.DataFrame({"day": days, "total": 2400 + random.normal(size=len(days))})
    result = askew.forecast(totals, horizon=2, aggregate="sum", timezone="America/New_York")
    assert result["expected"].to_list() == pytest.approx([2300, 2400], abs=10)


def test_months_and_pandas_come_back_as_they_went_in():
    months = pd.date_range("2020-01-01", periods=72, freq="MS", tz="UTC")
    sales = 100 * 1.01 ** np.arange(72) * np.where(months.month == 12, 1.5, 1)
    result = askew.forecast(pd.DataFrame({"month": months, "sales": sales})[:60], horizon="1y")
    assert list(result["timestamp"]) == list(months[60:])
    assert list(result["expected"]) == pytest.approx(sales[60:], rel=0.03)


def test_a_series_that_cannot_be_forecast_gets_a_reason(random):
    shops = {
        "short": frame(np.ones(5), start=MONDAY + 95 * DAY),
        "sound": frame(50 + random.normal(size=100)),
        "stale": frame(np.ones(20)),
        "void": frame(np.full(100, np.nan)),
    }
    result = askew.forecast(pl.concat(rows.with_columns(shop=pl.lit(name)) for name, rows in shops.items()), horizon=2)
    assert result.columns == ["shop", "timestamp", *BAND, "status", "reason"]
    assert result["shop"][::2].to_list() == list(shops)
    assert result["status"][::2].to_list() == ["no_forecast", "forecast", "no_forecast", "no_forecast"]
    short, sound, stale, void = result["reason"][::2]
    assert ("has 5" in short, sound, "too old" in stale, "has 0" in void) == (True, None, True, True)
    assert result.drop_nulls(BAND)["expected"].to_list() == pytest.approx([50, 50], abs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "from 1 to"),
        ({"horizon": "soon"}, "count of windows or a duration"),
        ({"horizon": 2.5}, "count of windows or a duration"),
        ({"horizon": 90_000}, "beyond the year"),
        ({"horizon": 1, "probability": 95}, "below 1"),
        ({"horizon": 1, "holiday": "US"}, "Did you mean 'holidays'"),
    ],
)
def test_a_bad_request_is_explained(options, message):
    with pytest.raises(askew.InvalidInput, match=message):
        askew.forecast(frame(np.ones(30)), **options)


def test_the_command_summarises_and_writes(tmp_path, random):
    values = np.where(np.arange(70) % 7 >= 5, 300, 1000) + random.normal(size=70)
    frame(values, start=parse_time("2025-09-15")).write_csv(source := tmp_path / "orders.csv")
    done = command("forecast", source, "--horizon", 7, "--holidays", "US", "--out", tmp_path / "next.csv")
    assert "1 series forecast, 7 windows of 1d" in done.stdout
    assert "weekly season" in done.stdout
    assert pl.read_csv(tmp_path / "next.csv")["expected"].to_list() == pytest.approx([1000] * 5 + [300] * 2, abs=3)
    assert "overwrite" in command("forecast", source, "--horizon", 7, "--out", source, status=2).stderr

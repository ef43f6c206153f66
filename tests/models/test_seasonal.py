"""Each test trains on the past, and compares the scorer's output on later windows with the signal."""

from dataclasses import dataclass, field

import holidays
import numpy as np
import pytest

from askew import models
from askew.data.time import DAY, HOUR, MINUTE, SECOND, parse_time
from askew.errors import InvalidInput
from askew.models.base import Circumstances, History
from askew.models.seasonal.folding import medians
from askew.models.seasonal.score import Scorer
from askew.windows import Grid
from tests.support.timeline import make_spec


@dataclass
class Axis:
    window: str
    first: str
    past: int
    future: int
    holidays: tuple = ()
    options: dict = field(default_factory=dict)

    def __post_init__(self):
        self.spec = make_spec(window=self.window, holidays=list(self.holidays), **self.options)
        self.grid = Grid(self.spec)
        self.windows = self.grid.window_at(parse_time(self.first)) + np.arange(self.past + self.future)
        self.times = self.grid.local_starts(self.windows)
        self.dates = (self.times // DAY).astype("datetime64[D]")
        self.weekend, self.hours = ~np.is_busday(self.dates), self.times % DAY / HOUR
        self.wave = -np.cos(2 * np.pi * self.hours / 24)

    def noise(self, *copies):
        return np.random.default_rng(3).normal(size=(*copies, len(self.times)))

    def on(self, dates):
        return np.isin(self.dates, np.array(list(dates), "datetime64[D]"))

    def fit(self, values):
        values, past = np.atleast_2d(values)[:, : self.past].astype(float), slice(self.past)
        drivers = np.empty((len(values), 0, self.past))
        history = History(self.spec, self.windows[past], self.times[past], self.grid.width, values, drivers, 1)
        return models.fitter("seasonal")(history)

    def parameters(self, values):
        fitted = self.fit(values)
        return fitted.export(np.ones(len(fitted.held_out), bool)).seasonal

    def output(self, scorer, member=0):
        return scorer.output(np.full(len(self.times), member), self.at(slice(None)))

    def at(self, rows):
        return Circumstances(self.times, np.empty((len(self.times), 0, 1)))[rows]

    def check(self, signal, values, description, within, parts=None):
        """Both outputs must sit on one level, since it is learned against the first and used with the second."""
        fitted, scorer = self.fit(values), Scorer(self.parameters(values), 1, self.spec)
        assert fitted.descriptions == [description]
        level = np.median(signal[: self.past] - fitted.held_out[0])
        output = self.output(scorer)
        assert np.abs(signal - level - output)[self.past :].max() <= within
        row = self.past + np.argmax(np.abs(output[self.past :]))
        found = {part.name: part.contribution for part in scorer.parts(0, self.at([row]))}
        assert sum(found.values()) == pytest.approx(output[row])
        assert parts is None or set(found) == parts


def us_holidays(axis, but=()):
    return axis.on(day for day, name in holidays.US(years=range(2020, 2030)).items() if name not in but)


def month_edge(axis, outward):
    return axis.dates.astype("datetime64[M]") != (axis.dates + outward).astype("datetime64[M]")


def test_medians_agree_with_leaving_each_repeat_out():
    random = np.random.default_rng(1)
    cells = random.integers(0, 6, (3, 40, 9)).astype(float)
    cells[:, :, 2:][random.random((3, 40, 7)) < 0.5] = np.nan
    table, held_out = medians(cells)
    assert np.array_equal(table, np.nanmedian(cells, axis=2))
    for repeat in range(9):
        assert np.array_equal(held_out[:, :, repeat], np.nanmedian(np.delete(cells, repeat, axis=2), axis=2))


@pytest.mark.parametrize(("window", "count"), [("1d", 91), ("1d", 1100), ("1h", 2184), ("1m", 5000), ("1mo", 60)])
def test_noise_is_nearly_always_flat(window, count):
    axis = Axis(window, "2022-01-01", count, 0)
    assert axis.fit(axis.noise(100)).descriptions.count("a flat level") >= 90


@pytest.mark.parametrize(("window", "per_day"), [("1m", 1440), ("5m", 288), ("10s", 8640)])
def test_square_waves_and_spikes_without_noise_are_exact(window, per_day):
    axis = Axis(window, "2025-06-02", 4 * per_day, per_day)
    square = 700.0 * ((axis.hours >= 9) & (axis.hours < 16))
    axis.check(square, square, "daily season", 1e-3)
    spiked = square + 90 * (axis.times % DAY // max(axis.grid.width, MINUTE) == 37)
    axis.check(spiked, spiked, "daily season", 1e-3)


def test_bursts_at_random_times_are_no_season():
    axis = Axis("5m", "2025-06-02", 8 * 288, 0)
    bursts = np.repeat(np.random.default_rng(4).random((20, 8 * 48)) < 0.08, 6, axis=1)
    assert axis.fit(60 * bursts + axis.noise(20)).descriptions.count("a flat level") >= 18


def test_a_narrow_daily_spike_is_learned_through_noise():
    axis = Axis("5m", "2025-06-02", 14 * 288, 288)
    signal = 20 * axis.wave + 15 * (axis.hours == 3)
    axis.check(signal, signal + axis.noise(), "daily season", 1.5)


@pytest.mark.parametrize(
    ("window", "count", "period", "busy", "description"),
    [
        ("10s", 1000, 90 * SECOND, 20 * SECOND, "1m30s season"),
        ("10s", 8000, HOUR, 10 * SECOND, "hourly season"),
        ("1m", 1000, 7 * MINUTE, MINUTE, "7m season"),
        ("1d", 200, 10 * DAY, DAY, "10d season"),
    ],
)
def test_a_job_is_found_despite_gaps_an_incident_and_a_step(window, count, period, busy, description):
    axis = Axis(window, "2025-06-02", count, count)
    signal = 30.0 * (axis.times % period < busy)
    values = signal + axis.noise()
    values[50:53] += 500
    values[count // 2 :] += 10
    values[np.random.default_rng(2).choice(count, count // 20)] = np.nan
    axis.check(signal, values, description, 2.5)


def test_a_job_is_found_on_top_of_a_daily_season():
    axis = Axis("1m", "2025-06-02", 14 * 1440, 1440)
    signal = 20 * axis.wave + 10 * (axis.times % (7 * MINUTE) == 0)
    axis.check(signal, signal + axis.noise(), "daily and 7m seasons", 0.6, {"season"})


def test_a_period_need_not_be_whole_windows():
    axis = Axis("1h", "2025-06-02", 60 * 24, 48)
    signal = 10 * np.sin(2 * np.pi * axis.times / (12.42 * HOUR))
    axis.check(signal, signal + axis.noise(), "12h25m season", 1)


@pytest.mark.parametrize(("window", "per_year"), [("1d", 365), ("1w", 52), ("1mo", 12)])
def test_a_year_and_a_trend_are_told_apart(window, per_year):
    axis = Axis(window, "2021-01-01", 4 * per_year, per_year)
    years = np.arange(5 * per_year) / per_year
    signal = 40 * np.sin(2 * np.pi * years) + 15 * years
    axis.check(signal, signal + axis.noise(), "yearly season, trend", 4, {"season", "trend"})


def test_a_step_is_no_trend_and_does_not_hide_one():
    axis = Axis("1d", "2025-01-01", 160, 0)
    days = np.arange(160)
    parameters = axis.parameters(np.array([0 * days, days / 2]) + 200 * (days > 70) + axis.noise(2))
    assert list(parameters.trend.slopes_per_day) == pytest.approx([0, 0.5], abs=0.05)


def test_the_first_holiday_looks_like_the_weekend():
    axis = Axis("1h", "2025-02-24", 91 * 24, 72, ("US",))
    signal = np.where(axis.weekend | us_holidays(axis), 300, 1000 + 400 * axis.wave)
    assert us_holidays(axis).nonzero()[0].min() >= axis.past
    axis.check(signal, signal + 10 * axis.noise(), "daily and weekly seasons, holidays", 20)


def test_a_series_that_worked_through_holidays_is_expected_to_again():
    axis = Axis("1h", "2025-05-01", 91 * 24, 40 * 24, ("US",))
    signal = np.where(axis.weekend, 300, 1000 + 400 * axis.wave)
    axis.check(signal, signal + 10 * axis.noise(), "daily and weekly seasons", 20)


def test_a_history_that_is_all_holiday_is_still_learned():
    axis = Axis("10s", "2025-12-25", 1000, 100, ("US",))
    signal = 30.0 * (axis.times % MINUTE == 0)
    axis.check(signal, signal + axis.noise(), "1m season", 1)


def test_holidays_are_told_apart_by_name():
    axis = Axis("1d", "2022-01-01", 3 * 365, 365, ("US",))
    signal = np.where(axis.weekend | us_holidays(axis, but=["Columbus Day"]), 300, 1000)
    signal += 2000 * axis.on(holidays.US(years=range(2022, 2026)).get_named("Thanksgiving"))
    values = signal + 10 * axis.noise()
    values[axis.on(["2023-12-25"])] = 0
    axis.check(signal, values, "weekly season, holidays", 25, {"season", "holiday"})


def test_holidays_are_learned_without_a_weekend():
    axis = Axis("1d", "2024-01-01", 300, 100, ("US",))
    signal = 100.0 + 50 * us_holidays(axis)
    axis.check(signal, signal + axis.noise(), "holidays", 1.5, {"holiday"})


@pytest.mark.parametrize(("outward", "name"), [(1, "month end"), (-1, "month start")])
def test_a_missing_peak_at_a_months_edge_stands_out(outward, name):
    axis = Axis("1d", "2024-01-01", 366, 100)
    signal = np.where(month_edge(axis, outward), 500.0, 100)
    values, missing = signal + 3 * axis.noise(), np.flatnonzero(signal > 100)[5]
    values[missing] = 100
    axis.check(signal, values, f"{name}s", 4, {name})
    assert axis.fit(values).held_out[0, missing] == pytest.approx(400, abs=5)


def test_a_job_on_the_last_weekday_of_the_month_is_learned_by_the_hour():
    axis = Axis("1h", "2025-03-10", 91 * 24, 90 * 24)
    months = np.unique(axis.dates.astype("datetime64[M]")) + 1
    last_weekdays = np.busday_offset(months.astype("datetime64[D]") - 1, 0, roll="backward")
    signal = 20 * axis.wave + 80 * (axis.on(last_weekdays) & (axis.hours == 22))
    axis.check(signal, signal + axis.noise(), "daily season, month ends", 2, {"season", "month end"})


@pytest.mark.parametrize(("days", "share"), [(100, 1), (500, 1), (500, 0)])
def test_daily_totals_allow_for_short_and_long_days(days, share):
    axis = Axis("1d", "2025-04-01", days, 365, options={"aggregate": "sum", "timezone": "America/New_York"})
    hours = (axis.grid.starts(axis.windows + 1) - axis.grid.starts(axis.windows)) / HOUR
    signal = np.where(axis.weekend, 100, 300) * (24 + share * (hours - 24))
    axis.check(signal, signal + axis.noise(), "weekly season", 3)


def test_each_weekday_can_have_its_own_exact_shape():
    axis = Axis("1m", "2025-06-02", 21 * 1440, 7 * 1440)
    signal = 50.0 * (axis.times % (7 * DAY) // (5 * MINUTE) == 100)
    axis.check(signal, signal, "daily and weekly seasons", 1e-3)


def varied(axis):
    days = np.arange(len(axis.times))
    signals = [
        0 * days,
        100 * (axis.weekend | us_holidays(axis, but=["Labor Day"])),
        80 * month_edge(axis, 1) + days / 4,
        80 * month_edge(axis, -1) + 30 * (days % 10 == 0),
        50 * np.sin(days * 2 * np.pi / 365.25) - 60 * us_holidays(axis),
    ]
    return np.array(signals) + axis.noise(5)


def test_merging_appends_groups_and_neighbours_change_nothing():
    axis = Axis("1d", "2022-01-01", 3 * 365, 365, ("US",))
    values = varied(axis)
    fitted = axis.fit(values)
    merged = fitted.export(np.arange(5) >= 3).seasonal
    merged.MergeFrom(fitted.export(np.arange(5) < 3).seasonal)
    scorer = Scorer(merged, 5, axis.spec)
    for member, group in enumerate([3, 4, 0, 1, 2]):
        alone = Scorer(axis.parameters(values[group]), 1, axis.spec)
        assert axis.output(scorer, member) == pytest.approx(axis.output(alone))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("window", "count"), [("1d", 800), ("1h", 900), ("1h", 1), ("1s", 40), ("1y", 14), ("7h", 99)])
def test_hopeless_series_get_finite_outputs_and_harm_no_other(window, count):
    axis = Axis(window, "2022-01-01", count, 5, ("US",))
    values = 30 * axis.weekend + axis.noise(6)
    values[1], values[2, 1:], values[3, ::2], values[4], values[5, ::3] = np.nan, np.nan, np.inf, -np.inf, 1e308
    fitted, scorer = axis.fit(values), Scorer(axis.parameters(values), 6, axis.spec)
    assert np.isfinite(fitted.held_out).all()
    assert np.isfinite([axis.output(scorer, member) for member in range(6)]).all()
    assert np.array_equal(fitted.held_out[0], axis.fit(values[0]).held_out[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda parameters: parameters.offsets.pop(),
        lambda parameters: parameters.stepped.pop(),
        lambda parameters: parameters.offsets.__setitem__(0, np.nan),
        lambda parameters: parameters.cycles.period_nanos.__setitem__(0, 0),
        lambda parameters: parameters.cycles.offsets.pop(),
        lambda parameters: parameters.holidays.rest_days.__setitem__(0, 7),
        lambda parameters: parameters.holidays.named_weights.pop(),
        lambda parameters: parameters.month_end.slots.__setitem__(0, -1),
        lambda parameters: parameters.trend.reach_days.pop(),
        lambda parameters: parameters.trend.bends_per_day.pop(),
        lambda parameters: parameters.trend.bends_per_day.__setitem__(0, np.nan),
    ],
)
def test_damaged_parameters_are_refused(damage):
    axis = Axis("1d", "2022-01-01", 3 * 365, 0, ("US",))
    parameters = axis.parameters(varied(axis))
    damage(parameters)
    with pytest.raises(InvalidInput, match="damaged"):
        Scorer(parameters, 5, axis.spec)


def test_a_trend_with_no_bends_is_straight():
    axis = Axis("1d", "2022-01-01", 100, 20)
    parameters = axis.parameters(np.arange(120) + 0.1 * axis.noise())
    parameters.trend.ClearField("bends_per_day")
    assert np.diff(axis.output(Scorer(parameters, 1, axis.spec), 0)) == pytest.approx(1, rel=0.02)


def test_a_trend_reaches_as_far_as_its_own_group_has_come():
    axis = Axis("1d", "2022-01-01", 100, 0)
    values = np.arange(100) + 0.1 * axis.noise(2)
    values[1, :10] = np.nan
    assert axis.parameters(values).trend.reach_days == [99, 89]

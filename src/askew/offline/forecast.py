"""`askew forecast` and `askew.forecast`: a table in, a table of the windows that follow it out."""

from collections import Counter
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from askew.data.arrays import Floats, Ints
from askew.data.frames import like, to_polars
from askew.data.tables import BAND, beside, forecast_table
from askew.data.time import MONTH, parse_duration
from askew.errors import InvalidInput
from askew.offline.detection import end_of_data, samples_of
from askew.offline.layout import Layout, lay_out, windows_by_series
from askew.offline.options import Options
from askew.training import forecast as forecasting
from askew.training.history import stored_windows
from askew.training.versions import histories
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid
from askew.windows.groups import key_of

_NOT_FOR_FORECASTS = ("driver", "model", "direction", "false_alarm_every", "online", "train_until", "fail_on_latest")


@dataclass
class Forecasts:
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    window_lengths: set[int] = field(default_factory=set)
    rows_left_out: int = 0
    # How many series each description of a model, and each reason for having no forecast, applies to.
    descriptions: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)


def forecast(frame: Any, *, horizon: int | str, **options: Any) -> Any:
    """Forecast a pandas or polars frame, and return one of the same kind with a row for each series and window.

    `horizon` is a count of windows or a duration. The other options are those of `askew forecast`, with underscores.
    """
    chosen = Options.of("forecast", options, without=_NOT_FOR_FORECASTS)
    return like(frame, run_forecast(to_polars(frame), chosen, horizon).table)


def run_forecast(table: pl.DataFrame, options: Options, horizon: int | str) -> Forecasts:
    layout = lay_out(table, options)
    windows = windows_by_series(layout, options)
    result = Forecasts(window_lengths=set(windows.tolist()), rows_left_out=layout.rows_without_time)
    tables = []
    for metric, values in layout.values.items():
        result.rows_left_out += int(np.count_nonzero(~np.isfinite(values)))
        for window in sorted(result.window_lengths):
            spec = options.monitor([metric], layout.ids.columns, [], window)
            series = np.flatnonzero(windows == window)
            rows = _forecast_series(result, spec, layout, series, options, horizon)
            ids = np.repeat(series, len(rows) // len(series))
            if len(layout.values) > 1:
                rows = rows.select(pl.lit(metric).alias("metric"), pl.all())
            tables.append(beside(layout.ids[ids], rows) if spec.by else rows)
    result.table = pl.concat(tables)
    return result


def _forecast_series(
    result: Forecasts, spec: MonitorSpec, layout: Layout, series: Ints, options: Options, horizon: int | str
) -> pl.DataFrame:
    """Count these series into the totals, and give their rows."""
    grid, end = Grid(spec), end_of_data(spec, layout, options)
    first, probability = grid.window_at(end), options.probability or forecasting.USUAL_PROBABILITY
    count = _window_count(horizon, grid.width)
    forecasting.check_request(grid, first, count, probability)
    samples = samples_of(layout, np.isin(layout.series, series), layout.values[spec.metric])
    keys, rows = stored_windows(spec, [Batch(0, {spec.metric: samples})], end)
    places = {key_of(spec.by, layout.labels[number]): place for place, number in enumerate(series)}

    bands: Floats = np.full((len(BAND), len(series), count), np.nan)
    reasons = [forecasting.too_short(0)] * len(series)
    for groups, history in histories(spec, rows, np.bincount(rows.groups, minlength=len(keys)) > 0):
        made = forecasting.forecast(history, count, probability, first_window=first)
        members = [places[keys[group]] for group in groups]
        bands[:, members] = made.expected, made.lower_bound, made.upper_bound
        for member, reason in zip(members, made.reasons, strict=True):
            reasons[member] = reason
        result.descriptions.update(filter(None, made.descriptions))
    result.reasons.update(filter(None, reasons))

    each = np.repeat(np.arange(len(series)), count)
    starts = np.tile(grid.starts(first + np.arange(count)), len(series))
    return forecast_table(starts, bands.reshape(len(BAND), -1), reasons, each, spec.timezone)


def _window_count(horizon: int | str, width: int) -> int:
    """Read a count of windows, or a duration that they must cover.

    >>> [_window_count(horizon, parse_duration("1mo")) for horizon in (7, "7", "1y", "31d", "50d")]
    [7, 7, 12, 1, 2]
    """
    if isinstance(horizon, Integral) or str(horizon).removeprefix("-").isdecimal():
        return int(horizon)
    try:
        duration = parse_duration(str(horizon))
    except InvalidInput as error:
        raise InvalidInput(f"--horizon is a count of windows or a duration. {error}") from None
    # Months differ in length, so a duration is the nearest count of them.
    return max(round(duration / width), duration > 0) if width % MONTH == 0 else -(-duration // width)

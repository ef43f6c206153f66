"""A group's windows as the figures that the page's script draws. The script gives them the theme's colours."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np

from askew.charts.figure import Trace, clocks, figure_of, plain
from askew.charts.panel import Shade, make_panel
from askew.charts.style import ANOMALY, one_line
from askew.data.arrays import Array, runs
from askew.data.tables import score_table
from askew.data.time import DAY, MILLISECOND, to_datetime, zone_named
from askew.data.words import counted
from askew.v1.detector_pb2 import Curve, Drawing, ReadScoresResponse
from askew.v1.spec_pb2 import MonitorSpec

STRETCHES = 1000
_MOST_INPUTS = 6
# In a longer stretch, an hour is a few pixels.
_HOUR_SHOWS_WITHIN = 10 * DAY


def columns_of(windows: ReadScoresResponse) -> dict[str, Array]:
    names = (field.name for field in windows.DESCRIPTOR.fields if field.name not in ("by", "group_labels"))
    return {name: np.asarray(getattr(windows, name)) for name in names}


def steady_zone(zone: str, first: int, last: int) -> str:
    """Give UTC where the clocks change, since plotly would draw one hour over another, or a line across none."""
    early, late = (to_datetime(time, zone_named(zone)).utcoffset() for time in (first, last))
    return "UTC" if early != late and last - first < _HOUR_SHOWS_WITHIN else zone


def chart_of(drawing: Drawing, spec: MonitorSpec, timezone: str) -> dict[str, Any]:
    """`spec` is empty while the modeler is down."""
    columns, window = columns_of(drawing.windows), spec.window.ToNanoseconds()
    starts, is_thinned = columns["start_unix_nano"], len(columns["value"]) < drawing.window_count
    # Thinned rows lie up to two stretches apart, with no gap between them.
    step = max(window, 2 * int(starts[-1] - starts[0]) // STRETCHES) if window or is_thinned else 0
    panel = make_panel("", score_table(columns, timezone), (), step)
    half = (panel.times_ns()[0] - panel.span_ns[0]) * np.array([-1, 1])
    incidents = Shade("Incident", ANOMALY, starts[runs(columns["severity"] > 0) - np.array([0, 1])] + half)
    main = figure_of(replace(panel, shades=[*panel.shades, incidents], incidents=[]), timezone)
    if limits := [getattr(spec, side) for side in ("above", "below") if spec.HasField(side)]:
        across = {"x": [*main["layout"]["xaxis"]["range"], None] * len(limits), "y": np.repeat(limits, 3).tolist()}
        look = {"mode": "lines", "line": {"width": 1, "dash": "dash"}, "hoverinfo": "skip"}
        main["data"].append({"name": "Limit", **across, **look})
    figures, inputs_title = [{"title": "", **main}], "Metric" if spec.metrics else "Driver"
    for curve in drawing.inputs[:_MOST_INPUTS]:
        figures.append(_lines(f"{inputs_title}: {one_line(curve.name)}", [curve], step, timezone))
    if len(drawing.parts) > 1:
        title = f"What makes up the expected value, by version {drawing.parts_version}"
        figures.append(_lines(title, drawing.parts, 0, timezone))
    for figure in figures[1:]:
        # Addends are compared by their sizes.
        fitted = {"range": None, "rangemode": "tozero" if len(figure["data"]) > 1 else "normal"}
        figure["layout"] = main["layout"] | {"yaxis": main["layout"]["yaxis"] | fitted}
    return {
        "figures": figures,
        "caption": counted(drawing.window_count, "window") + ", thinned with the peaks kept" * is_thinned,
        "zone": timezone,
        "from": panel.span_ns[0] // MILLISECOND,
        "to": panel.span_ns[1] // MILLISECOND,
    }


def _lines(title: str, curves: Sequence[Curve], step: int, timezone: str) -> dict[str, Any]:
    return {"title": title, "data": [_line(curve, step, timezone) for curve in curves]}


def _line(curve: Curve, step: int, timezone: str) -> Trace:
    starts, values = np.asarray(curve.start_unix_nano), np.asarray(curve.value)
    gaps = np.flatnonzero(np.diff(starts) > 1.5 * step) + 1 if step else np.zeros(0, np.int64)
    starts, values = np.insert(starts, gaps, starts[gaps - 1] + step), np.insert(values, gaps, np.nan)
    return {
        # plotly reads tags in a name. The legend is not plotly's, and takes the plain one.
        "name": escape(one_line(curve.name), quote=False),
        "meta": {"name": one_line(curve.name)},
        "mode": "lines",
        "line": {"width": 1.25},
        "hovertemplate": "%{y:,.6~g}",
        "x": clocks(starts, timezone),
        "y": plain(np.where(np.isfinite(values), values, np.nan)),
    }

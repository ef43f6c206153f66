"""One series as a plotly figure."""

import textwrap
from html import escape
from typing import Any

import numpy as np
import polars as pl

from askew.charts import style
from askew.charts.panel import Panel
from askew.data.arrays import Floats, Ints, runs
from askew.data.tables import time_column

FONT = "system-ui, sans-serif"
# Up to this many incidents are shown with their numbers.
FEW_INCIDENTS = 8

Trace = dict[str, Any]


def figure_of(panel: Panel, timezone: str) -> dict[str, Any]:
    return {"data": _traces(panel, timezone), "layout": _layout(panel, timezone)}


def clocks(times_ns: Ints, timezone: str) -> list[str]:
    """Give local times as text, since plotly knows no zones and would show a number in the reader's own."""
    return time_column(times_ns, timezone).dt.strftime("%Y-%m-%d %H:%M:%S%.f").to_list()


def plain(numbers: Floats) -> list[float | None]:
    return pl.Series(numbers).round_sig_figs(10).fill_nan(None).to_list()


def _traces(panel: Panel, timezone: str) -> list[Trace]:
    times, values = np.array(clocks(panel.times_ns(), timezone)), panel.numbers("value")
    width = 1 if len(times) > 1000 else 1.5

    def line(name: str, column: str, colour: str, **more: Any) -> Trace:
        points = {"x": times.tolist(), "y": plain(panel.numbers(column))}
        return {"name": name, "mode": "lines", "line": {"color": colour, "width": width}, **points, **more}

    def dots(name: str, marked: Any, colour: str, size: int, **more: Any) -> Trace:
        points = {"x": times[marked].tolist(), "y": plain(values[marked])}
        look = {"mode": "markers", "marker": {"color": colour, "size": size}, "hoverinfo": "skip"}
        return {"name": name, **look, **points, **more}

    ranges = [
        "" if low is None or high is None else f" ({low:,.6g} to {high:,.6g})"
        for low, high in panel.rows.select("lower_bound", "upper_bound").iter_rows()
    ]
    traces = [
        *_areas(panel, timezone),
        line("Expected", "expected", style.EXPECTED, text=ranges, hovertemplate="%{y:,.6~g}%{text}"),
        line("Value", "value", style.VALUE, hovertemplate="%{y:,.8~g}", legendrank=1),
        dots("Value", panel.alone(), style.VALUE, 4, showlegend=False),
        dots("Anomalous", panel.rows["is_anomaly"].to_numpy(), style.ANOMALY, 6),
        _starts(panel, timezone),
    ]
    return [trace for trace in traces if any(y is not None for y in trace["y"])]


def _areas(panel: Panel, timezone: str) -> list[Trace]:
    def area(name: str, colour: str, outlines: list[tuple[Ints, Floats]]) -> Trace:
        x = [clock for times, _ in outlines for clock in (*clocks(times, timezone), None)]
        y = [height for _, heights in outlines for height in (*plain(heights), None)]
        look = {"mode": "none", "fill": "toself", "fillcolor": colour, "hoverinfo": "skip", "legendrank": 2000}
        return {"name": name, "x": x, "y": y, **look}

    bottom, top = panel.limits
    stretches = []
    for shade in panel.shades:
        heights = bottom + shade.share * (top - bottom) * np.array([0.0, 1, 1, 0])
        stretches.append(area(shade.name, shade.colour, [(span.repeat(2), heights) for span in shade.spans_ns]))
    times, low, high = panel.times_ns(), panel.numbers("band_low"), panel.numbers("band_high")
    band = [
        (np.append(times[start:end], times[start:end][::-1]), np.append(high[start:end], low[start:end][::-1]))
        for start, end in runs(np.isfinite(low))
    ]
    return [*stretches, {**area("Normal range", style.BAND, band), "legendrank": 1500}]


def _starts(panel: Panel, timezone: str) -> Trace:
    # plotly reads tags in hover text, and knows no entity for a quotation mark.
    texts = [
        "<br>".join(escape(line, quote=False) for line in textwrap.wrap(f"{one.number}. {one.text}", 70, max_lines=8))
        for one in panel.incidents
    ]
    return {
        "name": "Incident starts",
        "mode": "markers+text" if len(texts) <= FEW_INCIDENTS else "markers",
        "text": [str(one.number) for one in panel.incidents],
        "textposition": "bottom center",
        "textfont": {"color": style.ANOMALY, "size": 11},
        "marker": {"color": style.ANOMALY, "size": 10, "symbol": "triangle-down"},
        "x": clocks(np.array([one.time_ns for one in panel.incidents], np.int64), timezone),
        "y": [panel.limits[1]] * len(texts),
        "hovertext": texts,
        "hovertemplate": "%{hovertext}<extra></extra>",
        "cliponaxis": False,
    }


def _layout(panel: Panel, timezone: str) -> dict[str, Any]:
    axis = {"gridcolor": style.GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 5}
    return {
        "font": {"family": FONT, "color": style.MUTED},
        "margin": {"l": 56, "r": 12, "t": 40, "b": 40},
        "xaxis": {"type": "date", "showspikes": False, "range": clocks(np.array(panel.span_ns), timezone), **axis},
        "yaxis": {"range": panel.limits, **axis},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "x unified",
        "hoverlabel": {"font": {"color": style.INK}},
    }

"""A chart as one HTML file that loads nothing."""

import json
import textwrap
from html import escape
from typing import Any

import numpy as np
import polars as pl

from askew.charts import style
from askew.charts.chart import Chart
from askew.charts.panel import Panel
from askew.charts.thinning import runs
from askew.data.arrays import Floats, Ints
from askew.data.tables import time_column
from askew.data.words import counted

_LISTED, _UNFOLDED = 200, 8
_FONT = "system-ui, sans-serif"
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = f"""
body {{ font: 14px/1.5 {_FONT}; color: {style.INK}; background: white; max-width: 1280px; margin: auto; padding: 24px }}
h1 {{ font-size: 22px; margin: 0 }}
h2 {{ font-size: 16px; margin: 0 }}
h1, h2, li {{ overflow-wrap: anywhere }}
p, summary {{ color: {style.MUTED}; margin: 0 }}
summary {{ cursor: pointer }}
section {{ border-top: 1px solid {style.GRID}; margin-top: 20px; padding-top: 16px }}
.plot {{ height: 340px }}
ol {{ margin: 4px 0; font-size: 13px; font-variant-numeric: tabular-nums }}
li::marker {{ color: {style.ANOMALY}; font-weight: bold }}
"""
_SCRIPT = """
const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
for (const plot of document.querySelectorAll(".plot")) {
  const {data, layout} = JSON.parse(plot.nextElementSibling.textContent);
  Plotly.newPlot(plot, data, layout, {responsive: true, displaylogo: false, doubleClick: "reset", modeBarButtons});
}
"""

Trace = dict[str, Any]


def render_html(chart: Chart) -> str:
    """Draw the strangest series, to zoom and hover over, each above a list of its incidents."""
    from plotly.offline import get_plotlyjs

    sections = "\n".join(_section(panel, chart.timezone) for panel in chart.panels)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(chart.title)}</title>
<style>{_STYLE}</style>
<h1>{escape(chart.title)}</h1>
<p>{escape(chart.caption(len(chart.panels)))} Drag to zoom, and double-click to go back.</p>
{sections}
<script>{get_plotlyjs()}</script>
<script>{_SCRIPT}</script>
</html>
"""


def _section(panel: Panel, timezone: str) -> str:
    figure = {"data": _traces(panel, timezone), "layout": _layout(panel, timezone)}
    data = json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c")
    heading = f"<h2>{escape(panel.title)}</h2>" if panel.title else ""
    return (
        f"<section>{heading}<p>{escape(panel.caption)}</p>"
        f'<div class="plot"></div><script type="application/json">{data}</script>{_incident_list(panel)}</section>'
    )


def _incident_list(panel: Panel) -> str:
    count = len(panel.incidents)
    if not count:
        return ""
    items = "".join(f'<li value="{one.number}">{escape(one.text)}</li>' for one in panel.strangest(_LISTED))
    summary = f"The {_LISTED} strangest of " * (count > _LISTED) + counted(count, "incident")
    return f"<details{' open' * (count <= _UNFOLDED)}><summary>{summary}</summary><ol>{items}</ol></details>"


def _clocks(times_ns: Ints, timezone: str) -> list[str]:
    """Give local times as text, since plotly knows no zones and would show a number in the reader's own."""
    return time_column(times_ns, timezone).dt.strftime("%Y-%m-%d %H:%M:%S%.f").to_list()


def _plain(numbers: Floats) -> list[float | None]:
    return pl.Series(numbers).round_sig_figs(10).fill_nan(None).to_list()


def _traces(panel: Panel, timezone: str) -> list[Trace]:
    times, values = np.array(_clocks(panel.times_ns(), timezone)), panel.numbers("value")
    width = 1 if len(times) > 1000 else 1.5

    def line(name: str, column: str, colour: str, **more: Any) -> Trace:
        points = {"x": times.tolist(), "y": _plain(panel.numbers(column))}
        return {"name": name, "mode": "lines", "line": {"color": colour, "width": width}, **points, **more}

    def dots(name: str, marked: Any, colour: str, size: int, **more: Any) -> Trace:
        points = {"x": times[marked].tolist(), "y": _plain(values[marked])}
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
        x = [clock for times, _ in outlines for clock in (*_clocks(times, timezone), None)]
        y = [height for _, heights in outlines for height in (*_plain(heights), None)]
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
        "mode": "markers+text" if len(texts) <= _UNFOLDED else "markers",
        "text": [str(one.number) for one in panel.incidents],
        "textposition": "bottom center",
        "textfont": {"color": style.ANOMALY, "size": 11},
        "marker": {"color": style.ANOMALY, "size": 10, "symbol": "triangle-down"},
        "x": _clocks(np.array([one.time_ns for one in panel.incidents], np.int64), timezone),
        "y": [panel.limits[1]] * len(texts),
        "hovertext": texts,
        "hovertemplate": "%{hovertext}<extra></extra>",
        "cliponaxis": False,
    }


def _layout(panel: Panel, timezone: str) -> dict[str, Any]:
    axis = {"gridcolor": style.GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 5}
    return {
        "font": {"family": _FONT, "color": style.MUTED},
        "margin": {"l": 56, "r": 12, "t": 40, "b": 40},
        "xaxis": {"type": "date", "showspikes": False, "range": _clocks(np.array(panel.span_ns), timezone), **axis},
        "yaxis": {"range": panel.limits, **axis},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "x unified",
        "hoverlabel": {"font": {"color": style.INK}},
    }

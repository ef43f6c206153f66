"""A chart as one HTML file that loads nothing."""

import json
from html import escape

import numpy as np

from askew.charts import style
from askew.charts.chart import Chart
from askew.charts.figure import FEW_INCIDENTS, FONT, figure_of
from askew.charts.panel import Panel
from askew.data.tables import time_column
from askew.data.words import counted

_LISTED = 200
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = f"""
body {{ font: 14px/1.5 {FONT}; color: {style.INK}; background: white; max-width: 1280px; margin: auto; padding: 24px }}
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
    caption = panel.caption
    if _repeats_an_hour(panel, timezone):
        timezone, caption = "UTC", f"{caption} · drawn in UTC, since the clocks went back"
    data = json.dumps(figure_of(panel, timezone), separators=(",", ":")).replace("<", "\\u003c")
    heading = f"<h2>{escape(panel.title)}</h2>" if panel.title else ""
    return (
        f"<section>{heading}<p>{escape(caption)}</p>"
        f'<div class="plot"></div><script type="application/json">{data}</script>{_incident_list(panel)}</section>'
    )


def _repeats_an_hour(panel: Panel, timezone: str) -> bool:
    """plotly knows no zones, and would draw the second pass through that hour over the first."""
    shown = time_column(panel.times_ns(), timezone).dt.replace_time_zone(None).to_physical().to_numpy()
    return bool(((np.diff(shown) <= 0) & (np.diff(panel.times_ns()) > 0)).any())


def _incident_list(panel: Panel) -> str:
    count = len(panel.incidents)
    if not count:
        return ""
    items = "".join(f'<li value="{one.number}">{escape(one.text)}</li>' for one in panel.strangest(_LISTED))
    summary = f"The {_LISTED} strangest of " * (count > _LISTED) + counted(count, "incident")
    return f"<details{' open' * (count <= FEW_INCIDENTS)}><summary>{summary}</summary><ol>{items}</ol></details>"

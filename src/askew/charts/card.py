"""One incident as a small PNG, to be read in a message on a phone."""

import io

import numpy as np
import polars as pl

from askew.charts import style
from askew.charts.axes import set_ticks_and_grid
from askew.charts.panel import make_panel

# In inches.
_SIZE = (6.4, 2.7)


def render_card(scores: pl.DataFrame, start: int, timezone: str) -> bytes:
    """Draw one series' scores table, with a line where its incident began. It holds no text of a user's."""
    from matplotlib.figure import Figure

    panel = make_panel("", scores, ())
    times, values = panel.times_ns().astype("datetime64[ns]"), panel.numbers("value")
    anomalous, (low, high) = panel.rows["is_anomaly"].to_numpy(), panel.limits
    figure = Figure(figsize=_SIZE, dpi=180, facecolor="white")
    axes = figure.add_axes((0.085, 0.16, 0.895, 0.72))
    axes.plot(times, values, color=style.VALUE, linewidth=1.3, zorder=2.1, label="Seen")
    if panel.rows["expected"].count():
        axes.plot(times, panel.numbers("expected"), color=style.EXPECTED, linewidth=1.1, label="Expected")
        band = panel.numbers("band_low"), panel.numbers("band_high")
        axes.fill_between(times, *band, color=style.BAND, linewidth=0, label="Normal range")
    axes.plot(times[panel.alone()], values[panel.alone()], ".", color=style.VALUE)
    axes.plot(times[anomalous], values[anomalous], "o", color=style.ANOMALY, markersize=3.5, zorder=3, label="Unusual")
    began = np.full(2, start, "datetime64[ns]")
    axes.plot(began, (low, high), color=style.ANOMALY, linewidth=0.8, linestyle=":", label="Incident begins")
    set_ticks_and_grid(axes, panel, timezone, small=True)
    axes.set_xmargin(0.015)
    axes.tick_params(length=0, labelsize=9, colors=style.MUTED)
    axes.xaxis.get_offset_text().set(size=8)
    axes.spines[:].set_visible(False)
    figure.legend(loc="upper right", ncols=5, fontsize=8.5, frameon=False, columnspacing=1.2, handlelength=1.4)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi="figure")
    return content.getvalue()

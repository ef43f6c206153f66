"""A chart as a PNG."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from askew.charts import style
from askew.charts.axes import set_ticks_and_grid
from askew.charts.chart import Chart
from askew.charts.panel import Panel
from askew.data.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SERIES = 8
_LISTED = 5
_LETTERS_PER_LINE = 190
# In inches.
_WIDTH, _LEFT, _RIGHT = 12.0, 0.9, 0.35
_HEADER, _TITLE, _PLOT, _TICKS, _LINE, _GAP = 1.2, 0.3, 2.3, 0.45, 0.18, 0.25


def render_png(chart: Chart) -> bytes:
    """Draw the strangest series, each above a list of its strangest incidents."""
    from matplotlib.figure import Figure

    panels = chart.panels[:MOST_SERIES]
    lists = [_incident_lines(panel) for panel in panels]
    height = _HEADER + sum(_TITLE + _PLOT + _TICKS + _LINE * len(lines) + _GAP for lines in lists)
    figure = Figure(figsize=(_WIDTH, height), dpi=120, facecolor="white")
    _write(figure, height - 0.25, _shorten(chart.title, 75), size=14, weight="bold")
    _write(figure, height - 0.57, chart.caption(len(panels)), size=9, color=style.MUTED)
    _legend(figure, panels, height - 0.8)
    top = height - _HEADER
    for panel, lines in zip(panels, lists, strict=True):
        _write(figure, top - 0.05, _shorten(panel.title, 66), size=10, weight="bold")
        _write(figure, top - 0.07, panel.caption, x=_WIDTH - _RIGHT, ha="right", size=8.5, color=style.MUTED)
        top -= _TITLE + _PLOT
        axes = figure.add_axes((_LEFT / _WIDTH, top / height, 1 - (_LEFT + _RIGHT) / _WIDTH, _PLOT / height))
        _draw(axes, panel)
        _mark_incidents(axes, panel)
        _frame(axes, panel, chart.timezone)
        top -= _TICKS
        for number, line in lines:
            _write(figure, top, number, x=_LEFT - 0.1, ha="right", size=8, weight="bold", color=style.ANOMALY)
            _write(figure, top, line, size=8)
            top -= _LINE
        top -= _GAP
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi="figure")
    return content.getvalue()


def _incident_lines(panel: Panel) -> list[tuple[str, str]]:
    lines = [
        ("" if index else str(incident.number), line)
        for incident in panel.strangest(_LISTED)
        for index, line in enumerate(textwrap.wrap(_drawable(incident.text), _LETTERS_PER_LINE, max_lines=3))
    ]
    if len(panel.incidents) > _LISTED:
        lines.append(("", f"These are the {_LISTED} strangest of {len(panel.incidents):,} incidents."))
    return lines


def _shorten(text: str, letters: int) -> str:
    """Cut out the middle, since names often differ only at the end."""
    text = _drawable(text)
    return text if len(text) <= letters else f"{text[: letters // 2]}…{text[-(letters // 2) :]}"


def _drawable(text: str) -> str:
    """Spell out letters that the font lacks, which would all look like the same box."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    return "".join(letter if font.get_char_index(ord(letter)) else ascii(letter)[1:-1] for letter in text)


def _write(figure: "Figure", y: float, text: str, x: float = _LEFT, color: str = style.INK, **look: Any) -> None:
    place = figure.dpi_scale_trans
    figure.text(x, y, text, transform=place, va="top", color=color, parse_math=False, usetex=False, **look)


def _legend(figure: "Figure", panels: Sequence[Panel], y: float) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    shaded = {shade.name: shade.colour for panel in panels for shade in panel.shades}
    handles = [
        Line2D([], [], color=style.VALUE, label="Value"),
        Line2D([], [], color=style.EXPECTED, label="Expected"),
        Patch(color=style.BAND, label="Normal range"),
        Line2D([], [], color=style.ANOMALY, marker="o", markersize=4, linestyle="", label="Anomalous"),
        Line2D([], [], color=style.ANOMALY, marker="v", markersize=6, linestyle="", label="Incident starts"),
        *(Patch(color=colour, label=name) for name, colour in shaded.items()),
    ]
    figure.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=(_LEFT, y),
        bbox_transform=figure.dpi_scale_trans,
        ncols=len(handles),
        fontsize=8.5,
        labelcolor=style.INK,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
    )


def _days(times_ns: Ints | Sequence[int]) -> Floats:
    from matplotlib.dates import date2num

    return np.asarray(date2num(np.asarray(times_ns, "datetime64[ns]")))  # type: ignore[no-untyped-call]


def _draw(axes: "Axes", panel: Panel) -> None:
    times, values = _days(panel.times_ns()), panel.numbers("value")
    low, high = panel.limits
    for shade in panel.shades:
        bars = [(start, end - start) for start, end in _days(shade.spans_ns)]
        axes.broken_barh(
            bars,
            (low, shade.share * (high - low)),
            color=shade.colour,
            linewidth=0.4,
            zorder=0 if shade.share == 1 else 2,
        )
    axes.fill_between(times, panel.numbers("band_low"), panel.numbers("band_high"), color=style.BAND, linewidth=0)
    width = 0.6 if len(times) > 1000 else 1.1
    axes.plot(times, values, color=style.VALUE, linewidth=width, zorder=2.1)
    axes.plot(times, panel.numbers("expected"), color=style.EXPECTED, linewidth=width)
    alone, anomalous = panel.alone(), panel.rows["is_anomaly"].to_numpy()
    axes.plot(times[alone], values[alone], ".", color=style.VALUE, markersize=3)
    axes.plot(times[anomalous], values[anomalous], "o", color=style.ANOMALY, markersize=4, markeredgewidth=0, zorder=3)


def _mark_incidents(axes: "Axes", panel: Panel) -> None:
    top = panel.limits[1]
    starts = _days([incident.time_ns for incident in panel.incidents])
    axes.plot(starts, np.full(len(starts), top), "v", color=style.ANOMALY, markersize=5, clip_on=False)
    # Numbers that would overlap share one label.
    labels: list[tuple[float, list[str]]] = []
    room = np.diff(_days(panel.span_ns))[0] / 130
    for incident in panel.strangest(_LISTED):
        start = starts[incident.number - 1]
        axes.axvline(start, color=style.ANOMALY, linewidth=0.6, alpha=0.4, zorder=1.5)
        if not labels or start - labels[-1][0] > room * (1.5 + len(", ".join(labels[-1][1]))):
            labels.append((start, []))
        labels[-1][1].append(str(incident.number))
    for start, numbers in labels:
        axes.annotate(
            ", ".join(numbers),
            (start, top),
            (3, -11),
            textcoords="offset points",
            color=style.ANOMALY,
            size=8,
            weight="bold",
        )


def _frame(axes: "Axes", panel: Panel, timezone: str) -> None:
    axes.set_xlim(*_days(panel.span_ns))
    set_ticks_and_grid(axes, panel, timezone)
    axes.tick_params(length=0, pad=5, labelsize=8, colors=style.MUTED)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set(size=8, color=style.MUTED)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.spines["bottom"].set_color(style.MUTED)

"""The axes that both kinds of PNG share."""

from typing import TYPE_CHECKING

from askew.charts import style
from askew.charts.panel import Panel
from askew.data.time import zone_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICKS_READ = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%S.%f"]
_FIRST_TICKS_READ = ["", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]  # such as the first of a month
_CORNER_READS = ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"]


def set_ticks_and_grid(axes: "Axes", panel: Panel, timezone: str, *, small: bool = False) -> None:
    """A small picture has fewer ticks, and no caption, so its corner names the zone."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import EngFormatter, MaxNLocator

    zone, (low, high) = zone_named(timezone), panel.limits
    fewest_times, most_times, most_values = (3, 7, 5) if small else (4, 12, 7)
    corner = [f"{when} {timezone or 'UTC'}" for when in _CORNER_READS] if small else _CORNER_READS
    locator = AutoDateLocator(tz=zone, minticks=fewest_times, maxticks=most_times)  # type: ignore[no-untyped-call]
    formatter = ConciseDateFormatter(locator, zone, _TICKS_READ, corner, _FIRST_TICKS_READ)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.yaxis.set_major_locator(MaxNLocator(most_values, steps=[1, 2, 5, 10]))
    if high - low > max(1e4, abs(high) / 100):
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(ylim=(low, high), axisbelow=True)
    axes.grid(color=style.GRID, linewidth=0.7)

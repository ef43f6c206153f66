"""Charts as files."""

from pathlib import Path

from askew.charts.chart import Chart
from askew.charts.page import render_html
from askew.charts.picture import render_png
from askew.data.replacing import check_place, replacing
from askew.errors import InvalidInput


def check_chart_file(path: Path) -> None:
    """Raise now what `write_chart` would raise after the work is done."""
    if path.suffix.lower() not in (".html", ".png"):
        raise InvalidInput(f"Cannot tell what format to draw {path} in. End its name in .html or .png.")
    check_place(path)


def write_chart(chart: Chart, path: Path) -> None:
    """Write HTML or PNG, by the file's extension."""
    check_chart_file(path)
    content = render_png(chart) if path.suffix.lower() == ".png" else render_html(chart).encode()
    with replacing(path) as draft:
        draft.write_bytes(content)

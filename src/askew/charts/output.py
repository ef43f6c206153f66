"""Charts as files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from askew.charts.chart import Chart
from askew.charts.page import render_html
from askew.charts.picture import render_png
from askew.errors import InvalidInput


def check_chart_file(path: Path) -> None:
    """Raise now what `write_chart` would raise after the work is done."""
    if path.suffix.lower() not in (".html", ".png"):
        raise InvalidInput(f"Cannot tell what format to draw {path} in. End its name in .html or .png.")
    with _writing(path), path.open("ab") if path.exists() else TemporaryFile(dir=path.parent):
        pass


def write_chart(chart: Chart, path: Path) -> None:
    """Write HTML or PNG, by the file's extension."""
    check_chart_file(path)
    content = render_png(chart) if path.suffix.lower() == ".png" else render_html(chart).encode()
    with _writing(path):
        path.write_bytes(content)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None

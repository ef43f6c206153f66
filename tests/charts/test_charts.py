import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from askew.charts import Chart, render_html, render_png, style
from askew.charts.chart import MOST_SERIES
from askew.data.tables import time_column
from askew.data.time import HOUR, parse_time
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, Finding
from tests.support.processes import askew, environment

START = parse_time("2026-01-05T00:00:00Z", "UTC")
AWKWARD = '</script><script>x</script> $\\nope{$ "a"\n日本'


def scores(values, **ids):
    value = pl.col("value")
    outside = (value.abs() > 5).fill_null(False)
    table = pl.DataFrame([time_column(START + HOUR * np.arange(len(values))), pl.Series("value", values, pl.Float64)])
    return table.fill_nan(None).select(
        *(pl.lit(label).alias(name) for name, label in ids.items()),
        pl.all(),
        expected=0.0,
        lower_bound=-5.0,
        upper_bound=5.0,
        score=value.abs(),
        is_anomaly=outside,
        alert=outside,
        severity=pl.when(outside).then(pl.lit("critical")),
        status=pl.when(value.is_null()).then(pl.lit("no_data")).otherwise(pl.lit("scored")),
    )


def opening(window, summary, **fields):
    finding = Finding(kind=FINDING_KIND_OPENED, summary=summary, **fields)
    finding.time.FromNanoseconds(START + (window + 1) * HOUR)
    return finding


def chart_of(table, findings=(), timezone="UTC"):
    chart = Chart("title", timezone)
    chart.add(table, findings)
    return chart


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs), []))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2].append(data)

    def texts(self, wanted, **attrs):
        found = [text for tag, has, text in self.elements if tag == wanted and attrs.items() <= has.items()]
        return ["".join(text).strip() for text in found]

    def trace(self, name):
        traces = json.loads(self.texts("script", type="application/json")[0])["data"]
        return next(trace for trace in traces if trace["name"] == name)


def pixels_of(png, colour):
    return int((np.abs(imread(io.BytesIO(png))[..., :3] - to_rgb(colour)).max(axis=2) < 0.003).sum())


def test_the_strangest_series_come_first_across_tables_and_the_rest_are_counted():
    chart = Chart("title")
    for source, extra in (("a", 0), ("b", 0.5)):
        chart.add(pl.concat(scores([0, peak + extra], host=peak) for peak in range(45)), source=source)
    assert [panel.title for panel in chart.panels[:3]] == ["b: host=44", "a: host=44", "b: host=43"]
    page = Page(render_html(chart))
    assert len(page.texts("h2")) == MOST_SERIES
    assert "The 40 strangest of 90 series; 50 left out" in page.texts("p")[0]


def test_thinning_keeps_spikes_dips_and_long_gaps():
    values = np.random.default_rng(0).uniform(-1, 1, 200_000)
    values[[777, 778, 150_001]] = 9, -4, 3
    values[50_000:60_000] = np.nan
    (panel,) = chart_of(scores(values)).panels
    assert len(panel.rows) < 3003
    assert {9, -4, 3} <= set(panel.numbers("value"))
    assert np.isnan(panel.numbers("value")).any()
    assert [(shade.name, (np.diff(shade.spans_ns) / HOUR).tolist()) for shade in panel.shades] == [
        ("No data", [[10_000]])
    ]


def test_absent_rows_are_a_gap_and_a_brief_one_is_only_a_tick():
    table = scores(np.ones(1000))
    (panel,) = chart_of(pl.concat([table[:100], table[200:500], table[502:]])).panels
    spans = {shade.name: ((shade.spans_ns - START) / HOUR).tolist() for shade in panel.shades}
    assert spans == {"No data": [[99.5, 199.5]], "Brief gap": [[499.5, 501.5]]}
    assert np.isnan(panel.numbers("value")).sum() == 1


def test_each_incident_gets_its_own_summary_in_local_time():
    table = pl.concat([scores([0, 9, 0, 8], metric="cpu", host=7), scores([0, 6, 0, 0], metric="disk", host=7)])
    findings = [opening(1, f"{metric} rose", metric=metric, labels={"host": "7"}) for metric in ("disk", "cpu")]
    page = Page(render_html(chart_of(table, findings, "Asia/Kolkata")))
    assert page.texts("li") == [
        "2026-01-05 06:30 · critical · cpu rose",
        "2026-01-05 08:30 · critical · 8, expected 0",
        "2026-01-05 06:30 · critical · disk rose",
    ]
    assert page.trace("Anomalous")["x"] == ["2026-01-05 06:30:00", "2026-01-05 08:30:00"]


@pytest.mark.filterwarnings("error")
def test_labels_stay_text_and_the_page_loads_nothing():
    chart = Chart(AWKWARD)
    chart.add(scores([0, 9], host=AWKWARD), [opening(1, AWKWARD, labels={"host": AWKWARD})])
    page, shown = Page(render_html(chart)), AWKWARD.replace("\n", "\\n")
    assert (page.texts("h1"), page.texts("h2")) == ([shown], [f"host={shown}"])
    assert page.texts("li")[0].endswith(shown)
    assert len(page.texts("script")) == 3
    assert set(re.findall("<[^>]*>", page.trace("Incident starts")["hovertext"][0])) <= {"<br>"}
    assert not any({"src", "href"} & set(attrs) for _, attrs, _ in page.elements)
    assert pixels_of(render_png(chart), style.ANOMALY)


def test_the_picture_shows_the_band_and_the_stretches():
    table = scores([1] * 60 + [None] * 20 + [1] * 20)
    warming = pl.when(pl.int_range(100) < 20).then(pl.lit("warming_up")).otherwise("status")
    png = render_png(chart_of(table.with_columns(status=warming, expected=pl.when(warming == "scored").then(0))))
    band, warm, empty = (
        pixels_of(png, colour)
        for colour in (style.BAND, style.STRETCHES["warming_up"][1], style.STRETCHES["no_data"][1])
    )
    assert band > 2 * warm > 100_000
    assert empty == pytest.approx(warm, rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "table",
    [
        scores([3]),
        scores([None] * 5),
        scores([1e15] * 5).with_columns(expected=1e15, lower_bound=None, upper_bound=np.inf),
        scores([1, 2, 3]).select("timestamp", "value"),
        scores(np.ones(6000)).select("timestamp", "expected", "lower_bound", "upper_bound"),
    ],
    ids=["one row", "no values", "flat and unbounded", "never judged", "forecast"],
)
def test_sparse_tables_are_drawn(table):
    chart = chart_of(table)
    low, high = chart.panels[0].limits
    assert -np.inf < low < high < np.inf
    assert not re.search("NaN|Infinity", Page(render_html(chart)).texts("script", type="application/json")[0])
    assert render_png(chart).startswith(b"\x89PNG")


def test_the_drawing_libraries_are_imported_only_when_used():
    code = "import sys, askew.charts; assert not {'plotly', 'matplotlib'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=environment()).returncode == 0


def test_detect_plots_a_folder(tmp_path):
    for name, spike in (("calm", 0), ("spiky", 50)):
        values = np.random.default_rng(0).normal(100, 1, 500)
        values[300] += spike
        scores(values).select("timestamp", "value").write_csv(tmp_path / f"{name}.csv")
    askew("detect", str(tmp_path), "--plot", str(tmp_path / "plot.HTML"))
    page = Page((tmp_path / "plot.HTML").read_text(encoding="utf-8"))
    assert page.texts("h2") == ["spiky.csv", "calm.csv"]
    assert any(line.startswith("2026-01-17 12:00") and "value is" in line for line in page.texts("li"))


@pytest.mark.parametrize(("name", "message"), [("plot.svg", ".html or .png"), ("nowhere/plot.png", "Cannot write")])
def test_a_bad_plot_file_is_refused_before_the_input_is_read(tmp_path, name, message):
    command = [sys.executable, "-m", "askew", "detect", "absent.csv", "--plot", name]
    result = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(("day", "first"), [("10-25", "00:00"), ("03-29", "01:00"), ("10-26", "01:00")])
def test_the_hour_that_repeats_is_not_drawn_over_itself(day, first):
    times = time_column(parse_time(f"2026-{day}") + HOUR // 4 * np.arange(16))
    page = Page(render_html(chart_of(scores(np.ones(16)).with_columns(times), timezone="Europe/Berlin")))
    drawn = page.trace("Value")["x"]
    assert drawn == sorted(set(drawn))
    assert drawn[0] == f"2026-{day} {first}:00"
    assert ("UTC" in page.texts("p")[1]) == (day == "10-25")

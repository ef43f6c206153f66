"""Pictures of judged windows. plotly and matplotlib are imported only when one is drawn."""

from askew.charts.chart import Chart
from askew.charts.output import check_chart_file, write_chart
from askew.charts.page import render_html
from askew.charts.picture import render_png

__all__ = ["Chart", "check_chart_file", "render_html", "render_png", "write_chart"]

"""Choosing the series to draw."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from askew.charts.panel import Panel, make_panel
from askew.charts.style import one_line
from askew.data.cells import to_labels
from askew.data.tables import number_rows
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, Finding
from askew.windows.groups import Key, key_of

MOST_SERIES = 40
_NUMBERS = ("value", "expected", "lower_bound", "upper_bound", "score")


class Chart:
    """The strangest series of one or more scores tables. It holds only what it will draw."""

    def __init__(self, title: str, timezone: str = "UTC") -> None:
        self.title = one_line(title)
        self.timezone = timezone
        self.series_count = 0
        self._ranked: list[tuple[float, Panel]] = []

    @property
    def panels(self) -> list[Panel]:
        return [panel for _, panel in self._ranked]

    def add(self, table: pl.DataFrame, findings: Iterable[Finding] = (), source: str = "") -> None:
        """Take a scores table, and findings for the words on its incidents. `source` goes before each series' name.

        The columns before `timestamp` name the series. Any after it may be absent, as they are from a forecast.
        """
        if table.is_empty():
            return
        names = table.columns[: table.columns.index("timestamp")]
        ids = pl.DataFrame([to_labels(table[name]) for name in names])
        series = pl.Series("series", number_rows(ids)[0]) if names else pl.lit(0).alias("series")
        rows = self._complete(table.drop(names)).with_columns(series).with_row_index("example")
        peaks = rows.group_by("series").agg(pl.col("score").max().fill_null(-1), pl.col("example").first())
        self.series_count += len(peaks)
        openings = _openings(findings, names)
        chosen = peaks.sort("score", "series", descending=[True, False]).head(MOST_SERIES)
        for number, peak, example in chosen.iter_rows():
            key = ids.row(example) if names else ()
            labels = ", ".join(f"{name}={label}" for name, label in zip(names, key, strict=True))
            title = ": ".join(filter(None, [source, labels]))
            self._ranked.append((peak, make_panel(title, rows.filter(series=number), openings[key])))
        self._ranked = sorted(self._ranked, key=lambda entry: -entry[0])[:MOST_SERIES]

    def caption(self, shown: int) -> str:
        """Say what a reader of the first `shown` panels needs to know."""
        zone = f"Times are in {self.timezone}."
        if left_out := self.series_count - shown:
            return f"The {shown} strangest of {self.series_count:,} series; {left_out:,} left out. {zone}"
        return zone if shown == 1 else f"{shown} series, strangest first. {zone}"

    def _complete(self, table: pl.DataFrame) -> pl.DataFrame:
        def column(name: str, kind: type[pl.DataType]) -> pl.Expr:
            return (pl.col(name) if name in table.columns else pl.lit(None).alias(name)).cast(kind)

        numbers = (column(name, pl.Float64) for name in _NUMBERS)
        return table.select(
            pl.col("timestamp").dt.convert_time_zone(self.timezone),
            *(pl.when(number.is_finite()).then(number) for number in numbers),
            *(column(name, pl.Boolean).fill_null(False) for name in ("is_anomaly", "alert")),
            *(column(name, pl.String) for name in ("severity", "status")),
        )


def _openings(findings: Iterable[Finding], names: Sequence[str]) -> dict[Key, list[Finding]]:
    openings = defaultdict(list)
    for finding in findings:
        if finding.kind == FINDING_KIND_OPENED:
            # A table of several metrics tells them apart in a column.
            openings[key_of(names, {"metric": finding.metric, **finding.labels})].append(finding)
    return openings

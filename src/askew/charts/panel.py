"""One series, worked out for drawing in either format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from askew.charts.style import BRIEF_GAP, BRIEF_GAP_HEIGHT, STRETCHES, one_line
from askew.charts.thinning import thin
from askew.data.arrays import Flags, Floats, Ints, runs
from askew.data.time import DAY, MINUTE, SECOND
from askew.data.words import counted
from askew.v1.finding_pb2 import Finding

_MOST_STRETCHES = 500
_BRIEF_SHARE = 1 / 200  # of a panel's width


@dataclass(frozen=True)
class Shade:
    name: str
    colour: str
    spans_ns: Ints  # a start and an end for each
    share: float = 1.0  # of the panel's height


@dataclass(frozen=True)
class Incident:
    number: int  # from 1, in order of time
    time_ns: int
    score: float
    text: str


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    rows: pl.DataFrame  # thinned, with the band cut off just beyond `limits`
    limits: tuple[float, float]
    span_ns: tuple[int, int]
    shades: list[Shade]
    incidents: list[Incident]

    def numbers(self, column: str) -> Floats:
        return self.rows[column].to_numpy()

    def times_ns(self) -> Ints:
        return self.rows["time_ns"].to_numpy()

    def alone(self) -> Flags:
        """Mark the values with no neighbour, which a line would not show."""
        known = np.pad(np.isfinite(self.numbers("value")), 1)
        return np.asarray(known[1:-1] & ~known[:-2] & ~known[2:])

    def strangest(self, count: int) -> list[Incident]:
        chosen = sorted(self.incidents, key=lambda incident: -incident.score)[:count]
        return sorted(chosen, key=lambda incident: incident.number)


def make_panel(title: str, rows: pl.DataFrame, openings: Sequence[Finding], step: int = 0) -> Panel:
    """Take one series' rows, with every column of the scores table, and the findings that opened its incidents.

    Rows that have been thinned need a `step`: the longest time between two that is no gap.
    """
    rows = rows.sort("timestamp").with_columns(time_ns=pl.col("timestamp").dt.epoch("ns"))
    gaps = np.diff(rows["time_ns"].to_numpy())
    step = step or (max(int(np.median(gaps)), 1) if len(gaps) else MINUTE)
    incidents = _incidents(rows, openings, step)
    whole, brief_gaps = _bridge_brief_gaps(_mark_gaps(rows, step), step)
    edges = _edges(whole, step)
    drawn = thin(whole)

    facts = [counted(len(rows), "window"), counted(len(incidents), "incident")]
    if anomalous := int(rows["is_anomaly"].sum()):
        facts.insert(1, f"{anomalous:,} anomalous")
    if not rows["expected"].count():
        facts[1:] = ["none judged"]
    if len(drawn) < len(whole):
        facts.append("thinned, keeping peaks")
    low, high = _limits(drawn)
    return Panel(
        title=one_line(title),
        caption=" · ".join(facts),
        rows=drawn.with_columns(band_low=_edge("lower_bound", low, high), band_high=_edge("upper_bound", high, low)),
        limits=(low, high),
        span_ns=(int(edges[0]), int(edges[-1])),
        shades=[shade for shade in (*_stretches(whole["status"], edges), brief_gaps) if len(shade.spans_ns)],
        incidents=incidents,
    )


def _mark_gaps(rows: pl.DataFrame, step: int) -> pl.DataFrame:
    """Add an empty row where windows are absent, so that no line bridges them."""
    time = pl.col("time_ns")
    before = rows.filter(time.shift(-1) - time > 1.5 * step)
    marks = before.select(time + step, status=pl.lit("no_data"), is_anomaly=False)
    return pl.concat([rows, marks], how="diagonal").sort(time)


def _edges(rows: pl.DataFrame, step: int) -> Ints:
    """A window is drawn at its start, so its shade reaches half a step to either side."""
    times = rows["time_ns"].to_numpy()
    return np.asarray(np.append(times, times[-1] + step) - step // 2)


def _bridge_brief_gaps(rows: pl.DataFrame, step: int) -> tuple[pl.DataFrame, Shade]:
    """Drop the rows of brief gaps, which would cut a patchy series to shreds, and give ticks in their place."""
    edges = _edges(rows, step)
    width = float(edges[-1] - edges[0])
    empty = rows.select(pl.col("status").eq_missing("no_data") & pl.col("value").is_null()).to_series()
    gaps = runs(empty.to_numpy())
    gaps = gaps[np.diff(edges[gaps]).ravel() < _BRIEF_SHARE * width]
    borders = np.zeros(len(edges), np.int64)
    borders[gaps] = [1, -1]
    # Of the gaps that start in one pixel, the last stands for all.
    pixels = (edges[gaps[:, 0]] - edges[0]) // (width / 1000)
    ticks = edges[gaps[np.diff(pixels, append=np.inf) > 0]]
    return rows.filter(borders.cumsum()[:-1] == 0), Shade(*BRIEF_GAP, ticks, BRIEF_GAP_HEIGHT)


def _stretches(statuses: pl.Series, edges: Ints) -> Iterator[Shade]:
    for status, (name, colour) in STRETCHES.items():
        spans = edges[runs(statuses.eq_missing(status).to_numpy())]
        longest = np.argsort(spans[:, 0] - spans[:, 1], kind="stable")[:_MOST_STRETCHES]
        yield Shade(name, colour, spans[longest])


def _limits(rows: pl.DataFrame) -> tuple[float, float]:
    """Show every value, and as much of the band as does not flatten them."""
    lines = pl.concat([rows["value"], rows["expected"]]).drop_nulls().to_numpy()
    if not len(lines):
        return 0.0, 1.0
    low, high = float(lines.min()), float(lines.max())
    reach = high - low if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
    bounds = pl.concat([rows["lower_bound"], rows["upper_bound"]]).drop_nulls().to_numpy()
    # What was never negative needs no room for a band below zero.
    floor = low - reach if (rows["value"].fill_null(rows["expected"]) < 0).any() else max(low - reach, min(low, 0.0))
    low, high = max(bounds.min(initial=low), floor), min(bounds.max(initial=high), high + reach)
    room = max(high - low, reach)
    return float(low - 0.05 * room), float(high + 0.1 * room)


def _edge(bound: str, near: float, far: float) -> pl.Expr:
    """Let a side of the band that has no bound run off the panel."""
    beyond = near + (near - far)
    edge = pl.col(bound).fill_null(beyond).clip(min(beyond, far), max(beyond, far))
    return pl.when(pl.col("expected").is_not_null()).then(edge)


def _incidents(rows: pl.DataFrame, openings: Sequence[Finding], step: int) -> list[Incident]:
    # A finding bears the time at which its window ended.
    windows = np.searchsorted(rows["time_ns"].to_numpy(), [finding.time.ToNanoseconds() for finding in openings]) - 1
    summaries = {int(window): finding.summary for window, finding in zip(windows, openings, strict=True)}
    # An incident is as strange as its strangest window, which is seldom its first.
    peak = pl.col("score").filter(pl.col("is_anomaly") | pl.col("alert")).max().over(pl.col("alert").cum_sum())
    opened = rows.with_row_index("row").with_columns(peak=peak.fill_null(0)).filter("alert")
    incidents = []
    for number, row in enumerate(opened.iter_rows(named=True), start=1):
        value, expected = row["value"], row["expected"]
        seen = "no value" if value is None else f"{value:,.6g}"
        summary = summaries.get(row["row"], seen if expected is None else f"{seen}, expected {expected:,.6g}")
        text = f"{_clock(row['timestamp'], step)} · {row['severity'] or 'opened'} · {one_line(summary)}"
        incidents.append(Incident(number, row["time_ns"], row["peak"], text))
    return incidents


def _clock(time: datetime, step: int) -> str:
    if step >= 0.9 * DAY:
        return time.date().isoformat()
    precision = "minutes" if step % MINUTE == 0 else "seconds" if step % SECOND == 0 else "milliseconds"
    return time.replace(tzinfo=None).isoformat(" ", precision)

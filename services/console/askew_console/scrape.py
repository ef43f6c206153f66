"""Each group's latest window, in Prometheus' text format."""

import re
from collections.abc import Iterator, Sequence

import polars as pl
from flask import Blueprint, Response, request

from askew.data.time import SECOND
from askew.errors import NotFound, Unavailable
from askew.v1.alerter_pb2 import RankAlertsRequest
from askew.v1.detector_pb2 import GetDetectorStatusRequest, RankGroupsRequest, ReadScoresResponse
from askew_console.catalog import lag_of
from askew_console.figures import columns_of
from askew_console.link import ask, link, unless_down
from askew_console.wording import said

routes = Blueprint("scrape", __name__)

_GAUGES = {
    "value": ("askew_value", "The value of the latest closed window."),
    "expected": ("askew_expected", "What the model expected of it."),
    "lower_bound": ("askew_lower_bound", "The lower edge of what is normal."),
    "upper_bound": ("askew_upper_bound", "The upper edge of what is normal."),
    "score": ("askew_score", "How strange it is. Up to 1 is normal."),
    "severity": ("askew_incident_severity", "0, or 1 in an incident that is a warning, or 2 in a critical one."),
    "start_unix_nano": ("askew_window_start_timestamp_seconds", "When that window started."),
}
_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n"}
_RANK_SECONDS = 30


@routes.get("/metrics")
def metrics() -> Response:
    status = unless_down(ask, "detector", "GetDetectorStatus", GetDetectorStatusRequest())
    wanted = request.args.getlist("monitor")
    names = [one.name for one in status.monitors if not wanted or one.name in wanted] if status else []
    tables = [table for name in names for table in _tables(name)]
    lines = []
    for column, (gauge, meaning) in _GAUGES.items():
        sample = pl.concat_str(pl.lit(gauge), "labels", pl.col(column).cast(pl.String), pl.lit("\n"))
        lines += [_heading(gauge, meaning), *(table.select(sample.str.join("")).item() for table in tables)]
    if alerts := unless_down(ask, "alerter", "RankAlerts", RankAlertsRequest(page_size=1)):
        lines.append(_heading("askew_open_incidents", "The incidents that are open."))
        for one in alerts.open:
            labels = f'monitor="{one.name}",state="{said(one, "state")}",severity="{said(one, "severity")}"'
            lines += [f"askew_open_incidents{{{labels}}} {one.count}\n"] * (not wanted or one.name in wanted)
    if (lag := lag_of(status)) is not None:
        lines.append(_heading("askew_lag_seconds", "How far the detector is behind ingest."))
        lines.append(f"askew_lag_seconds {lag / SECOND}\n")
    lines.append(_heading("askew_service_ready", "1 if the service is ready."))
    lines += [
        f'askew_service_ready{{service="{name}"}} {state == "ready":d}\n' for name, state in link().states.items()
    ]
    return Response("".join(lines), content_type="text/plain; version=0.0.4; charset=utf-8")


def label_names(by: Sequence[str]) -> list[str]:
    """Spell each label as Prometheus allows, and apart from the others.

    >>> label_names(["service.name", "service_name", "monitor", "1st"])
    ['service_name', 'label_service_name', 'label_monitor', 'label_1st']
    """
    taken = ["monitor"]
    for given in by:
        name = re.sub(r"\W", "_", given, flags=re.ASCII)
        while name in taken or re.match(r"\d|__", name):
            name = f"label_{name}"
        taken.append(name)
    return taken[1:]


def _heading(gauge: str, meaning: str) -> str:
    return f"# HELP {gauge} {meaning}\n# TYPE {gauge} gauge\n"


def _tables(monitor: str) -> Iterator[pl.DataFrame]:
    try:
        replies = ask("detector", "RankGroups", RankGroupsRequest(monitor=monitor), _RANK_SECONDS)
    except (NotFound, Unavailable):
        return
    yield from (_table(monitor, reply.windows) for reply in replies if reply.windows.group)


def _table(monitor: str, windows: ReadScoresResponse) -> pl.DataFrame:
    """A number that is not known is null, and so gives no sample."""
    columns, width = columns_of(windows), len(windows.by)
    columns["start_unix_nano"] = columns["start_unix_nano"] / SECOND
    values = pl.Series(list(windows.group_labels), dtype=pl.String).str.replace_many(_ESCAPES)
    table = pl.DataFrame({name: columns[name] for name in _GAUGES}, nan_to_null=True)
    pairs = [
        pl.concat_str(pl.lit(f',{name}="'), pl.lit(values.gather(columns["group"] * width + place)), pl.lit('"'))
        for place, name in enumerate(label_names(windows.by))
    ]
    return table.with_columns(labels=pl.concat_str(pl.lit(f'{{monitor="{monitor}"'), *pairs, pl.lit("} ")))

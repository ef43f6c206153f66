"""The monitors and rules, and one of them with its series."""

from dataclasses import dataclass

from flask import Blueprint, render_template, request

from askew.data.enums import word
from askew.data.time import MINUTE
from askew.v1 import detector_pb2 as pb
from askew.v1.spec_pb2 import Severity
from askew_console.addresses import given_labels, page_number
from askew_console.catalog import Entry, read_catalog
from askew_console.link import ask, client, unless_down
from askew_console.pages.charts import DRAW_SECONDS
from askew_console.pages.incidents import rank
from askew_console.sparks import Spark, spark_of

routes = Blueprint("monitors", __name__)

_LISTED, _PAGE = 100, 12
_SPARK_WINDOWS, _SPARK_STRETCHES = 90, 60


@dataclass
class Series:
    """A group's latest window."""

    labels: dict[str, str]
    start: int
    value: float
    expected: float
    lower_bound: float
    upper_bound: float
    score: float
    is_anomaly: bool
    severity: str
    status: str
    spark: Spark | None = None


@routes.get("/monitors")
def index() -> str:
    catalog, page, wanted = read_catalog(with_counts=True), page_number(), request.args.get("q", "").strip().lower()
    entries = sorted(catalog.entries.values(), key=lambda one: (-one.critical, -one.warnings, one.name))
    entries = [one for one in entries if wanted in one.name.lower()][(page - 1) * _LISTED :]
    shown = {"entries": entries[:_LISTED], "page": page, "more": len(entries) > _LISTED}
    return render_template("monitors.html", catalog=catalog, **shown)


@routes.get("/monitors/<name>")
def monitor(name: str) -> str:
    entry, page = read_catalog(with_counts=True).entry(name), page_number()
    if entry.is_rule:
        spec = unless_down(client().version, name, entry.version) if entry.version else None
        return render_template("rule.html", entry=entry, found=rank(page=page, name=name), page=page, version=spec)
    ranked, count = (unless_down(_ranked, entry, page) or (None, 0)) if entry.status else (None, 0)
    chosen = entry.group(given_labels()) if given_labels() else ranked[0].labels if ranked else None
    return render_template(
        "monitor.html",
        entry=entry,
        ranked=ranked,
        count=count,
        page=page,
        page_size=_PAGE,
        chosen=chosen,
        incidents=rank(size=5, name=name, labels=chosen or {}),
    )


def _ranked(entry: Entry, page: int) -> tuple[list[Series], int]:
    wanted = request.args.get("q", "").strip()
    order = pb.RankGroupsRequest(monitor=entry.name, contains=wanted, skip=(page - 1) * _PAGE, most=_PAGE)
    reply = ask("detector", "RankGroups", order)[0]
    ranked = [_series(reply.windows, row) for row in range(len(reply.windows.group))]
    # The page's script asks for these at once, so the page itself need not wait for them.
    if ranked and "live" in request.args:
        drawn = pb.DrawGroupsRequest(monitor=entry.name, stretches=_SPARK_STRETCHES)
        drawn.last.FromNanoseconds(_SPARK_WINDOWS * (entry.window or MINUTE))
        drawn.groups.extend(pb.GroupLabels(labels=one.labels) for one in ranked)
        for drawing in ask("detector", "DrawGroups", drawn, DRAW_SECONDS).drawings:
            ranked[drawing.group].spark = spark_of(drawing.windows)
    return ranked, reply.group_count


def _series(windows: pb.ReadScoresResponse, row: int) -> Series:
    first = windows.group[row] * len(windows.by)
    numbers = ("value", "expected", "lower_bound", "upper_bound", "score", "is_anomaly")
    return Series(
        labels=dict(zip(windows.by, windows.group_labels[first : first + len(windows.by)], strict=True)),
        start=windows.start_unix_nano[row],
        severity=word(Severity, windows.severity[row]),
        status=word(pb.WindowStatus, windows.status[row]).replace("_", " "),
        **{name: getattr(windows, name)[row] for name in numbers},
    )

"""The first page, the history, and one incident."""

import time
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, render_template, request

from askew.data.time import DAY, MINUTE, SECOND, format_time
from askew.errors import InvalidInput
from askew.specs.selectors import Matcher
from askew.v1 import alerter_pb2 as pb
from askew.v1.feedback_pb2 import Feedback
from askew.v1.finding_pb2 import CAUSE_LATENESS, CAUSE_RULE, CAUSE_STALL, FINDING_KIND_RESOLVED, Finding
from askew.v1.modeler_pb2 import ListFeedbackRequest, MonitorInfo
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from askew_console import waterfall
from askew_console.addresses import given_labels, page_number
from askew_console.catalog import Entry, read_catalog
from askew_console.link import ask, link, unless_down
from askew_console.reasons import steps_of
from askew_console.wording import When, nanos

routes = Blueprint("incidents", __name__)

OPEN = (pb.ALERT_STATE_FIRING, pb.ALERT_STATE_ACKNOWLEDGED)
_VIEWS = {"all": (), "open": OPEN, "resolved": (pb.ALERT_STATE_RESOLVED,), "matches": (pb.ALERT_STATE_MATCH,)}
PAGE = 25
_RECENT = 8
_WINDOWS_AROUND = 90


def rank(states: Sequence[int] = (), size: int = PAGE, page: int = 1, **more: Any) -> pb.RankAlertsResponse | None:
    order = pb.RankAlertsRequest(by_urgency=states == OPEN, skip=(page - 1) * size, page_size=size, **more)
    order.states.extend(states)  # type: ignore[arg-type]
    return unless_down(ask, "alerter", "RankAlerts", order)


@routes.get("/")
def overview() -> str:
    page, ended = page_number(), (pb.ALERT_STATE_RESOLVED, pb.ALERT_STATE_MATCH)
    found = {"opened": rank(OPEN, page=page), "recent": rank(ended, _RECENT), "catalog": read_catalog()}
    return render_template(
        "overview.html", page=page, FIRING=pb.ALERT_STATE_FIRING, CRITICAL=SEVERITY_CRITICAL, **found
    )


@routes.get("/incidents")
def history() -> str:
    page, view, name = page_number(), request.args.get("view", "all"), request.args.get("monitor", "")
    if view not in _VIEWS:
        raise InvalidInput(f"{view!r} is not a view. Choose from: {', '.join(_VIEWS)}.")
    found = rank(_VIEWS[view], page=page, name=name, labels=given_labels())
    entry = read_catalog(with_counts=True).entries.get(name) if name else None
    return render_template(
        "history.html", entry=entry, found=found, page=page, view=view, name=name, labels=given_labels()
    )


@routes.get("/incidents/<id>")
def incident(id: str) -> str:
    alert: pb.Alert = ask("alerter", "GetAlert", pb.GetAlertRequest(id=id)).alert
    alarm, latest = latest_alarm(alert), alert.record.findings[-1]
    entry = read_catalog().entries.get(alarm.name)
    listed = unless_down(ask, "alerter", "ListSilences", pb.ListSilencesRequest())
    begun = [one for one in listed.silences if nanos(one.start) <= time.time_ns()] if listed else []
    return render_template(
        "incident.html",
        alert=alert,
        alarm=alarm,
        entry=entry,
        group=entry.group(alarm.labels) if entry else dict(alarm.labels),
        steps=steps_of(alarm.judgement),
        shown=_stretch_to_draw(alert, entry),
        mark=unless_down(_mark_of, alarm) if entry else None,
        silences=[one for one in begun if Matcher(one.match)(latest)],
        may_have_timers=_may_have_timers(alarm, entry),
    )


@routes.get("/incidents/<id>/timers")
def timers(id: str) -> str:
    alert: pb.Alert = ask("alerter", "GetAlert", pb.GetAlertRequest(id=id)).alert
    alarm, found = latest_alarm(alert), None
    if alarm.cause == CAUSE_RULE:
        found = waterfall.of_match(alarm)
    elif isinstance(info := (entry := read_catalog().entry(alarm.name)).info, MonitorInfo) and info.spec.events:
        latest = alert.record.findings[-1]
        end = latest.time.ToNanoseconds() if latest.kind == FINDING_KIND_RESOLVED else time.time_ns()
        found = waterfall.of_incident(entry.group(alarm.labels), info.spec, nanos(alarm.start), end)
    return render_template("_waterfall.html", waterfall=found)


@routes.app_template_filter()
def latest_alarm(alert: pb.Alert) -> Finding:
    """Give the last finding that says what is wrong."""
    findings = alert.record.findings
    return next((one for one in reversed(findings) if one.kind != FINDING_KIND_RESOLVED), findings[-1])


@routes.app_template_global()
def around(entry: Entry, start: When, end: When | None) -> dict[str, str]:
    """Give the stretch of time that shows an incident. An open one's has no end, and so follows new windows."""
    first, last = nanos(start), nanos(start if end is None else end)
    margin = min(max(_WINDOWS_AROUND * (entry.window or MINUTE), last - first), 2000 * DAY)
    until = {} if end is None else {"to": format_time((last + margin // 2) // SECOND * SECOND)}
    return {"from": format_time((first - margin) // SECOND * SECOND)} | until


def _stretch_to_draw(alert: pb.Alert, entry: Entry | None) -> dict[str, str] | None:
    """An incident of a whole metric has no one series to draw."""
    latest = alert.record.findings[-1]
    is_of_metric = latest.cause in (CAUSE_STALL, CAUSE_LATENESS) and not latest.labels
    if entry is None or entry.is_rule or (is_of_metric and entry.group({})):
        return None
    return around(entry, latest.start, None if alert.state in OPEN else latest.time)


def _mark_of(alarm: Finding) -> Feedback | None:
    own = link()
    pages = own.pages("modeler", own.modeler.ListFeedback, ListFeedbackRequest(monitor=alarm.name))
    return next((one for page in pages for one in page.feedback if one.incident == alarm.incident), None)


def _may_have_timers(alarm: Finding, entry: Entry | None) -> bool:
    if alarm.cause == CAUSE_RULE:
        return any(waterfall.has_timers(event.fields) for event in alarm.match.events)
    info = entry.info if entry else None
    return isinstance(info, MonitorInfo) and alarm.HasField("judgement") and waterfall.PREFIX in info.spec.field

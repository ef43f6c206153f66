"""What a person can change. Each action is a form's POST, which leads back to the page that it came from."""

import time

from flask import Blueprint, g, redirect, request
from werkzeug import Response

from askew.data.enums import number_of
from askew.data.patterns import literal
from askew.data.time import parse_duration, stamp
from askew.errors import InvalidInput, NotReady
from askew.v1 import alerter_pb2, feedback_pb2, modeler_pb2, rollout_pb2
from askew.v1.finding_pb2 import CAUSE_ANOMALY, CAUSE_RULE, FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding
from askew.v1.routing_pb2 import Selector
from askew_console.addresses import back
from askew_console.catalog import read_catalog
from askew_console.link import ask, client

routes = Blueprint("actions", __name__)

# A URL holds only the key, so a link cannot make a page say anything else.
NEWS = {
    "acknowledge": "Acknowledged. Its reminders stop, and its receivers are told.",
    "close": "Closed for the alerter and its receivers.",
    "real": "Marked as real.",
    "false": "Marked as a false alarm.",
    "accept": "Its level is accepted as the new normal, from the next training on.",
    "unmark": "The mark is taken back.",
    "silence": "Silenced.",
    "unsilence": "The silence has ended.",
    "resend": "Queued to be sent again.",
    "train": "Training is queued.",
    "cancel": "The training is cancelled.",
    "shadow": "The shadow is starting.",
    "canary": "The canary is starting.",
    "promote": "Promoted.",
    "rollback": "Rolled back.",
}


@routes.post("/incidents/<id>/acknowledge")
def acknowledge(id: str) -> Response:
    if not client().acknowledge(id, by=g.actor, note=_note()):
        raise NotReady("Somebody has acknowledged this incident already, or it has ended.")
    return _done("acknowledge")


@routes.post("/incidents/<id>/close")
def close(id: str) -> Response:
    client().close_alerts(id, by=g.actor, note=_note())
    return _done("close")


@routes.post("/incidents/<id>/mark/<any(real, false, accept):kind>")
def mark(id: str, kind: str) -> Response:
    last = _alert(id).record.findings[-1]
    if last.cause not in (CAUSE_ANOMALY, CAUSE_RULE):
        raise InvalidInput("That incident is about the feed, which no training can change.")
    end = last.time.ToNanoseconds() + (last.kind == FINDING_KIND_MATCH)
    feedback = feedback_pb2.Feedback(
        monitor=last.name,
        kind=feedback_pb2.FeedbackKind.ValueType(number_of(feedback_pb2.FeedbackKind.DESCRIPTOR, kind)),
        labels=_group_of(last),
        incident=last.incident,
        note=_note(),
        start=last.start,
        end=stamp(end if last.kind in (FINDING_KIND_RESOLVED, FINDING_KIND_MATCH) else max(time.time_ns(), end)),
    )
    ask("modeler", "AddFeedback", modeler_pb2.AddFeedbackRequest(feedback=feedback))
    return _done(kind)


@routes.post("/monitors/<name>/feedback/<int(max=9000000000000000):id>/remove")
def unmark(name: str, id: int) -> Response:
    ask("modeler", "RemoveFeedback", modeler_pb2.RemoveFeedbackRequest(monitor=name, id=id))
    return _done("unmark")


@routes.post("/incidents/<id>/silence")
def silence_incident(id: str) -> Response:
    last = _alert(id).record.findings[-1]
    labels = {} if request.form.get("scope") == "monitor" else _group_of(last)
    return _silence(Selector(names=[last.name], labels={name: literal(value) for name, value in labels.items()}))


@routes.post("/silences")
def silence() -> Response:
    monitor, lines = request.form.get("monitor", "").strip(), request.form.get("labels", "").splitlines()
    match = Selector(names=[monitor] if monitor else [])
    for line in filter(None, map(str.strip, lines)):
        name, has_value, pattern = line.partition("=")
        if not (name and has_value):
            raise InvalidInput(f"{line!r} is not a label and its pattern. Write one on each line, such as host=web-*.")
        if (name := name.strip()) in match.labels:
            raise InvalidInput(f"The label {name!r} is given twice. For either of two values, write {name}=a|b.")
        match.labels[name] = pattern.strip()
    if not match.ListFields():
        raise InvalidInput("Say what to silence: a monitor, or some labels. The monitor * stands for all.")
    return _silence(match)


@routes.post("/silences/<id>/remove")
def unsilence(id: str) -> Response:
    client().remove_silence(id)
    return _done("unsilence")


@routes.post("/resend")
def resend() -> Response:
    if not client().resend(request.form.get("incident", ""), receiver=request.form.get("receiver", "")):
        raise NotReady("Nothing of that has failed, or somebody has resent it already.")
    return _done("resend")


@routes.post("/monitors/<name>/train")
def train(name: str) -> Response:
    ask("modeler", "Train", modeler_pb2.TrainRequest(monitor=name, actor=g.actor))
    return _done("train")


@routes.post("/jobs/<int(max=9000000000000000):id>/cancel")
def cancel_job(id: int) -> Response:
    ask("modeler", "CancelJob", modeler_pb2.CancelJobRequest(id=id, actor=g.actor))
    return _done("cancel")


@routes.post("/monitors/<name>/versions/<int(min=1, max=2000000000):version>/<any(shadow, canary, promote):step>")
def roll_out(name: str, version: int, step: str) -> Response:
    percent = request.form.get("percent", 0.0, float)
    if step == "canary" and not 0 < percent <= 100:
        raise InvalidInput("A canary's share must be a percentage above 0, and up to 100.")
    return _roll_out(name, step, version, percent / 100)


@routes.post("/monitors/<name>/rollback")
def rollback(name: str) -> Response:
    # What a rollback does depends on where things stand, so it must be what the person was looking at.
    now = ask("modeler", "GetRollout", modeler_pb2.GetRolloutRequest(monitor=name)).rollout
    if request.form.get("seen") != f"{now.version} {now.companion} {now.role}":
        raise NotReady(f"The versions of {name} have changed since that page was shown. Go back and look again.")
    return _roll_out(name, "rollback")


def _roll_out(name: str, step: str, version: int = 0, share: float = 0) -> Response:
    kind = rollout_pb2.ChangeKind.ValueType(number_of(rollout_pb2.ChangeKind.DESCRIPTOR, step))
    order = modeler_pb2.RollOutRequest(monitor=name, kind=kind, version=version, share=share, actor=g.actor)
    order.request_id = request.form.get("id", "")
    ask("modeler", "RollOut", order)
    return _done(step)


def _silence(match: Selector) -> Response:
    end = stamp(time.time_ns() + parse_duration(request.form.get("lasts", "").strip()))
    wanted = alerter_pb2.Silence(id=request.form.get("id", ""), match=match, end=end, by=g.actor, note=_note())
    ask("alerter", "AddSilence", alerter_pb2.AddSilenceRequest(silence=wanted))
    return _done("silence")


def _alert(id: str) -> alerter_pb2.Alert:
    alert: alerter_pb2.Alert = ask("alerter", "GetAlert", alerter_pb2.GetAlertRequest(id=id)).alert
    return alert


def _group_of(finding: Finding) -> dict[str, str]:
    entry = read_catalog().entries.get(finding.name)
    return entry.group(finding.labels) if entry else dict(finding.labels)


def _note() -> str:
    return request.form.get("note", "").strip()


def _done(what: str) -> Response:
    return redirect(back(did=what), 303)

"""The alerter's metrics, and the span of an attempt to send."""

from contextlib import AbstractContextManager

from askew.runtime import telemetry
from askew.runtime.telemetry import Metric, Note
from askew.v1.alerter_pb2 import GetAlerterStatusResponse
from askew.v1.receiver_pb2 import Receiver
from askew_alerter.notifiers import Notice

_STATES = ("waiting", "sent", "failed", "held", "skipped")

METRICS: list[Metric[GetAlerterStatusResponse]] = [
    Metric("askew.alerter.sequence", "gauge", "{finding}", "The last finding taken", lambda one: [(one.sequence,)]),
    Metric(
        "askew.alerter.deliveries",
        "gauge",
        "{incident}",
        "Incidents kept, by where a receiver stands with them",
        lambda status: [(one.name, state, getattr(one, state)) for one in status.receivers for state in _STATES],
        ["receiver", "state"],
    ),
    Metric(
        "askew.alerter.failing",
        "gauge",
        "{receiver}",
        "1 if the last attempt failed",
        lambda status: [(one.name, int(bool(one.last_error))) for one in status.receivers],
        ["receiver"],
    ),
]


def notifying(receiver: Receiver, notice: Notice) -> AbstractContextManager[Note]:
    """It joins the trace of each finding that the message tells of. A reminder or a digest begins its own."""
    news = notice.findings or (finding for owed in notice.tally.worst for finding in owed.news)
    attributes: telemetry.Attributes = {
        "askew.receiver": receiver.name,
        "askew.receiver.kind": receiver.WhichOneof("kind") or "",
        "askew.incidents": notice.tally.states.total(),
    }
    return telemetry.span("notify", attributes, parents=(finding.traceparent for finding in news), kind="client")

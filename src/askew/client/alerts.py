"""The client's calls to the alerter."""

import secrets
import time
from collections.abc import Iterator, Mapping
from datetime import date, timedelta

from askew.client.alert_results import Alert, FailedMessage, Silence
from askew.client.connection import Connection
from askew.data.time import nanoseconds, parse_duration, parse_time, stamp
from askew.errors import InvalidInput
from askew.v1 import alerter_pb2 as pb
from askew.v1.routing_pb2 import Selector

Labels = Mapping[str, str] | None

_VIEWS = {"open": pb.ALERT_VIEW_UNSPECIFIED, "all": pb.ALERT_VIEW_ALL, "failed": pb.ALERT_VIEW_FAILED}
# A mail server may be slow at each of several steps.
_TEST_SECONDS = 120


class AlertCalls:
    """`monitor` and the values of `labels` are patterns. The start of an incident's or a finding's id is enough."""

    connection: Connection

    def alerts(self, view: str = "open", *, monitor: str = "", labels: Labels = None) -> Iterator[Alert]:
        """Give the incidents that are `open`, those with a delivery that `failed`, or `all`, and who was told."""
        if view not in _VIEWS:
            raise InvalidInput(f"{view!r} is not a view. Choose from: {', '.join(_VIEWS)}.")
        link, request = self.connection, pb.ListAlertsRequest(view=_VIEWS[view], match=_selector(monitor, labels))
        pages = link.pages("alerter", link.alerter.ListAlerts, request)
        return (Alert.decode(alert) for page in pages for alert in page.alerts)

    def alert(self, id: str) -> Alert:
        """Say who was told of an incident or finding, and why the others were not."""
        link = self.connection
        return Alert.decode(link.call("alerter", link.alerter.GetAlert, pb.GetAlertRequest(id=id)).alert)

    def acknowledge(
        self, id: str = "", *, monitor: str = "", labels: Labels = None, by: str = "", note: str = ""
    ) -> int:
        """Stop the reminders of open incidents and tell their receivers. Returns how many were not acknowledged yet."""
        link, request = (
            self.connection,
            pb.AcknowledgeRequest(alerts=_open_alerts(id, monitor, labels), by=by, note=note),
        )
        return int(link.call("alerter", link.alerter.Acknowledge, request).count)

    def close_alerts(
        self, id: str = "", *, monitor: str = "", labels: Labels = None, by: str = "", note: str = ""
    ) -> int:
        """End open incidents for the alerter and its receivers, and return how many."""
        link, request = (
            self.connection,
            pb.CloseAlertsRequest(alerts=_open_alerts(id, monitor, labels), by=by, note=note),
        )
        return int(link.call("alerter", link.alerter.CloseAlerts, request).count)

    def failed_messages(self) -> list[FailedMessage]:
        """Give the digests, and the emails to single recipients, that were given up on."""
        link = self.connection
        pages = link.pages("alerter", link.alerter.ListFailedMessages, pb.ListFailedMessagesRequest())
        return [FailedMessage.decode(message) for page in pages for message in page.messages]

    def resend(self, id: str = "", *, receiver: str = "") -> int:
        """Queue again what failed for good, and return how much that is."""
        link = self.connection
        return int(link.call("alerter", link.alerter.Resend, pb.ResendRequest(id=id, receiver=receiver)).count)

    def send_test(self, receiver: str) -> None:
        """Send a test message now. NotReady gives the reason if it does not arrive."""
        link, request = self.connection, pb.SendTestRequest(receiver=receiver)
        link.call("alerter", link.alerter.SendTest, request, _TEST_SECONDS)

    def silence(
        self,
        *,
        monitor: str = "",
        labels: Labels = None,
        lasts: str | timedelta | None = None,
        until: str | date | None = None,
        start: str | date | None = None,
        timezone: str = "UTC",
        by: str = "",
        note: str = "",
    ) -> Silence:
        """Tell nobody of some findings, for as long as it `lasts` or `until` a time. `monitor="*"` silences all."""
        if not (monitor or labels):
            raise InvalidInput("Say what to silence: a monitor, or some labels. The monitor '*' stands for all.")
        if (lasts is None) == (until is None):
            raise InvalidInput("Say how long the silence lasts or when it ends, and not the two.")
        silence = pb.Silence(id=secrets.token_hex(4), match=_selector(monitor, labels), by=by, note=note)
        if start is not None:
            silence.start.CopyFrom(stamp(parse_time(start, timezone)))
        if until is not None:
            end = parse_time(until, timezone)
        else:
            span = nanoseconds(lasts) if isinstance(lasts, timedelta) else parse_duration(str(lasts))
            end = (time.time_ns() if start is None else silence.start.ToNanoseconds()) + span
        silence.end.CopyFrom(stamp(end))
        reply = self.connection.call(
            "alerter", self.connection.alerter.AddSilence, pb.AddSilenceRequest(silence=silence)
        )
        return Silence.decode(reply.silence, reply.open_incidents)

    def silences(self) -> list[Silence]:
        """Give the silences that have not ended, the soonest to end first."""
        reply = self.connection.call("alerter", self.connection.alerter.ListSilences, pb.ListSilencesRequest())
        return [Silence.decode(silence) for silence in reply.silences]

    def remove_silence(self, id: str) -> None:
        self.connection.call("alerter", self.connection.alerter.RemoveSilence, pb.RemoveSilenceRequest(id=id))


def _selector(monitor: str, labels: Labels) -> Selector:
    return Selector(names=[monitor] if monitor else [], labels=labels)


def _open_alerts(id: str, monitor: str, labels: Labels) -> pb.OpenAlerts:
    if bool(id) == bool(monitor or labels):
        raise InvalidInput("Say which incidents: either one id, or a monitor and labels.")
    return pb.OpenAlerts(id=id) if id else pb.OpenAlerts(match=_selector(monitor, labels))

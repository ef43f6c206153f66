"""PagerDuty's Events API v2. The incidents of one message make one alert, which is resolved when all of them are."""

from collections.abc import Iterator
from typing import Any

from askew.data.enums import word
from askew.data.time import MILLISECOND, format_time
from askew.v1.receiver_pb2 import PagerDutySettings
from askew.v1.spec_pb2 import Severity
from askew_alerter.message import numbers_of, one_line, shorten
from askew_alerter.notifiers.base import DeliveryError, Notice, Receipt
from askew_alerter.notifiers.web import WebNotifier
from askew_alerter.schema import ACKNOWLEDGED, FIRING, MATCH

_LONGEST_SUMMARY, _LONGEST_NAME = 1024, 255


class PagerDuty(WebNotifier):
    # It allows 120 calls a minute, and a message takes up to two.
    pause, burst = 1100 * MILLISECOND, 5

    def __init__(self, settings: PagerDutySettings) -> None:
        super().__init__("PagerDuty", settings.url)
        self._routing_key = settings.routing_key

    def send(self, notice: Notice) -> Receipt:
        key, begun = notice.thread or notice.key, False
        try:
            for event in _events(notice):
                event |= {"routing_key": self._routing_key, "dedup_key": key}
                self._web.request(self._url, notice.now, json=event).require_success("Check `routing_key`.")
                begun = True
        except DeliveryError as error:
            # Under another key, a page that this attempt opened would never be resolved.
            error.thread = key if begun or error.may_have_arrived else ""
            raise
        return Receipt(key)


def _events(notice: Notice) -> Iterator[dict[str, Any]]:
    whole = notice.whole or notice
    states = whole.tally.states
    if notice.tally.untold or notice.tally.states[FIRING]:
        yield _trigger(whole)
    if notice.is_test or not (states[FIRING] or states[MATCH] or states[ACKNOWLEDGED]):
        yield {"event_action": "resolve"}
    elif not (states[FIRING] or states[MATCH]):
        yield {"event_action": "acknowledge"}


def _trigger(notice: Notice) -> dict[str, Any]:
    message, finding = notice.message, notice.tally.worst[0].incident.latest_alarm
    labels = {one_line(name): one_line(value) for name, value in sorted(finding.labels.items())}
    summary = f"{message.title}. {message.items[0].text}"
    payload = {
        "summary": shorten(one_line(summary), _LONGEST_SUMMARY),
        "source": shorten(", ".join(f"{name}={value}" for name, value in labels.items()), _LONGEST_NAME) or "askew",
        "severity": word(Severity, finding.severity) or "critical",
        "timestamp": format_time(finding.start.ToNanoseconds()),
        "group": finding.name,
        "custom_details": {
            "message": message.body,
            "labels": labels,
            "version": finding.version,
            **numbers_of(finding),
        },
    }
    links = [{"href": item.link, "text": "Open in Askew"} for item in message.items[:1] if item.link]
    return {"event_action": "trigger", "payload": payload, "client": "Askew", "links": links}

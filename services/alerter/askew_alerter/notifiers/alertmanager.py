"""Prometheus Alertmanager, which does its own grouping and so gets one alert for each incident."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from askew.data.enums import word
from askew.data.time import MINUTE, format_time
from askew.v1.finding_pb2 import Finding
from askew.v1.receiver_pb2 import AlertmanagerSettings
from askew.v1.spec_pb2 import Severity
from askew_alerter.message import numbers_of, one_line
from askew_alerter.notifiers.base import DeliveryError, Notice, Notifier, Receipt
from askew_alerter.notifiers.web import Web
from askew_alerter.parcels import Owed
from askew_alerter.schema import OPEN, RESOLVED

# An open incident is posted every minute, so four posts in a row may be lost.
_LIFETIME = 5 * MINUTE
_TIMEOUT_SECONDS = 5


class Alertmanager(Notifier):
    def __init__(self, settings: AlertmanagerSettings) -> None:
        self._members = {f"{url}/api/v2/alerts": Web("Alertmanager", url, _TIMEOUT_SECONDS) for url in settings.urls}

    def send(self, notice: Notice) -> Receipt:
        """Post to every member at once. One that takes it is enough, since each notifies by itself."""
        alerts = [alert for owed in notice.tally.worst for alert in _alerts(owed, notice)]

        def post(url: str) -> None:
            self._members[url].request(url, notice.now, json=alerts).require_success("Check `urls`.")

        with ThreadPoolExecutor(len(self._members)) as pool:
            errors = [
                attempt.exception() for attempt in as_completed([pool.submit(post, url) for url in self._members])
            ]
        if failed := [error for error in errors if error and None not in errors]:
            raise max(failed, key=lambda error: isinstance(error, DeliveryError) and error.retryable)
        return Receipt()

    def close(self) -> None:
        for member in self._members.values():
            member.close()


def _alerts(owed: Owed, notice: Notice) -> Iterator[dict[str, Any]]:
    incident, now = owed.incident, notice.now
    alarm, last_news = incident.latest_alarm, incident.record.taken_unix_nano[-1]
    if incident.state in OPEN:
        end = now + _LIFETIME
    elif incident.state == RESOLVED and 0 < owed.first_sent < last_news:
        end = min(last_news, now)
    else:
        # An alert that arrives ended is never passed on, so a match or a brief incident lasts a while.
        end = (owed.first_sent or now) + _LIFETIME
    item = notice.composer.item(owed, whole_story=True)
    annotations = {"summary": item.text, "description": item.details, "version": str(alarm.version)}
    annotations |= {name: f"{number:.6g}" for name, number in numbers_of(alarm).items()}
    start = min(alarm.start.ToNanoseconds(), incident.record.taken_unix_nano[0], now, end)
    alert = {"annotations": annotations, "startsAt": format_time(start)} | (
        {"generatorURL": item.link} if item.link else {}
    )
    # The severity is part of an alert's identity, so an escalation ends one alert and begins another.
    if owed.told and alarm in owed.news:
        for lower in {finding.severity for finding in incident.record.findings} - {alarm.severity}:
            yield alert | {"labels": _labels(alarm, incident.id, lower), "endsAt": format_time(now)}
    yield alert | {"labels": _labels(alarm, incident.id, alarm.severity), "endsAt": format_time(end)}


def _labels(finding: Finding, incident: str, severity: int) -> dict[str, str]:
    labels = {"alertname": finding.name, "severity": word(Severity, severity), "incident": incident}
    labels["metric"] = one_line(finding.metric)
    for name, value in sorted(finding.labels.items()):
        key = re.sub(r"\W", "_", name, flags=re.ASCII)
        while key in labels or not re.match(r"[A-Za-z]", key):
            key = f"label_{key}"
        labels[key] = one_line(value)
    return {name: value for name, value in labels.items() if value}

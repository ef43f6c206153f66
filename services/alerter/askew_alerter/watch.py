"""Askew watching itself: its troubles become findings, and a heartbeat says that it could raise one."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from askew.data.time import MINUTE, SECOND, format_duration, stamp
from askew.errors import AskewError
from askew.runtime.rpc import Peer
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, Finding
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.modeler_pb2 import ListMonitorsRequest, ListRulesRequest
from askew.v1.modeler_pb2_grpc import ModelerServiceStub
from askew.v1.rollout_pb2 import STAGE_GUARD, Rollout
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from askew_alerter import incidents
from askew_alerter.incidents import Incident
from askew_alerter.intake import Intake, ending
from askew_alerter.message import digest_of
from askew_alerter.notifiers import DeliveryError
from askew_alerter.notifiers.web import Web
from askew_alerter.router import ASKEW
from askew_alerter.schema import FAULTS, INCIDENTS
from askew_alerter.store import Store

log = logging.getLogger(__name__)

WATCHED = ("ingest", "modeler", "detector")
_CALL_SECONDS = 10
_MOST_LAG = MINUTE
# For the checks that are made of each of several things: the label that names the thing.
_SUBJECTS = {"training": "monitor", "rollout": "monitor", "receiver": "receiver", "storage": "service"}
_ALL_WELL = {
    "ingest": "Ingest is working again.",
    "modeler": "The modeler answers again.",
    "detector": "The detector is keeping up again.",
    "training": "Training {} no longer fails.",
    "rollout": "The rollout of {} has moved on.",
    "receiver": "The receiver {} no longer fails.",
    "storage": "The {} service reports no more trouble with its storage.",
}

# A check, and the monitor or receiver that it is about, if any.
Key = tuple[str, str]
Troubles = Iterator[tuple[Key, str]]


class Watch:
    def __init__(self, store: Store, intake: Intake, peers: Mapping[str, Peer]) -> None:
        self._store, self._intake, self._peers = store, intake, peers
        self._first_seen: dict[Key, int] = {}
        self._last_offset = -1
        self._next_beat = 0
        self._heartbeat_error = ""

    def check(self) -> None:
        config, raised = self._store.router.config, self._raised()
        if not (config.receivers or config.self_watch.heartbeat_url or raised):
            self._first_seen, self._heartbeat_error = {}, ""
            return
        # After a restart, what was raised before is still known to be in trouble.
        self._first_seen = {key: one.latest.start.ToNanoseconds() for key, one in raised.items()} | self._first_seen
        troubles = dict([*self._ask("ingest", self._ingest), *self._ask("detector", self._detector)])
        troubles |= dict([*self._ask("modeler", self._modeler), *self._receivers()])
        now, after = self._store.clock(), config.self_watch.after.ToNanoseconds()
        self._first_seen = {key: self._first_seen.get(key, now) for key in troubles}
        findings = []
        for key, since in self._first_seen.items():
            # A withdrawal is a fact, and will not pass by itself.
            if key not in raised and (key[0] == "rollout" or now - since >= after):
                findings.append(_opening(key, troubles[key], since, now))
        for (check, subject), incident in raised.items():
            unknown = check in ("training", "rollout") and ("modeler", "") in troubles
            if (check, subject) not in troubles and not unknown:
                findings.append(ending(incident, _ALL_WELL[check].format(subject), now))
        if findings:
            self._intake.take(findings)
        self._beat(now)

    def troubles(self) -> list[str]:
        own = filter(None, [self._store.damage, self._heartbeat_error])
        return [*(one.latest.summary for one in self._raised().values()), *own]

    def _raised(self) -> dict[Key, Incident]:
        with self._store.read() as connection:
            own = [one for one in incidents.read_open(connection, INCIDENTS.c.name == ASKEW) if not one.latest.cause]
        return {_key_of(incident.latest): incident for incident in own}

    def _ask(self, service: str, ask: Callable[[Peer], Troubles]) -> Troubles:
        peer = self._peers[service]
        try:
            with peer.errors():
                yield from ask(peer)
        except AskewError:
            loss = "no monitor is trained" if service == "modeler" else "nothing is judged"
            yield (service, ""), f"The {service} service at {peer.address} does not answer, so {loss}."

    def _ingest(self, peer: Peer) -> Troubles:
        status = IngestServiceStub(peer.channel).GetIngestStatus(GetIngestStatusRequest(), timeout=_CALL_SECONDS)
        # Its log grows every second, even when nobody writes.
        if status.last_offset == self._last_offset:
            yield ("ingest", ""), "Ingest stores nothing, so nothing is judged. Check its disk and its log."
        self._last_offset = status.last_offset
        yield from _storage(peer, status.warnings)

    def _detector(self, peer: Peer) -> Troubles:
        request = GetDetectorStatusRequest(brief=True)
        status = DetectorServiceStub(peer.channel).GetDetectorStatus(request, timeout=_CALL_SECONDS)
        lag = self._store.clock() - status.arrival_time.ToNanoseconds()
        if status.problem:
            yield ("detector", ""), f"The detector is not judging. {status.problem}"
        elif status.offset and lag > _MOST_LAG:
            behind = format_duration(lag // SECOND * SECOND)
            yield ("detector", ""), f"The detector is {behind} behind, so alerts come late."
        yield from _storage(peer, status.warnings)

    def _modeler(self, peer: Peer) -> Troubles:
        stub = ModelerServiceStub(peer.channel)
        for page in _pages(stub.ListMonitors, ListMonitorsRequest()):
            for monitor in page.monitors:
                if monitor.trouble:
                    yield ("training", monitor.spec.name), f"{monitor.spec.name} gets no new version. {monitor.trouble}"
                yield from _withdrawals(monitor.rollout)
        for page in _pages(stub.ListRules, ListRulesRequest()):
            for rule in page.rules:
                yield from _withdrawals(rule.rollout)

    def _receivers(self) -> Troubles:
        with self._store.read() as connection:
            faults = connection.execute(FAULTS.select()).all()
        for fault in faults:
            yield ("receiver", fault.receiver), f"Messages do not reach the receiver {fault.receiver}. {fault.reason}"

    def _beat(self, now: int) -> None:
        config = self._store.router.config
        watch = config.self_watch
        if not watch.heartbeat_url:
            self._heartbeat_error = ""
        elif now >= self._next_beat:
            routed = {("receiver", name) for route in config.routes for name in route.to}
            seen = self._first_seen.keys()
            if seen & {("ingest", ""), ("detector", "")} or routed <= seen or self._store.damage:
                self._heartbeat_error = "The heartbeat is withheld, since no alert could be raised or sent."
            else:
                self._send_beat(watch.heartbeat_url, now)
                self._next_beat = now if self._heartbeat_error else now + watch.heartbeat_every.ToNanoseconds()

    def _send_beat(self, url: str, now: int) -> None:
        try:
            with closing(Web("The watchdog", url)) as web:
                web.request(url, now, "GET").require_success("Check `heartbeat_url`.")
            trouble = ""
        except Exception as error:
            trouble = f"The heartbeat failed. {DeliveryError.of(error)}"
        if trouble and trouble != self._heartbeat_error:
            log.warning("%s", trouble)
        self._heartbeat_error = trouble


def _pages(method: Callable[..., Any], request: Any) -> Iterator[Any]:
    while True:
        yield (page := method(request, timeout=_CALL_SECONDS))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _storage(peer: Peer, warnings: Sequence[str]) -> Troubles:
    if warnings:
        yield ("storage", peer.service), " ".join(warnings[:3])


def _withdrawals(rollout: Rollout) -> Troubles:
    if rollout.HasField("withdrawal"):
        verdict, name = rollout.withdrawal, rollout.monitor
        step = "was rolled back" if verdict.stage == STAGE_GUARD else "is no longer a canary"
        summary = f"Version {verdict.version} of {name} {step}, and version {rollout.version} is in force."
        yield ("rollout", name), f"{summary} {verdict.reason} See `askew rollout status {name}`."


def _key_of(finding: Finding) -> Key:
    check = finding.labels["check"]
    return check, finding.labels[_SUBJECTS[check]] if check in _SUBJECTS else ""


def _opening(key: Key, summary: str, since: int, now: int) -> Finding:
    check, subject = key
    # With the time of its opening, so that a trouble which is closed by hand and goes on is a new incident.
    id = digest_of(key, now)[:24]
    return Finding(
        id=id,
        incident=id,
        kind=FINDING_KIND_OPENED,
        name=ASKEW,
        labels={"check": check} | ({_SUBJECTS[check]: subject} if subject else {}),
        start=stamp(since),
        time=stamp(now),
        severity=SEVERITY_CRITICAL,
        summary=summary,
    )

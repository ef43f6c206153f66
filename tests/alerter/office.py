"""The alerter with its real store and notifiers, but with no threads and on a clock that the test moves."""

import hashlib

from askew.client.alert_results import Alert
from askew.data.time import SECOND, parse_duration, stamp
from askew.runtime.ports import LOOPBACK, free_ports
from askew.specs.load import load_config
from askew.v1 import alerter_pb2 as pb
from askew.v1 import finding_pb2
from askew.v1.finding_pb2 import Finding, Judgement
from askew.v1.spec_pb2 import Severity
from askew_alerter.digests import post_due_digests
from askew_alerter.server import Alerter
from askew_alerter.store import Store
from tests.support.timeline import MONDAY

_NEWS = {"opened": "is high", "escalated": "is higher", "resolved": "is back to normal", "match": "matched"}


def incident_of(host, name="cpu"):
    return _digest(name, host)


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def finding(host="web-b", kind="opened", *, name="cpu", severity="critical", score=9, time=MONDAY, **labels):
    is_match = kind == "match"
    return Finding(
        id=_digest(name, host, kind),
        incident=incident_of(host, name),
        kind=finding_pb2.FindingKind.Value(f"FINDING_KIND_{kind.upper()}"),
        cause=finding_pb2.CAUSE_RULE if is_match else finding_pb2.CAUSE_ANOMALY,
        name=name,
        labels={"host": host, **labels},
        start=stamp(MONDAY - 60 * SECOND),
        time=stamp(time),
        version=3,
        severity=Severity.Value(f"SEVERITY_{severity.upper()}"),
        summary=f"{host} {_NEWS[kind]}.",
        judgement=None if is_match else Judgement(value=40, expected=100, lower_bound=90, upper_bound=110, score=score),
    )


class Office:
    def __init__(self, folder, peers=None, place=None):
        self._folder, self._place, self.now = folder, place or folder / "alerts.db", MONDAY
        self._peers = peers or f"{LOOPBACK}:{free_ports(4)}"
        self._open()

    def _open(self):
        self._couriers = []
        self.store = Store(self._place, lambda: self.now)
        self.alerter = Alerter(self.store, self._peers, self._couriers.append)
        self.alerter.apply(self.store.router.config)

    def close(self):
        self.alerter.hang_up()
        self.alerter.close()

    def restart(self):
        self.close()
        self._open()

    def apply(self, *receivers, routes="", rest=""):
        path = self._folder / "askew.yml"
        path.write_text(f"receivers: [{', '.join(receivers)}]\nroutes: [{routes}]\n{rest}")
        self.alerter.apply(load_config(path))

    def take(self, *findings):
        self.alerter.intake.take(findings)

    def run(self, duration):
        """Let time pass, stopping wherever a courier has something to do."""
        end = self.now + parse_duration(duration)
        while True:
            post_due_digests(self.store)
            due = min((courier.deliver() for courier in self._couriers), default=end + 1)
            if due > end and self.now == end:
                return
            self.now = max(self.now, min(due, end))

    def call(self, method, **fields):
        return getattr(self.alerter, method)(getattr(pb, f"{method}Request")(**fields), None)

    def silence(self, duration, id="s1", **match):
        end = stamp(self.now + parse_duration(duration))
        return self.call("AddSilence", silence={"id": id, "match": match, "end": end, "by": "ops", "note": "Upgrade"})

    def status(self, receiver=0):
        return self.call("GetAlerterStatus").receivers[receiver]

    def counts(self, receiver=0):
        status = self.status(receiver)
        return {key: n for key in ("sent", "waiting", "failed", "held", "skipped") if (n := getattr(status, key))}

    def alert(self, host="web-b", name="cpu"):
        return Alert.decode(self.call("GetAlert", id=incident_of(host, name)).alert)

    def why(self, host="web-b", name="cpu"):
        alert = self.alert(host, name)
        return alert.unrouted or " ".join(f"{one.state}: {one.reason}".strip() for one in alert.deliveries)

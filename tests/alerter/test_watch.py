"""Askew watching itself. The other services are real, and the alerter looks at them when the test says."""

from contextlib import closing

import pytest

from askew.data.time import MINUTE, SECOND
from askew.errors import AskewError
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew_modeler.trainer import Trainer
from tests.alerter.office import Office, finding
from tests.alerter.stand_ins import SECRET, Slack
from tests.support.stack import Story, eventually


@pytest.fixture
def office(stack, tmp_path):
    (tmp_path / "office").mkdir()
    with closing(Office(tmp_path / "office", stack.start().address)) as alerter:
        alerter.now = stack.clock()
        yield alerter


@pytest.fixture
def look(office, stack, chat):
    """Look at the services after some minutes, and return what that makes the alerter say."""

    def look(minutes, *, in_step=True, ingest_runs=True):
        told = len(chat.texts)
        stack.clock.ahead += minutes * MINUTE * in_step
        if ingest_runs:
            # The next second brings a tick.
            moved = stack.clock()
            stack.clock.ahead += SECOND
            eventually(lambda: stack.detector_status().arrival_time.ToNanoseconds() > moved)
        office.now = max(stack.clock(), office.now + minutes * MINUTE * (not in_step))
        office.alerter.watch.check()
        office.run("10s")
        return " ".join(chat.texts[told:])

    return look


def test_a_broken_receiver_is_reported_to_the_others_until_it_works(office, chat, start, look):
    broken = start(Slack)
    broken.outage = 404, {}, b"no_service"
    office.apply(chat.receiver(), broken.receiver("broken"))
    office.take(finding())
    office.run("5s")
    assert look(0) == ""
    assert "Messages do not reach the receiver broken. Slack answered HTTP 404 (no_service)." in look(3)
    assert not any(b"do not reach" in request.body for request in broken.requests)
    broken.outage = None
    office.call("SendTest", receiver="broken")
    assert "[RESOLVED] askew: check=receiver receiver=broken\nThe receiver broken no longer fails." in look(0)


def test_stopped_services_and_a_lag_raise_alerts_and_stop_the_heartbeat(office, stack, chat, start, look):
    watchdog = start(Slack)
    watchdog.outage = 200, {}, b""
    office.apply(chat.receiver(), rest=f"self_watch: {{heartbeat_url: '{watchdog.url}/{SECRET}'}}")
    assert (look(0), look(0), look(1), len(watchdog.requests)) == ("", "", "", 2)
    assert look(2, in_step=False) == ""
    assert "behind, so alerts come late" in look(2, in_step=False)
    stack.stop("ingest", "modeler")
    office.restart()
    assert look(0, ingest_runs=False) == ""
    told = look(2, in_step=False, ingest_runs=False)
    assert [service for service in ("ingest", "modeler", "detector") if f"check={service}" in told] == [
        "ingest",
        "modeler",
    ]
    assert "The heartbeat is withheld" in str(office.call("GetAlerterStatus").troubles)
    assert len(watchdog.requests) == 2
    stack.start("ingest", "modeler")
    watchdog.outage = 404, {}, SECRET.encode()
    eventually(lambda: "3 resolved" in look(10) or not office.call("ListAlerts").alerts)
    assert office.call("GetAlerterStatus").troubles == [
        "The heartbeat failed. The watchdog answered HTTP 404. Check `heartbeat_url`."
    ]


def test_an_ingest_whose_log_stands_still_raises_an_alert(office, stack, look, monkeypatch):
    frozen = stack.ingest_status()
    monkeypatch.setattr(IngestServiceStub, "__init__", lambda stub, channel: None)
    monkeypatch.setattr(IngestServiceStub, "GetIngestStatus", lambda *_, timeout: frozen, raising=False)
    assert (look(0), look(0)) == ("", "")
    assert "Ingest stores nothing" in look(3)


def test_failed_training_raises_an_alert_until_a_version_is_made(stack, look, monkeypatch):
    def fail(*arguments):
        raise AskewError("A training worker died.")

    with monkeypatch.context() as broken:
        broken.setattr(Trainer, "train", fail)
        stack.apply("monitors: [{name: cpu, metric: cpu_usage, by: host, window: 10s, min_history: 30m}]")
        stack.client.write_samples(Story().rows(0, 500), backfill=True)
        # If that takes many looks, the log has waited long enough to be told of too.
        eventually(lambda: "cpu gets no new version." in look(3))
    stack.client.train("cpu")
    eventually(lambda: "Training cpu no longer fails." in look(0))

"""A wall clock that jumps, and a detector that is away for long."""

import pytest

from askew.data.time import DAY, HOUR, MINUTE, to_datetime
from askew.runtime.database import Database
from askew.runtime.retention import CLOCK, DOUBT, RetentionClock
from askew.runtime.settings import SERVICES
from askew.v1.finding_pb2 import Finding
from askew_detector.findings import FindingStore
from askew_ingest.log import SqliteLog
from tests.support.leaps import is_doubted
from tests.support.stack import eventually


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr("askew_detector.upkeep.CHECKPOINT_SECONDS", 0.1)


def test_jumps_either_way_erase_nothing_change_no_finding_and_hold_up_no_message(install, undisturbed):
    for ahead in (0, 3 * HOUR, 0, 1000 * DAY, 0, -20 * HOUR, 0):
        install.clock.ahead = ahead
        install.send(8)
        install.compact()
        if ahead > DAY:
            # Retention runs as services start, and a start must not settle the doubt.
            install.checkpoint()
            install.restart(*SERVICES)
            eventually(lambda: is_doubted(install))
            offset = install.ingest_status().last_offset
            eventually(lambda offset=offset: install.servicers["ingest"].upkeep._released > offset)
        install.catch_up()
        install.await_messages()
    install.clock.ahead = -20_000 * DAY
    install.compact()
    install.clock.ahead = 0
    eventually(lambda: not is_doubted(install))
    install.finish_as(undisturbed)


def test_results_that_are_made_while_the_clock_is_far_back_outlast_that(stack):
    stack.start().apply("monitors: [{name: cpu, metric: m, by: [host], window: 1m, close: writer, above: 5}]")
    detector, upkeep = stack.servicers["detector"], stack.servicers["ingest"].upkeep
    eventually(lambda: stack.detector_status().monitors and detector._scores.for_writing(0))
    stack.clock.ahead = -400 * DAY
    minute = stack.clock() // MINUTE * MINUTE
    rows = {"timestamp": to_datetime(minute - MINUTE), "metric": "m", "value": [8, 9], "host": ["a", "b"]}
    stack.client.write_samples(rows, complete_until=to_datetime(minute))
    stack.catch_up()
    detector.pipeline.checkpoint()
    stack.clock.ahead = 0
    offset = stack.ingest_status().last_offset
    eventually(lambda: upkeep._released > offset)
    assert stack.scores()["value"].drop_nulls().to_list() == [8, 9]
    assert stack.timeline()[:2] == [("opened", "a", 0), ("opened", "b", 0)]


def test_retention_believes_a_jump_only_once_it_has_lasted(tmp_path):
    database, today = Database(tmp_path / "clock.db", [CLOCK.create]), 20_000 * DAY
    for now, expiring, writing in (
        (today, today, today),
        (today + 5 * HOUR, today + 5 * HOUR, today + 5 * HOUR),
        (DAY, DAY, today + 5 * HOUR),
        (today + 900 * DAY, today + 5 * HOUR, today + 900 * DAY),
        (today + 900 * DAY + DOUBT - 1, today + 5 * HOUR, today + 900 * DAY + DOUBT - 1),
        (today + 900 * DAY + DOUBT, today + 900 * DAY + DOUBT, today + 900 * DAY + DOUBT),
    ):
        restarted = RetentionClock(database)
        assert (restarted.for_expiring(now), restarted.for_writing(now)) == (expiring, writing)


def test_a_finding_from_the_future_keeps_no_others_from_expiring(tmp_path):
    store = FindingStore(tmp_path / "findings.db")
    for written in (1, 900, 2, 5):
        store.add([Finding(id=str(written))], 1, written)
    store.expire(4, now=6)
    assert [finding.id for finding in store.after(0, 10).values()] == ["900", "5"]


def test_the_log_waits_for_a_detector_that_is_away_and_status_says_so(install, undisturbed):
    install.send(10)
    install.checkpoint()
    install.stop("detector")
    for _ in range(5):
        install.send(10)
        install.clock.ahead += 40 * MINUTE
        install.compact()
    install.restart("ingest")
    (warning,) = install.ingest_status().warnings
    assert "The log has waited for the detector since" in warning
    install.start("detector")
    install.finish_as(undisturbed)
    eventually(lambda: not install.ingest_status().warnings)


def test_a_log_that_has_grown_gives_its_room_back(tmp_path, monkeypatch):
    monkeypatch.setattr("askew_ingest.log._SPARE_BYTES", 1 << 20)
    log = SqliteLog(tmp_path / "log.db")
    log.append([(offset, bytes(100_000)) for offset in range(1, 201)])
    assert log.size() > 20e6
    log.trim(198)
    assert [offset for offset, _ in log.read(198, 1 << 20)] == [199, 200]
    log.close()
    assert (tmp_path / "log.db").stat().st_size < 3e6

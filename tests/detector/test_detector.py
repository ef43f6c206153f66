import sqlite3
from contextlib import closing

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import askew
from askew.errors import NotFound, NotReady, Unavailable
from askew.v1.detector_pb2 import ListFindingsRequest
from tests.support.stack import Story, eventually

INCIDENT = [("opened", "web-b", 1), ("resolved", "web-b", 1)]


@pytest.fixture
def story(stack):
    story = Story()
    assert story.train(stack.start()).state == "live"
    return story


def test_live_scores_are_those_of_a_file(stack, story):
    story.play(stack, story.HISTORY, story.END)
    stack.catch_up()
    assert stack.timeline() == INCIDENT
    rows = story.rows(0, story.END)
    orders = rows.filter(metric="openCount").select("timestamp", openCount="value")
    wide = rows.filter(metric="cpu_usage").join(orders, on="timestamp").drop("metric")
    offline = askew.detect(wide, id="host", driver="openCount", train_until=story.time(story.HISTORY))
    assert_frame_equal(stack.scores(), offline.filter(pl.col("status") != "warming_up"), rel_tol=1e-6)


def test_restarts_around_checkpoints_and_a_new_version_double_and_lose_nothing(stack, story):
    story.play(stack, 400, 430)
    stack.catch_up()
    stack.servicers["detector"].pipeline.checkpoint()
    story.play(stack, 430, 465)
    stack.catch_up()
    assert stack.client.promote("cpu", stack.client.train("cpu").version).version == 2
    story.play(stack, 465, 470)
    stack.catch_up()
    before = stack.scores()
    stack.stop("modeler")
    for checkpoint in (False, True, False):
        stack.restart("detector")
        stack.catch_up()
        assert_frame_equal(stack.scores(), before, rel_tol=1e-6)
        if checkpoint:
            stack.servicers["detector"].pipeline.checkpoint()
    story.play(stack, 470, 500)
    stack.catch_up()
    assert stack.timeline() == [("opened", "web-b", 1), ("resolved", "web-b", 2)]
    assert stack.scores()["status"].to_list() == ["scored"] * 200


def test_a_version_that_comes_during_a_restart_judges_no_window_again(stack, story):
    story.play(stack, 400, 410)
    assert stack.client.train("cpu").version == 2
    story.play(stack, 410, 430)
    stack.catch_up()
    # These made no finding, and are not stored yet.
    before = stack.scores()
    stack.stop("detector")
    with askew.Client(stack.address, retry_seconds=0) as hasty:
        assert hasty.promote("cpu", 2).pending
    stack.start("detector")
    eventually(lambda: not stack.client.rollout("cpu").pending)
    stack.catch_up()
    assert_frame_equal(stack.scores(), before, rel_tol=1e-6)


def test_an_engine_that_failed_halfway_through_an_entry_is_not_saved(stack, story, monkeypatch):
    def step(*arguments):
        if real_step(*arguments):
            raise MemoryError
        return []

    pipeline, service = stack.servicers["detector"].pipeline, stack._services["detector"]
    real_step = pipeline.engine.step
    monkeypatch.setattr(pipeline.engine, "step", step)
    story.play(stack, 400, 470)
    assert service.stopping.wait(90)
    with pytest.raises(Unavailable, match="halfway"):
        pipeline.checkpoint()
    service.fault = ""
    stack.restart("detector")
    story.play(stack, 470, 500)
    stack.catch_up()
    assert stack.timeline() == INCIDENT


def test_a_fault_that_began_while_the_detector_was_down_still_alerts(stack, story):
    stack.stop("detector")
    story.play(stack, 400, 500)
    stack.restart("ingest")
    stack.start("detector")
    stack.catch_up()
    assert stack.timeline() == INCIDENT


def test_scores_that_are_stored_in_the_middle_of_an_entry_are_not_doubled_by_its_replay(stack, story, monkeypatch):
    monkeypatch.setattr("askew_detector.scores.MOST_WAITING_ROWS", 30)
    story.play(stack, 400, 420)
    stack.catch_up()
    stack.restart("detector")
    story.play(stack, 420, 500)
    stack.catch_up()
    assert stack.scores()["timestamp"].to_list() == [story.time(window) for window in range(400, 500)] * 2


def test_the_stream_of_findings_outlives_a_restart_and_resumes_from_a_cursor(stack, story):
    stream = stack.client.watch_findings()
    story.play(stack, 400, 470)
    opened = next(stream)
    stack.restart("detector")
    story.play(stack, 470, 500)
    resolved = next(stream)
    assert (opened.kind, resolved.kind, resolved.incident) == ("opened", "resolved", opened.incident)
    assert (opened.start, opened.time) == (story.time(460), story.time(461))
    assert next(stack.client.watch_findings("cpu", after=opened.cursor)) == resolved
    assert next(stack.client.watch_findings(after="start")) == opened
    first = stack.call("detector", "ListFindings", ListFindingsRequest(page_size=1))
    second = stack.call("detector", "ListFindings", ListFindingsRequest(page_size=1, page_token=first.next_page_token))
    assert [page.findings[0].id for page in (first, second)] == [opened.id, resolved.id]
    assert [finding.id for finding in stack.client.findings(since=story.time(470))] == [resolved.id]


def test_a_brief_status_does_not_wait_for_scoring(stack, story):
    stack.catch_up()
    with stack.servicers["detector"].pipeline.lock:
        brief = stack.detector_status(brief=True)
    whole = stack.detector_status()
    assert (len(brief.monitors), len(whole.monitors)) == (0, 1)
    assert 0 < brief.offset <= whole.offset


def test_score_says_what_is_expected_for_given_drivers(stack, story):
    judgement = stack.client.score("cpu", {"host": "web-a"}, drivers={"openCount": 300}, value=80)
    assert judgement.expected == pytest.approx(38, abs=1)
    assert (judgement.is_anomaly, judgement.model, judgement.version) == (True, "regression", 1)
    with pytest.raises(NotFound, match="Did you mean 'cpu'"):
        stack.client.score("cpuu")
    with pytest.raises(NotFound, match="Did you mean 'cpu'"):
        list(stack.client.findings("cpuu"))


def test_removing_a_monitor_resolves_its_incident_and_keeps_its_results(stack, story):
    story.play(stack, 400, 470)
    stack.catch_up()
    assert stack.apply("monitors: []")["removed"] == ["cpu"]
    eventually(lambda: stack.timeline() == INCIDENT)
    assert len(stack.scores()) == 140


def test_a_version_whose_hash_is_wrong_is_refused_and_the_old_one_goes_on(stack, story, tmp_path):
    stack.stop("detector")
    with askew.Client(stack.address, retry_seconds=0) as hasty:
        assert hasty.promote("cpu", hasty.train("cpu").version).pending
    with closing(sqlite3.connect(tmp_path / "modeler/registry.db")) as database, database:
        database.execute("UPDATE pieces SET data = x'00' WHERE version = 2")
    stack.start("detector")
    eventually(lambda: [version.state for version in stack.client.versions("cpu")] == ["live", "refused"])
    assert "do not match its hash" in stack.monitor().note
    for step in (stack.client.shadow, stack.client.promote):
        with pytest.raises(NotReady, match=r"refused version 2 of cpu: .* do not match its hash"):
            step("cpu", 2)
    rollout = stack.client.rollout("cpu")
    assert (rollout.version, rollout.earlier, rollout.companion, rollout.held_until) == (1, [], None, None)
    story.play(stack, 400, 500)
    stack.catch_up()
    assert stack.timeline() == INCIDENT


def test_a_detector_does_not_take_another_log_for_its_own(stack, story, tmp_path):
    stack.catch_up()
    stack.servicers["detector"].pipeline.checkpoint()
    stack.stop("ingest")
    (tmp_path / "ingest").rename(tmp_path / "old")
    stack.start("ingest")
    eventually(lambda: "data folder was replaced" in stack.detector_status().problem)

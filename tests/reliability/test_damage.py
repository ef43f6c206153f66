"""Stored bytes that have gone bad."""

import sqlite3
import time
from contextlib import closing

import polars as pl
import pytest

from askew.cli.status import report
from askew.data.time import SECOND, WEEK
from askew.errors import Unavailable
from askew.runtime import salvage
from askew.runtime.damage import DAMAGE, DamageReports
from askew.runtime.database import Database
from askew.v1.ingest_pb2 import ReleaseLogRequest
from askew.v1.storage_pb2 import Checkpoint
from askew_detector.bookmark import Bookmark
from askew_detector.checkpoints import SqliteCheckpoints
from tests.cluster.workload import judged, stored
from tests.reliability.install import END, START
from tests.support.breakage import break_root, break_row
from tests.support.stack import eventually

CHECKPOINTS, HISTORY, SCORES = "detector/checkpoints.db", "ingest/history.db", "detector/scores.db"


@pytest.fixture(autouse=True)
def no_unasked_checkpoints(monkeypatch):
    monkeypatch.setattr("askew_detector.upkeep.CHECKPOINT_SECONDS", 3600)


def with_two_checkpoints(install):
    """The log is trimmed as far as the detector allows."""
    for _ in range(2):
        install.send(20)
        install.checkpoint()
    install.send(5)
    install.catch_up()
    needless = install.servicers["detector"].pipeline._checkpoints.needless_through
    install.call("ingest", "ReleaseLog", ReleaseLogRequest(through_offset=needless))
    install.compact()
    eventually(lambda: install.servicers["ingest"].upkeep._trimmed == needless > 0)
    install.stop("detector")
    install.restart("ingest")


def test_a_damaged_checkpoint_version_and_file_cost_nothing(install, undisturbed):
    with_two_checkpoints(install)
    install.spoil(CHECKPOINTS, "checkpoints", "ORDER BY id DESC LIMIT 1")
    install.spoil(CHECKPOINTS, "versions", "")
    break_root(install.folder / CHECKPOINTS, "activations")
    install.start("detector")
    eventually(lambda: install.client.versions("cpu")[1].state == "live")
    install.finish_as(undisturbed)
    install.restart("detector")
    (warning,) = install.detector_status().warnings
    assert "damage to the file checkpoints.db, a checkpoint, version" in warning
    assert "It has gone on from what was sound" in warning
    assert f"  {warning}" in report(install.link, ["detector"])[0]


@pytest.mark.parametrize("whole_file", [False, True])
def test_with_no_sound_checkpoint_it_ends_its_incidents_and_judges_on(install, undisturbed, whole_file):
    with_two_checkpoints(install)
    if whole_file:
        (install.folder / CHECKPOINTS).write_bytes(b"noise" * 10_000)
    else:
        install.spoil(CHECKPOINTS, "checkpoints", "")
    install.start("detector")
    eventually(lambda: len(install.detector_status().monitors) == 4)
    install.settle()
    assert "It has started afresh" in install.detector_status().warnings[0]
    assert any("lost its state" in finding.summary for finding in install.client.findings())
    eventually(lambda: not list(install.client.alerts()))
    resumed = install.story.time(install.window)
    install.send(END - install.window)

    def later(findings, name):
        """The numbers in a summary rest on what the model had learned of late."""
        return {one[:-1] for one in findings if one[0] == name and one[2] != "resolved" and resumed < one[3]}

    findings = install.outcome().findings
    assert later(findings, "cpu") == later(undisturbed.findings, "cpu") != set()
    # A rule warms from recent history only, and does not know which of those events an earlier match had used up.
    matches = later(undisturbed.findings, "takeover")
    assert len(later(findings, "takeover") & matches) > 0.8 * len(matches)


def test_a_detector_that_starts_afresh_takes_back_what_was_released(stack):
    upkeep = stack.start("ingest").servicers["ingest"].upkeep
    offset = eventually(lambda: stack.ingest_status().last_offset)
    stack.call("ingest", "ReleaseLog", ReleaseLogRequest(through_offset=offset))
    assert upkeep._released == offset
    stack.start("detector")
    eventually(lambda: not stack.detector_status().problem)
    assert upkeep._released == 0


@pytest.mark.parametrize(("step", "calls"), [("_remove", 1), ("_move", 0), ("_move", 1), ("copy", 0)])
def test_a_rebuilding_of_the_checkpoints_that_is_cut_short_is_finished_and_reported(tmp_path, monkeypatch, step, calls):
    path, checkpoint, allowed = tmp_path / "checkpoints.db", Checkpoint(offset=7), iter(range(calls))
    with closing(SqliteCheckpoints(path)) as checkpoints:
        checkpoints.save(checkpoint)
    break_root(path, "activations")

    def fail_in_time(*arguments):
        if next(allowed, None) is None:
            raise Unavailable("The disk is full.")
        real(*arguments)

    real = getattr(salvage, step, None)
    with monkeypatch.context() as patch:
        patch.setattr(f"askew.runtime.salvage.{step}" if real else "askew_detector.checkpoints._insert", fail_in_time)
        with pytest.raises(Unavailable):
            SqliteCheckpoints(path)
    with closing(SqliteCheckpoints(path)) as checkpoints:
        assert (checkpoints.load(), checkpoints.losses) == ((checkpoint, []), ["the file checkpoints.db"])
    assert path.with_suffix(".damaged").exists()


def test_a_bookmark_that_is_damaged_is_as_good_as_none(tmp_path):
    with closing(Bookmark(path := tmp_path / "judged")) as bookmark:
        assert bookmark.read() == 0
        bookmark.write(1 << 40)
        sound = path.read_bytes()
        for data, number in ((sound, 1 << 40), (sound[:-1], 0), (b"\1" + sound[1:], 0), (b"\xff" * 16, 0)):
            path.write_bytes(data)
            assert bookmark.read() == number


def test_rows_that_cannot_be_deleted_keep_no_others_from_expiring_and_the_log_is_released(install, monkeypatch):
    tables = [(HISTORY, "chunks"), (HISTORY, "event_chunks"), (SCORES, "chunks"), ("detector/findings.db", "findings")]

    def rows(file, table):
        with closing(sqlite3.connect(install.folder / file)) as database:
            return [row for (row,) in database.execute(f"SELECT rowid FROM {table} ORDER BY rowid")]

    install.send(10)
    install.client.write_events("visits", install.story.events(START))
    install.compact()
    install.checkpoint()
    install.stop("ingest", "detector")
    broken = [rows(*one)[1] for one in tables]
    # It says where the sequence stands.
    last_finding = rows(*tables[-1])[-1]
    for (file, table), row in zip(tables, broken, strict=True):
        break_row(install.folder / file, table, row)
    monkeypatch.setattr("askew_detector.upkeep.CHECKPOINT_SECONDS", 0.1)
    install.start("ingest", "detector", sample_retention=SECOND, score_retention=SECOND, finding_retention=SECOND)
    eventually(lambda: [rows(*one) for one in tables] == [*([row] for row in broken[:3]), [broken[3], last_finding]])
    offset = install.ingest_status().last_offset
    eventually(lambda: install.servicers["ingest"].upkeep._released > offset)
    assert install.samples("*").is_empty()
    status = "\n".join(report(install.link, ["ingest", "detector"])[0])
    assert all(f"{file} is damaged" in status for file, _ in tables)


def test_damage_that_is_met_again_stays_in_the_status(tmp_path, monkeypatch):
    reports, later = DamageReports(Database(tmp_path / "any.db", [DAMAGE.create])), time.time_ns() + 2 * WEEK
    reports.tell("Once.")
    reports.tell("Again.")
    monkeypatch.setattr(time, "time_ns", lambda: later)
    reports.tell("Again.")
    assert reports.warnings() == ["Again."]


def test_a_damaged_activation_is_asked_for_again(install):
    install.checkpoint()
    install.promote(1)
    install.stop("detector")
    install.spoil(CHECKPOINTS, "activations", "ORDER BY number DESC LIMIT 1")
    install.start("detector")
    assert "a change of versions" in install.detector_status().warnings[0]
    eventually(lambda: {one.name: one.version for one in install.detector_status().monitors}["cpu"] == 1)


def test_damaged_chunks_are_named_and_left_out_and_all_else_goes_on(install, undisturbed):
    client, story = install.client, install.story
    install.compact()
    install.send(10)
    install.compact()
    install.checkpoint()
    install.spoil(HISTORY, "chunks", "WHERE metric = 'cpu_usage' ORDER BY id DESC LIMIT 1")
    install.spoil(HISTORY, "event_chunks", "")
    install.spoil(SCORES, "chunks", "WHERE monitor = 'disk'", "labels")
    install.spoil(SCORES, "chunks", "WHERE monitor = 'fleet'")
    install.spoil("detector/findings.db", "findings", "WHERE sequence = 1")
    install.send(END - install.window)
    install.compact()
    install.checkpoint()

    def outside(rows):
        return [row for row in rows if not story.time(START) <= row[0] < story.time(START + 10)]

    cpu, *others, events = undisturbed.rows
    assert stored(client) == [outside(cpu), *others, outside(events)]
    for scores, whole, is_damaged in zip(judged(client), undisturbed.scores, (0, 1, 1, 0), strict=True):
        kept = whole.filter(pl.col("timestamp") >= story.time(START + 10 * is_damaged))
        assert scores.select("timestamp", "value").equals(kept.select("timestamp", "value"))
    assert len(list(client.findings())) == len(undisturbed.findings) - 1
    assert client.train("cpu").version == 3
    eventually(lambda: install.ingest_status().compacted_samples == sum(map(len, [outside(cpu), *others])))

    # Upkeep stores each report a moment after it is made.
    for file, kind in ((HISTORY, "events of"), (SCORES, "scores of disk"), (SCORES, "scores of fleet")):
        with closing(sqlite3.connect(install.folder / file, timeout=30)) as database:
            eventually(lambda kind=kind: kind in str(database.execute("SELECT report FROM damage").fetchall()))
    install.restart("ingest", "detector")
    status = "\n".join(report(install.link, ["ingest", "detector"])[0])
    since = f"{story.time(START):%Y-%m-%dT%H:%M:%SZ}"
    for what in ("20 samples of cpu_usage", "400 events of logins", "240 scores of disk", "10 scores of fleet"):
        assert f"{what} from {since}" in status
    assert client.write_samples(story.rows(START, START + 10), backfill=True).stored == 20
    assert stored(client)[0] == cpu


def test_a_damaged_chunk_keeps_no_others_from_being_merged(stack):
    history = stack.start("ingest").servicers["ingest"].history
    for second in range(10):
        stack.client.write_samples({"timestamp": f"2020-01-01T00:00:0{second}", "metric": "m", "value": second})
        history.compact(stack.clock())
    with closing(sqlite3.connect(stack.folder / HISTORY)) as database, database:
        database.execute("UPDATE chunks SET data = substr(data, 2) WHERE id = 3")
    history.merge(stack.clock(), 1 << 62)
    eventually(lambda: stack.ingest_status().compacted_samples == 9)
    history.merge(stack.clock(), 1 << 62)
    with closing(sqlite3.connect(stack.folder / HISTORY)) as database:
        assert database.execute("SELECT row_count FROM chunks").fetchall() == [(9,)]
    assert stack.samples("m")["value"].to_list() == [0, 1, 3, 4, 5, 6, 7, 8, 9]


def test_a_damaged_entry_of_the_log_costs_only_its_own_rows(install, undisturbed):
    install.stop("detector")
    install.send(3)
    install.stop("ingest")
    install.spoil("ingest/log.db", "log", "WHERE instr(entry, CAST('logins' AS BLOB)) ORDER BY offset LIMIT 1", "entry")
    install.start("ingest", "detector")
    install.send(END - install.window)
    *samples, events = install.outcome().rows
    assert [*samples, events] == [*undisturbed.rows[:-1], undisturbed.rows[-1][40:]]
    eventually(lambda: "of the log was damaged" in str(install.ingest_status().warnings))

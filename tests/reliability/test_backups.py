import json
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from askew.client import Client
from askew.data.time import MILLISECOND
from askew.errors import InvalidInput, TooNew
from askew.runtime.backups import back_up, restore
from askew.runtime.settings import SERVICES
from askew.runtime.snapshots import snapshots_of
from tests.cluster.workload import stored
from tests.reliability.install import END, START, Install
from tests.support.processes import askew
from tests.support.stack import eventually


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_backup_under_load_holds_what_was_acknowledged_and_repeats_no_message(
    install, tmp_path, undisturbed, monkeypatch
):
    monkeypatch.setattr("askew_detector.upkeep.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("askew_ingest.upkeep._COMPACT_EVERY", MILLISECOND)
    story, enough = install.story, threading.Event()

    def load():
        while not enough.wait(0.03) and install.window < END - 5:
            window = install.window
            until, name = story.time(window + 1), str(window)
            install.client.write_samples(story.samples(window), complete_until=until)
            install.client.write_events("logins", story.events(window), complete_until=until, request_id=name)
            install.window += 1

    with ThreadPoolExecutor(1) as threads:
        loading = threads.submit(load)
        eventually(lambda: install.window > START + 10 and len(install.hook.ids) > 5)
        # The last may not have been noted yet.
        acknowledged, heard = install.window, install.hook.ids[:-2]
        back_up([install.folder], tmp_path / "backup")
        enough.set()
        loading.result()
    install.stop(*SERVICES)
    askew("restore", tmp_path / "backup", "--data", tmp_path / "restored")
    for path in (*(tmp_path / "backup").rglob("*"), tmp_path / "backup", *(tmp_path / "restored").rglob("*")):
        assert path.stat().st_mode & 0o077 == 0, path

    with Install(tmp_path / "restored", story) as restored:
        restored.hook, before = install.hook, len(install.hook.ids)
        restored.start()
        for rows, whole in zip(stored(restored.client), undisturbed.rows, strict=True):
            assert {row for row in whole if row[0] < story.time(acknowledged)} <= set(rows)
        for window in range(acknowledged, install.window):
            until = story.time(window + 1)
            restored.client.write_samples(story.samples(window), complete_until=until)
            restored.client.write_events("logins", story.events(window), complete_until=until, request_id=str(window))
        restored.window = install.window
        restored.finish_as(undisturbed)
        assert not set(heard).intersection(install.hook.ids[before:])


def test_snapshots_show_one_instant_of_files_that_another_process_writes_in_turn(tmp_path):
    files = [tmp_path / f"{number}.db" for number in range(3)]
    writer = """
import itertools, sqlite3, sys, time
stores = [sqlite3.connect(file, isolation_level=None) for file in sys.argv[1:]]
for store in stores:
    store.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t AS SELECT 0 AS turn")
print(flush=True)
for turn in itertools.count(1):
    for store in stores:
        store.execute("UPDATE t SET turn = ?", [turn])
    time.sleep(0.0001)
"""
    with subprocess.Popen([sys.executable, "-c", writer, *files], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            for _ in range(200):
                with snapshots_of(files) as snapshots:
                    time.sleep(0.0005)
                    turns = [one.execute("SELECT turn FROM t").fetchone()[0] for one in snapshots]
                assert turns[0] >= turns[1] >= turns[2] >= turns[0] - 1
            assert turns[2] > 0
        finally:
            process.kill()


def test_a_writer_that_outlives_a_restore_does_not_fill_other_series(stack, tmp_path):
    def write(client, metric, second):
        client.write_samples({"timestamp": f"2020-01-01T00:00:0{second}", "metric": metric, "value": second})

    stack.start()
    back_up([tmp_path], tmp_path / "backup")
    write(stack.client, "first", 1)
    stack.stop("ingest")
    (tmp_path / "ingest").rename(tmp_path / "old")
    restore(tmp_path / "backup", tmp_path, ["ingest"])
    stack.start("ingest")
    with Client(stack.address) as newcomer:
        write(newcomer, "second", 2)
    write(stack.client, "first", 3)
    assert [stack.samples(metric)["value"].to_list() for metric in ("first", "second")] == [[3], [2]]


def test_nothing_is_overwritten_and_nothing_unsound_is_restored(trained, tmp_path):
    backup, data = tmp_path / "backup", tmp_path / "data"
    assert "Backed up" in askew("backup", backup, "--data", trained).stderr
    (data / "alerter").mkdir(parents=True)
    before = contents(tmp_path)
    with pytest.raises(InvalidInput, match="backup exists, and is left as it is"):
        back_up([trained], backup)
    with pytest.raises(InvalidInput, match="alerter exists, and is left as it is"):
        restore(backup, data, SERVICES)
    with pytest.raises(InvalidInput, match="no data of the ingest service"):
        back_up([data], tmp_path / "other")
    with pytest.raises(InvalidInput, match="is not a backup"):
        restore(trained, data, SERVICES)
    assert contents(tmp_path) == before

    (data / "alerter").rmdir()
    (backup / "alerter/alerts.db").write_bytes(before[backup / "alerter/alerts.db"][:-1] + b"\x55")
    with pytest.raises(InvalidInput, match=r"alerts\.db has changed"):
        restore(backup, data, SERVICES)
    manifest = json.loads((backup / "manifest.json").read_text())
    (backup / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(TooNew):
        restore(backup, data, SERVICES)
    manifest["files"][0]["name"] = "../alerter/alerts.db"
    (backup / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InvalidInput, match="is not a backup"):
        restore(backup, data, SERVICES)
    assert list(data.iterdir()) == []


def test_each_service_may_have_its_own_folder_and_damage_is_reported(trained, tmp_path):
    back_up([trained], tmp_path / "first")
    for name in SERVICES:
        restore(tmp_path / "first", tmp_path / name, [name])
    with closing(sqlite3.connect(tmp_path / "ingest/ingest/log.db")) as database, database:
        database.execute("UPDATE log SET entry = x'00' WHERE offset = 1")
    manifest, (warning,) = back_up([tmp_path / name for name in SERVICES], tmp_path / "second")
    assert "log.db has 1 damaged row in log" in warning
    assert {file.name for file in manifest.files} == {str(path.relative_to(trained)) for path in trained.glob("*/*.db")}

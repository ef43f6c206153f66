"""Each service has a small file system of its own, which is filled to the last byte."""

import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from askew.client import Client
from askew.errors import Unavailable
from askew.runtime.settings import SERVICES
from askew.v1.alerter_pb2 import GetAlerterStatusRequest
from tests.cluster.workload import stored
from tests.reliability.install import Install
from tests.support.stack import eventually

FULL = "database or disk is full"


class Disk:
    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self):
        with suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disks(tmp_path):
    with ExitStack() as mounts:
        for name in SERVICES:
            (folder := tmp_path / name).mkdir()
            done = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], capture_output=True)
            if done.returncode:
                pytest.skip(f"A small disk cannot be mounted: {done.stderr.decode()}")
            mounts.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        yield {name: Disk(tmp_path / name) for name in SERVICES}


def test_a_full_disk_is_named_loses_nothing_and_is_recovered_from(disks, tmp_path, story, trained, undisturbed):
    with Install(tmp_path, story) as install, Client(install.address, retry_seconds=0) as hasty:
        install.start_from(trained).send(5)
        assert "MiB left" in install.ingest_status().warnings[0]
        for scene, name in zip((in_ingest, in_modeler, in_detector, in_alerter), SERVICES, strict=True):
            scene(install, hasty, disks[name])
        install.restart(*SERVICES)
        install.finish_as(undisturbed)
        assert len(install.hook.ids) == len(set(install.hook.ids))


def test_the_detectors_retention_runs_while_it_can_store_no_checkpoint(install, monkeypatch):
    def full(*_):
        raise Unavailable(FULL)

    install.send(10)
    install.checkpoint()
    first = next(iter(install.client.findings()))
    install.stop("detector")
    monkeypatch.setattr("askew_detector.upkeep.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("askew_detector.checkpoints.SqliteCheckpoints.save", full)
    install.start("detector", score_retention=1, finding_retention=1)
    eventually(lambda: install.scores().is_empty() and first not in install.client.findings())


def in_ingest(install, hasty, disk):
    before, story, window = stored(hasty), install.story, install.window
    disk.fill()
    with pytest.raises(Unavailable, match=rf"log\.db: {FULL}"):
        hasty.write_samples(story.samples(window))
    with pytest.raises(Unavailable, match=rf"log\.db: {FULL}"):
        hasty.write_events("logins", story.events(window))
    with pytest.raises(Unavailable, match=rf"history\.db: {FULL}"):
        hasty.write_samples({"timestamp": story.time(window), "metric": "new", "value": 1})
    with pytest.raises(Unavailable, match=rf"history\.db: {FULL}"):
        install.servicers["ingest"].history.compact(time.time_ns())
    assert any(FULL in warning for warning in install.ingest_status().warnings)
    assert stored(hasty) == before
    disk.free()
    install.send(5)
    install.compact()


def in_modeler(install, hasty, disk):
    disk.fill()
    with pytest.raises(Unavailable, match=rf"registry\.db: {FULL}"):
        hasty.shadow("cpu", 1)
    assert hasty.rollout("cpu").role == "standby"
    install.send(5)
    install.catch_up()
    disk.free()
    assert hasty.shadow("cpu", 1).role == "shadow"


def in_detector(install, hasty, disk):
    install.checkpoint()
    install.send(2)
    install.catch_up()
    disk.fill()
    with pytest.raises(Unavailable, match=FULL):
        install.servicers["detector"].pipeline.checkpoint()
    install.send(10)
    eventually(lambda: f"findings.db: {FULL}" in install.detector_status().problem)
    for _ in range(20):
        time.sleep(0.02)
        assert FULL in install.detector_status().problem
    disk.free()
    install.checkpoint()
    assert not install.detector_status().problem


def in_alerter(install, hasty, disk):
    """The worst moment is between sending a message and noting that."""
    install.await_messages()
    eventually(lambda: is_noted(hasty))
    # A journal that has reached its full size is written over, and needs no room for a long time.
    install.restart("alerter")
    eventually(lambda: is_noted(hasty))
    install.hook.on_message = disk.fill
    install.send(10)
    eventually(lambda: FULL in str(install.call("alerter", "GetAlerterStatus", GetAlerterStatusRequest()).troubles))
    with pytest.raises(Unavailable, match=rf"alerts\.db: {FULL}"):
        hasty.silence(monitor="*", lasts="1h")
    time.sleep(0.6)
    install.hook.on_message = lambda: None
    disk.free()
    assert hasty.silences() == []
    install.catch_up()
    install.await_messages()
    eventually(lambda: is_noted(hasty))


def is_noted(client):
    return {one.state for alert in client.alerts("all") for one in alert.deliveries} == {"sent"}

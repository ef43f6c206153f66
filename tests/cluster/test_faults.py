"""The same input gives the same findings as the embedded form, whatever dies on the way."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product

import pytest

from askew.cluster.postgres import Postgres
from askew.runtime.settings import SERVICES
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from tests.cluster import workload
from tests.cluster.workload import Workload, assert_alike, judged, stored, told
from tests.reliability.install import Hook
from tests.support.replicas import Replicas
from tests.support.stack import Stack, eventually


class Trial:
    def __init__(self, replicas, story, cluster):
        self._cluster = cluster
        self.replicas, self.story, self.window = replicas, story, story.HISTORY
        self.client = replicas.client(0, retry_seconds=90)
        self.link, self.survivors = self.client.connection, {}

    def apply(self, text):
        (path := self.replicas.folder / "askew.yml").write_text(text)
        self.client.apply(path)

    def send(self, count):
        for _ in range(count):
            self.story.send(self.client, self.window)
            self.window += 1
            time.sleep(0.05)

    def through(self, fault):
        """Cause a fault while rows are being written, and go on until all of them have been judged."""
        with ThreadPoolExecutor() as threads:
            sending = threads.submit(self.send, 12)
            time.sleep(0.2)
            fault()
            sending.result()
        self.catch_up()

    def kill_leader(self, name):
        with closing(Postgres(self._cluster)) as postgres:
            leader = self.replicas.addresses(name).index(eventually(lambda: postgres.claimant(name)))
        self.replicas.kill(name, leader)
        self.survivors[name] = self.replicas.client(1 - leader, retry_seconds=90)

    def catch_up(self):
        offset = self.link.call("ingest", self.link.ingest.GetIngestStatus, GetIngestStatusRequest()).last_offset
        eventually(lambda: not (now := self.status()).problem and now.offset >= offset and not self.warming(now))

    def status(self):
        return self.link.call("detector", self.link.detector.GetDetectorStatus, GetDetectorStatusRequest())

    def shards(self):
        return [[(one.name, one.shards) for one in replica.shards] for replica in self.status().replicas]

    @staticmethod
    def warming(status):
        return any(rule.warming for rule in status.rules)


@pytest.mark.timeout(600)
def test_faults_change_no_finding_and_lose_no_row(backends, tmp_path):
    story, cluster = Workload(), backends.cluster(partitions=workload.PARTITIONS, shard_groups=workload.SHARD_GROUPS)
    with Stack(tmp_path) as embedded:
        story.prepare(embedded.start())
        for window in range(story.HISTORY, story.END):
            story.send(embedded.client, window)
        embedded.catch_up()
        expected = told(embedded.client), stored(embedded.client), judged(embedded.client)
    assert {name for name, *_ in expected[0]} == {
        "cpu",
        "disk",
        "fleet",
        "fullness",
        "takeover",
        "outlier",
        "full_again",
    }

    hook, variables = Hook(), backends.environment(cluster)
    with hook.running(), backends.dask() as dask, Replicas(tmp_path, ASKEW_DASK_ADDRESS=dask, **variables) as replicas:
        replicas.start(*product(SERVICES, range(2)))
        trial = Trial(replicas, story, cluster)
        story.prepare(trial, hook.routing)
        trial.send(16)
        eventually(lambda: all({("disk", 2), ("takeover", 2)} <= set(own) for own in trial.shards()))

        leader = backends.leader_of(f"{cluster.name}-log-0")
        trial.through(leader.stop)
        leader.start()
        trial.through(lambda: (trial.kill_leader("modeler"), replicas.kill("detector", 1)))
        trial.through(lambda: (trial.kill_leader("alerter"), replicas.start(("detector", 2))))
        eventually(lambda: all(trial.shards()))
        trial.through(lambda: replicas.pause("detector", 2))
        trial.through(lambda: replicas.resume("detector", 2))
        trial.through(lambda: (backends.stop_postgres(), backends.start_postgres()))
        trial.through(lambda: replicas.kill("ingest", 1))

        assert trial.window == story.END
        assert eventually(lambda: told(trial.client)) == expected[0]
        assert eventually(lambda: stored(trial.client)) == expected[1]
        assert_alike(eventually(lambda: judged(trial.client)), expected[2])
        assert any(("outlier", 1) in own for own in trial.shards())
        hook.await_all(trial.client)
        # Each change of leader may repeat what was on its way out.
        assert len(hook.ids) - len(set(hook.ids)) < 10
        assert trial.survivors["modeler"].train("cpu").version == 2
        assert "Traceback" not in replicas.logs()

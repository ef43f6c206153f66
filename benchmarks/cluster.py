"""What a cluster costs against the embedded form, how its work spreads, and how soon a replica is replaced."""

import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from askew.data.samples import Samples
from askew.data.time import SECOND
from askew.errors import Unavailable
from askew.v1.alerter_pb2 import GetAlerterStatusRequest
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest, WriteSamplesRequest
from benchmarks.fleet import cpu_seconds, wait_for
from tests.support.backends import Backends
from tests.support.replicas import Replicas

ROUNDS, SAMPLES_PER_ROUND = 3, 8_000_000
# Monitors, and the hosts of each.
MANY, LARGE = (40, 250), (1, 100_000)


class Site:
    """Every write has a sample of every series, so it touches every partition that is in use."""

    def __init__(self, replicas, shape):
        self.replicas, (monitors, hosts), self._monitors = replicas, shape, shape[0]
        self.link, self._random = replicas.client(retry_seconds=60).connection, np.random.default_rng(1)
        spec = "by: [host], window: 10s, model: online"
        lines = [f"  - {{name: m{one}, metric: metric_{one}, {spec}}}\n" for one in range(monitors)]
        (config := replicas.folder / "askew.yml").write_text("monitors:\n" + "".join(lines))
        replicas.client().apply(config)
        request = WriteSamplesRequest()
        for one in range(monitors * hosts):
            request.new_series.add(metric=f"metric_{one // hosts}", labels={"host": f"host-{one % hosts}"})
        reply = self.link.call("ingest", self.link.ingest.WriteSamples, request)
        self._handles, self._store_id = np.asarray(reply.handles), reply.store_id
        self._levels, self._second = self._random.uniform(10, 60, len(reply.handles)), int(time.time()) - 86_400

    def send(self, samples):
        for _ in range(max(samples // len(self._handles), 1)):
            request, self._second = WriteSamplesRequest(store_id=self._store_id), self._second + 1
            values = (self._levels + self._random.normal(0, 2, len(self._levels))).round(2)
            Samples(self._handles, np.full(len(values), self._second * SECOND), values).encode(request.samples)
            self.link.call("ingest", self.link.ingest.WriteSamples, request)
        offset = self.link.call("ingest", self.link.ingest.GetIngestStatus, GetIngestStatusRequest()).last_offset
        while (status := self.status()).problem or status.offset < offset:
            time.sleep(0.25)

    def status(self):
        return self.link.call("detector", self.link.detector.GetDetectorStatus, GetDetectorStatusRequest())

    def spread_over(self, count):
        def is_even():
            loads = [len(replica.shards) for replica in self.status().replicas]
            return len(loads) == count and 0 < max(loads) <= 1.4 * min(loads) and sum(loads) >= self._monitors

        self.send(0)
        wait_for(is_even)

    def nanoseconds_per_sample(self, others):
        """By process, as the median of some rounds."""
        processes = {key: one for key, one in (self.replicas.processes | others).items() if one.process.poll() is None}

        def used():
            own = {key: psutil.Process(one.process.pid) for key, one in processes.items()}
            return {key: sum(map(cpu_seconds, [one, *one.children()])) for key, one in own.items()}

        self.send(SAMPLES_PER_ROUND // 2)
        rounds = []
        for _ in range(ROUNDS):
            before = used()
            self.send(SAMPLES_PER_ROUND)
            rounds.append({key: (after - before[key]) / SAMPLES_PER_ROUND * 1e9 for key, after in used().items()})
        return {key: median(one[key] for one in rounds) for key in processes}


@contextmanager
def _site(shape, variables):
    with ExitStack() as stack:
        replicas = stack.enter_context(Replicas(Path(stack.enter_context(TemporaryDirectory())), **variables))
        replicas.start(*((name, 0) for name in ("ingest", "modeler", "detector", "alerter")))
        yield Site(replicas, shape)


def _of(costs, *services):
    return [cost for (name, _), cost in costs.items() if name in services]


def _compare(backends, title, shape):
    ours = ("ingest", "modeler", "detector", "alerter")
    servers = {("nats", name): one for name, one in backends.nats.items()} | {("postgres", 0): backends.postgres}
    with _site(shape, {}) as site:
        embedded = sum(site.nanoseconds_per_sample({}).values())
    print(f"  {title}: embedded, {embedded:.0f} ns a sample")
    with _site(shape, backends.environment(backends.cluster())) as site:
        one = site.nanoseconds_per_sample(servers)
        site.replicas.start(("ingest", 1), ("detector", 1), ("detector", 2), ("detector", 3))
        site.spread_over(4)
        four = site.nanoseconds_per_sample(servers)
    for label, costs in (("1 ingest, 1 detector", one), ("2 ingests, 4 detectors", four)):
        parts = ", ".join(f"{name} {sum(_of(costs, name)):.0f}" for name in (*ours, "nats", "postgres"))
        print(f"    {label}: {sum(_of(costs, *ours)):.0f} ns, {sum(_of(costs, *ours)) / embedded:.2f} times ({parts})")
    shares = ", ".join(f"{cost / sum(_of(one, 'detector')):.0%}" for cost in _of(four, "detector"))
    print(f"    each of four detectors, against the one: {shares}")


def _takeovers(backends):
    """The time from a fault until a write has been acknowledged and judged, and the alerter answers."""
    cluster = backends.cluster()
    with _site((8, 250), backends.environment(cluster)) as site:
        replicas = site.replicas
        replicas.start(("ingest", 1), ("detector", 1), ("alerter", 1))
        standby = replicas.client(1, retry_seconds=0).connection

        def alerter_answers():
            with suppress(Unavailable):
                return (
                    standby.call("alerter", standby.alerter.GetAlerterStatus, GetAlerterStatusRequest(), 1) is not None
                )

        def timed(name, fault, mend):
            site.spread_over(2)
            wait_for(lambda: all(one.partitions for one in _ingests(site)) and len(_ingests(site)) == 2)
            began = time.monotonic()
            fault()
            site.send(0)
            wait_for(alerter_answers)
            print(f"  {name}: {time.monotonic() - began:.1f} s")
            mend()

        for which in (("detector", 1), ("ingest", 1), ("alerter", 0)):
            timed(f"{which[0]} paused", partial(replicas.pause, *which), partial(replicas.resume, *which))
        for which in (("detector", 1), ("ingest", 1)):
            timed(f"{which[0]} killed", partial(replicas.kill, *which), partial(replicas.start, which))
        timed("PostgreSQL restarted", lambda: (backends.stop_postgres(), backends.start_postgres()), lambda: None)
        leader = backends.leader_of(f"{cluster.name}-log-0")
        timed("a stream's leader killed", leader.stop, leader.start)


def _ingests(site):
    return site.link.call("ingest", site.link.ingest.GetIngestStatus, GetIngestStatusRequest()).replicas


def run():
    with Backends(syncs=True) as backends:
        _compare(backends, "40 monitors of 250 series", MANY)
        _compare(backends, "one monitor of 100,000 series", LARGE)
        _takeovers(backends)

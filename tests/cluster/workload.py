"""A day in which every kind of monitor and rule has something to find, whatever the wall clock does."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from askew.cluster.partitions import partition_of
from askew.data.tables import time_column
from askew.data.time import SECOND
from tests.support.stack import Story

PARTITIONS, HOSTS, USERS = 3, 24, 60
# It lets a monitor of all hosts be split, and a rule of all users, and nothing smaller.
SHARD_GROUPS = 8
# No monitor trains by itself, as the moment of that would differ from run to run.
_CLOSED = "window: 10s, close: writer, idle: 1h, min_history: 28d"
CONFIG = f"""
monitors:
  - {{name: cpu, metric: cpu_usage, by: [host], drivers: [openCount], {_CLOSED}}}
  - {{name: disk, metric: disk_used, by: [host], above: 90, {_CLOSED}}}
  - {{name: fleet, metric: disk_used, across: sum, above: 1300, {_CLOSED}}}
  - name: fullness
    inputs: {{used: {{metric: disk_used}}, size: {{metric: disk_size}}}}
    value: used / size
    by: [host]
    above: 0.45
    {_CLOSED.replace(", ", chr(10) + "    ")}
rules:
  - name: takeover
    events: logins
    by: [user]
    sequence: [{{where: "action = 'fail'", times: 2}}, {{where: "action = 'ok'"}}, {{absent: "action = 'mfa'"}}]
    within: 60s
    close: writer
    idle: 1h
  - name: outlier
    events: logins
    by: [user]
    stat: {{of: seconds, over: 1h, scope: global, min_count: 50}}
    when: zscore > 3
    close: writer
    idle: 1h
  - {{name: full_again, findings: disk, by: [host], sequence: [{{where: "kind = 'opened'", times: 2}}], within: 5m}}
"""


class Workload(Story):
    def __init__(self):
        super().__init__()
        assert partition_of("cpu_usage", PARTITIONS) != partition_of("openCount", PARTITIONS)
        self.hosts = [f"db-{number}" for number in range(HOSTS)]

    def prepare(self, stack, routing=""):
        stack.apply(CONFIG + routing)
        stack.client.write_samples(self.rows(0, self.HISTORY), backfill=True)
        stack.client.train("cpu")

    def samples(self, window):
        random, when = np.random.default_rng(window), int(self.time(window).timestamp()) * SECOND
        used = np.where(random.random(HOSTS) < 0.03, 99, random.uniform(40, 60, HOSTS)).round(1)
        disks = {
            "timestamp": time_column(np.full(HOSTS, when)),
            "metric": "disk_used",
            "value": used,
            "host": self.hosts,
        }
        size = {"timestamp": time_column(np.array([when])), "metric": "disk_size", "value": 200.0}
        return pl.concat([self.rows(window, window + 1), pl.DataFrame(disks), pl.DataFrame(size)], how="diagonal")

    def events(self, window):
        random, when = np.random.default_rng(window), int(self.time(window).timestamp()) * SECOND
        return pl.DataFrame(
            {
                "timestamp": time_column(when + np.sort(random.integers(0, 10 * SECOND, 40))),
                "user": [f"u{number}" for number in random.integers(0, USERS, 40)],
                "action": random.choice(["fail", "ok", "mfa"], 40),
                "seconds": random.exponential(1, 40).round(3),
            }
        )

    def send(self, client, window):
        until = self.time(window + 1)
        client.write_samples(self.samples(window), complete_until=until)
        client.write_events("logins", self.events(window), complete_until=until)


def told(client):
    """All findings, but for the incidents that they name as perhaps related, which depend on which was stored first."""
    return sorted(
        (one.name, one.id, one.kind, one.time, one.severity, one.version, one.summary.partition(" Perhaps")[0])
        for one in client.findings()
    )


def stored(client):
    metrics = [pl.concat(client.read_samples(name)) for name in ("cpu_usage", "disk_used", "disk_size", "openCount")]
    return [frame.sort(pl.all()).rows() for frame in (*metrics, pl.concat(client.read_events("logins")))]


def judged(client):
    return [pl.concat(client.read_scores(name)).sort(pl.all()) for name in ("cpu", "disk", "fleet", "fullness")]


def assert_alike(scores, others):
    """Bands are stored to seven digits, and have more while they wait in memory."""
    for one, other in zip(scores, others, strict=True):
        assert_frame_equal(one, other, rel_tol=1e-6, abs_tol=1e-3)

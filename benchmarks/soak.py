"""Steady load with incidents, retraining and hosts that come and go. It fails unless memory and disk stay flat.

python -m benchmarks.soak [MINUTES]

The registry stops growing at about 15 versions, and checkpoints come every 30 s, so a run of a few minutes may fail.
"""

import os
import sqlite3
import sys
import time
from contextlib import closing

import numpy as np
import polars as pl

from askew.data.tables import time_column
from askew.data.time import SECOND
from askew.demo.receivers import SlackInbox
from askew.runtime.settings import SERVICES
from benchmarks.fleet import running_fleet

HOSTS, EVENTS_PER_SECOND, USERS = 1000, 500, 5000
# Then another takes its place, so ten series end every second.
HOST_SECONDS = 100
CONFIG = """
monitors:
  - {{name: cpu, metric: cpu_usage, by: [host], window: 1s, drivers: [openCount], lateness: 1s,
     forget_after: 20s, history: {retention}s, min_history: 20s, retrain: {retrain}s}}
  - {{name: hot, metric: cpu_usage, by: [host], window: 1s, lateness: 1s, forget_after: 20s, above: 100}}
rules:
  - {{name: takeover, events: logins, by: [user], within: 10s,
     sequence: [{{where: "action = 'fail'", times: 2}}, {{where: "action = 'ok'"}}]}}
receivers: [{{name: chat, slack: {{webhook_url: "{url}"}}}}]
routes: [{{to: chat, group_wait: 1s}}]
"""
# The peak of the last fifth may exceed that of the middle fifth by this share, and this many megabytes.
ALLOWED = {"memory": (0.03, 5), "stores": (0.1, 0.5)}
# A journal fills up to a set size, which takes a quiet store hours, and is then written over.
LARGEST_JOURNAL = 80


class Load:
    def __init__(self):
        self._random = np.random.default_rng(1)
        self._levels = self._random.uniform(10, 60, HOSTS)

    def send(self, client, second):
        random, orders = self._random, round(self._random.uniform(50, 150))
        cpu = self._levels + 0.1 * orders + random.normal(0, 2, HOSTS)
        # Every five seconds, another host burns.
        cpu[second // 5 % HOSTS] += 100
        samples = {
            "timestamp": time_column(np.full(HOSTS + 1, second * SECOND)),
            "metric": ["cpu_usage"] * HOSTS + ["openCount"],
            "value": np.append(cpu.round(2), orders),
            "host": [*(f"host-{slot}-{(second + slot) // HOST_SECONDS}" for slot in range(HOSTS)), None],
        }
        events = {
            "timestamp": time_column(second * SECOND + random.integers(-SECOND, 0, EVENTS_PER_SECOND)),
            "id": [f"{second}-{number}" for number in range(EVENTS_PER_SECOND)],
            # Users come and go.
            "user": [f"u{number}" for number in 20 * second + random.integers(0, USERS, EVENTS_PER_SECOND)],
            "action": random.choice(["fail", "ok"], EVENTS_PER_SECOND, p=[0.1, 0.9]),
        }
        client.write_samples(pl.DataFrame(samples))
        client.write_events("logins", pl.DataFrame(events), key="id")


def measure(fleet, name):
    stores = {}
    for path in (fleet.folder / name).glob("*.db"):
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            stores[path.name] = database.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]
    journals = [path.stat().st_size / 1e6 for path in (fleet.folder / name).glob("*.db-wal")]
    return {
        "memory": fleet.processes[name].memory_info().rss / 1e6,
        "stores": sum(stores.values()) / 1e6,
        "journals": journals,
        "files": stores,
    }


def faults_in(name, readings):
    fifth = len(readings) // 5
    for key, (share, slack) in ALLOWED.items():
        middle, last = (max(one[key] for one in part) for part in (readings[2 * fifth : 3 * fifth], readings[-fifth:]))
        if last > middle * (1 + share) + slack:
            yield f"The {name} service's {key} grew from {middle:.1f} to {last:.1f} MB."
            if key == "stores":
                before, after = readings[3 * fifth - 1]["files"], readings[-1]["files"]
                yield from (f"  {file}: {before[file] / 1e6:.1f} to {size / 1e6:.1f}" for file, size in after.items())
    if (largest := max(size for one in readings for size in one["journals"])) > LARGEST_JOURNAL:
        yield f"A journal of the {name} service reached {largest:.0f} MB."


def soak(minutes=20.0):
    seconds = round(60 * minutes)
    retention, inbox, load = max(seconds // 10, 30), SlackInbox(), Load()
    os.environ.update({f"ASKEW_{kind}_RETENTION": f"{retention}s" for kind in ("SAMPLE", "SCORE", "FINDING")})
    readings = {name: [] for name in SERVICES}
    with inbox.running(), running_fleet() as fleet:
        config = CONFIG.format(retention=retention, retrain=retention // 6, url=inbox.url)
        (path := fleet.folder / "soak.yml").write_text(config)
        fleet.client.apply(path)
        print(f"{HOSTS:,} samples and {EVENTS_PER_SECOND} events a second, kept for {retention} s.")
        print("MB of memory, stores and journals\nseconds" + "".join(f"{name:>22}" for name in SERVICES))
        began = int(time.time())
        for second in range(1, seconds + 1):
            time.sleep(max(began + second - time.time(), 0))
            load.send(fleet.client, began + second)
            for name in SERVICES:
                readings[name].append(measure(fleet, name))
            if second % max(seconds // 20, 1) == 0:
                latest = (own[-1] for own in readings.values())
                cells = (f"{one['memory']:9.0f}{one['stores']:7.1f}{sum(one['journals']):6.1f}" for one in latest)
                print(f"{second:7}{''.join(cells)}", flush=True)
        fleet.catch_up()
        status, versions = fleet.detector_status(), fleet.client.versions("cpu")
        series = fleet.ingest_status().series_count
    work = {
        "versions trained": max((one.version for one in versions), default=0),
        "windows scored": sum(one.windows["scored"] for one in status.monitors),
        "series": series,
        "matches": status.rules[0].counts["matches"],
        "messages": len(inbox.messages),
    }
    print(", ".join(f"{count:,} {what}" for what, count in work.items()))
    faults = [fault for name, own in readings.items() for fault in faults_in(name, own)]
    faults += [f"There were too few {what} to tell." for what, count in work.items() if count < 2]
    if faults:
        sys.exit("\n".join(faults))
    print("Memory and disk are flat.")


if __name__ == "__main__":
    soak(*map(float, sys.argv[1:2]))

"""The detector's peak memory with 100,000 series, above what it takes when idle."""

import re
import time
from pathlib import Path

from benchmarks.fleet import WINDOW_SECONDS, Load, running_fleet

HOSTS = 100_000
HISTORY_SECONDS, LIVE_SECONDS = 600, 400


def _megabytes(process, name):
    return int(re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def run():
    load = Load(HOSTS, HISTORY_SECONDS + LIVE_SECONDS)
    with running_fleet() as fleet:
        detector = fleet.processes["detector"]
        idle, began = _megabytes(detector, "VmRSS"), time.perf_counter()
        version = fleet.train(load, HISTORY_SECONDS, step=WINDOW_SECONDS)
        print(f"  loaded and trained in {time.perf_counter() - began:.0f} s: {version.summary}")
        for second in range(HISTORY_SECONDS, HISTORY_SECONDS + LIVE_SECONDS):
            fleet.send(fleet.request(load, second))
        fleet.catch_up()
        # Long enough for a checkpoint of all that state.
        time.sleep(32)
        scored = fleet.detector_status().monitors[0].windows["scored"]
        peak = _megabytes(detector, "VmHWM")
    print(f"  {peak - idle:.0f} MB above an idle {idle:.0f} MB, after scoring {scored:,} windows")

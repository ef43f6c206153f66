"""`askew import` with 10,000 series: rows per CPU-second of ingest and of the command, and the command's memory."""

import gzip
import os
import shutil
import subprocess
import sys
import time

import polars as pl

from askew.data.saving import write_table
from benchmarks.fleet import Load, cpu_seconds, running_fleet

SERIES = 10_000
# Seconds of one sample for each series. Both are enough for a compaction, which belongs to the cost.
SMALL, LARGE = 500, 2000
# A process starts with its parent's peak memory as its own, so a small one stands between this and the command.
_MEASURING = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


def _frames(seconds, metric, by_series):
    load = Load(SERIES, seconds)
    frames = (load.frame(second)[:SERIES].with_columns(metric=pl.lit(metric)) for second in range(seconds))
    return pl.concat(frames).sort("host", maintain_order=True).iter_slices(1 << 20) if by_series else frames


def _measure(fleet, title, seconds, *, by_series=False, piped=False, options=()):
    path, rows = fleet.folder / "rows.csv", SERIES * seconds
    write_table(_frames(seconds, f"imported_{time.monotonic_ns()}", by_series), path)
    if piped:
        with path.open("rb") as plain, gzip.open(path := path.with_suffix(".gz"), "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
    command = [sys.executable, "-c", _MEASURING, sys.executable, "-m", "askew", "import", "-" if piped else path]
    environment = os.environ | {"ASKEW_ADDRESS": fleet.client.connection.peers["ingest"].address}
    before, began = cpu_seconds(fleet.processes["ingest"]), time.perf_counter()
    with path.open("rb") as file:
        done = subprocess.run([*command, *options], stdin=file, env=environment, capture_output=True, text=True)
    wall = time.perf_counter() - began
    if f"Stored {rows:,} " not in done.stderr:
        raise AssertionError(done.stderr)
    # Lets a compaction that is under way finish.
    time.sleep(2)
    ingest, (own, peak) = cpu_seconds(fleet.processes["ingest"]) - before, map(float, done.stdout.split())
    print(
        f"  {title}, {rows / 1e6:g} million rows: {rows / ingest / 1e6:.2f} million per CPU-second of ingest, "
        f"{rows / own / 1e6:.2f} million of the command; {wall:.1f} s; peak {peak * 1024 / 1e6:.0f} MB",
        flush=True,
    )


def run(small=SMALL, large=LARGE):
    with running_fleet() as fleet:
        for seconds in (small, large):
            _measure(fleet, "CSV by time", seconds)
            _measure(fleet, "CSV by series", seconds, by_series=True)
            _measure(fleet, "gzip on standard input", seconds, piped=True)
        status = fleet.ingest_status()
        print(f"  {status.compacted_samples / status.rows['stored']:.0%} of these samples were compacted")
        _measure(fleet, "CSV by series, sorted for --live", small, by_series=True, options=["--live"])
        _measure(fleet, "CSV of events", small, options=["--events", "imported"])

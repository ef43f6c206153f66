"""Wall time of each thing that users call, on small and large inputs."""

import os
import subprocess
import sys
import time
from itertools import count
from statistics import median

import httpx
import polars as pl

from askew.data.samples import Samples
from askew.data.saving import write_table
from askew.runtime.settings import http_address
from benchmarks.fleet import Load, running_fleet

HOSTS, HISTORY_SECONDS = 1000, 3000


def _report(name, work, repeats=5):
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    print(f"  {name:<52}{1000 * median(times):10.2f} ms", flush=True)


def _report_bare_writes(fleet, load, seconds, rows, repeats):
    def frame():
        return pl.concat(load.frame(next(seconds)) for _ in range(-(-rows // HOSTS)))[:rows]

    def request():
        whole = fleet.request(load, next(seconds), slice(1, 2))
        parts = [Samples.decode(fleet.request(load, next(seconds)).samples) for _ in range(rows // HOSTS)]
        if parts:
            whole.ClearField("samples")
            Samples.join(parts)[:rows].encode(whole.samples)
        return whole

    requests = iter([request() for _ in range(repeats + 1)])
    _report(f"gRPC with handles, {rows:,} rows", lambda: fleet.send(next(requests)), repeats)
    bodies = iter([frame().write_ndjson() for _ in range(repeats + 1)])
    url = f"http://{http_address(fleet.client.connection.peers['ingest'].address)}/v1/samples"
    with httpx.Client(headers={"Content-Type": "application/json"}, trust_env=False) as web:
        _report(
            f"JSON over HTTP, {rows:,} rows", lambda: web.post(url, content=next(bodies)).raise_for_status(), repeats
        )


def run():
    load, seconds = Load(HOSTS, 2 * HISTORY_SECONDS), count(HISTORY_SECONDS)
    with running_fleet() as fleet:
        client, folder = fleet.client, fleet.folder
        fleet.train(load, HISTORY_SECONDS)

        def report_writes(name, make, repeats):
            frames = iter([make() for _ in range(repeats + 1)])
            _report(f"client.write_samples, {name}", lambda: client.write_samples(next(frames)), repeats)

        report_writes("1 row as a dict", lambda: load.frame(next(seconds)).row(0, named=True), 100)
        report_writes("1,000 rows", lambda: load.frame(next(seconds)), 100)
        report_writes("100,000 rows", lambda: pl.concat(load.frame(next(seconds)) for _ in range(100)), 5)
        for rows, repeats in ((1, 100), (100_000, 5)):
            _report_bare_writes(fleet, load, seconds, rows, repeats)
        _report("client.score", lambda: client.score("cpu", {"host": load.hosts[0]}, drivers={"openCount": 90}), 200)

        # As an installed package runs: with its bytecode compiled.
        environment = os.environ | {"ASKEW_ADDRESS": client.connection.peers["ingest"].address}
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

        def report_command(name, arguments, repeats=5):
            def command():
                words = [sys.executable, "-m", "askew", *arguments().split()]
                subprocess.run(words, env=environment, cwd=folder, check=True, capture_output=True)

            _report(f"askew {name}", command, repeats)

        rows = pl.concat(load.frame(second) for second in range(1000)).filter(metric="cpu_usage").drop("metric")
        write_table([rows], folder / "large.csv")
        write_table([rows.filter(host=load.hosts[0])], folder / "small.csv")
        names = count()
        report_command("--help", lambda: "--help")
        report_command("status", lambda: "status")
        report_command("detect, 1,000 rows", lambda: "detect small.csv")
        report_command("detect, 1 million rows of 1,000 series", lambda: "detect large.csv --out out.parquet", 3)
        report_command("import, 1 million rows", lambda: f"import large.csv --metric copy{next(names)}", 3)
        report_command("export, 1 million rows", lambda: "export copy0 --out out.csv", 3)
        report_command("train, 1,000 series of 370 windows", lambda: "train cpu", 3)

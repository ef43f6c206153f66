"""How long `askew describe` and `askew init` take among thousands of metrics, and whether init finds the driver."""

import time

import numpy as np
import polars as pl

from askew.data.tables import time_column
from askew.data.time import DAY, MINUTE
from askew.specs.load import load_config
from benchmarks.fleet import running_fleet
from tests.support.processes import askew, environment

METRICS, HOSTS, MINUTES = 5000, 2, 1000


def _write(client, names, values):
    """`values` is by metric, host and minute."""
    metric, host, minute = (places.ravel() for places in np.indices(values.shape))
    times = (time.time_ns() // DAY - 1) * DAY + minute * MINUTE
    columns = {"metric": pl.Series(names).gather(metric), "host": host, "value": values.ravel().round(2)}
    client.write_samples(pl.DataFrame({"timestamp": time_column(times), **columns}), backfill=True)


def run(metrics=METRICS):
    random, day = np.random.default_rng(1), 1.5 + np.sin(np.arange(MINUTES) * MINUTE * 2 * np.pi / DAY)
    with running_fleet() as fleet:
        # All share the day, and none but `orders` has to do with the CPU.
        for first in range(0, metrics, 100):
            names = [f"part{number}_level" for number in range(first, first + 100)]
            _write(fleet.client, names, day * random.normal(100, 10, (100, HOSTS, MINUTES)))
        orders = day * random.normal(100, 10, (HOSTS, MINUTES))
        _write(fleet.client, ["orders", "cpu"], np.array([orders, 0.2 * orders + random.normal(size=orders.shape)]))
        options = {
            "cwd": fleet.folder,
            "env": environment(ASKEW_ADDRESS=fleet.client.connection.peers["ingest"].address),
        }
        # The first run may have to compile kernels.
        for words in (["init", "first.yml"], ["describe"], ["init", "proposed.yml"]):
            began = time.monotonic()
            askew(*words, **options)
            print(f"  askew {' '.join(words)}, {metrics:,} metrics: {time.monotonic() - began:.1f} s")
        monitors = load_config(fleet.folder / "proposed.yml").monitors
        links = (fleet.folder / "proposed.yml").read_text().count("correlation")
    drivers = {one.name: [driver.metric for driver in one.drivers] for one in monitors if one.drivers}
    print(f"  {len(monitors)} monitors; drivers: {drivers}; links named, of which one is real: {links}")

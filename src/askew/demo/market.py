"""A trading morning in which orders drive each host's CPU, 5 to 10 seconds later."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.tables import time_column
from askew.data.time import SECOND

HOST_DELAYS = {"web-a": 5, "web-b": 7, "web-c": 10}
FAULTY_HOST = "web-b"
# In seconds from the start.
HISTORY = range(2 * 3600)
CALM = range(HISTORY.stop, HISTORY.stop + 120)
SURGE = range(CALM.stop, CALM.stop + 300)
LULL = range(SURGE.stop, SURGE.stop + 120)
FAULT = range(LULL.stop, LULL.stop + 180)
RECOVERY = range(FAULT.stop, FAULT.stop + 240)
# If the demo stays up, this host has a fault in the first quarter of each hour after that.
RESTLESS_HOST = "web-c"


@dataclass(frozen=True)
class Market:
    start: int
    rows: pl.DataFrame
    seconds: Ints

    def during(self, span: range) -> pl.DataFrame:
        return self.rows.filter((self.seconds >= span.start) & (self.seconds < span.stop))

    def mean(self, span: range, metric: str, host: str | None = None) -> float:
        rows = self.during(span).filter(metric=metric)
        return float((rows.filter(host=host) if host else rows)["value"].to_numpy().mean())


def make_market(now: int, seconds_after: int = 0) -> Market:
    """Make a sample a second for each series. The story ends just before `now`, and trading may go on."""
    random, seconds = np.random.default_rng(7), np.arange(RECOVERY.stop + seconds_after)
    start = (now // (10 * SECOND) * 10 - RECOVERY.stop) * SECOND
    mood = np.interp(seconds, seconds[::40], random.uniform(40, 200, len(seconds[::40])))
    mood[SURGE] = 450
    orders = random.poisson(mood).astype(np.float64)
    times = time_column(start + seconds * SECOND)
    parts = [pl.DataFrame({"timestamp": times, "metric": "openCount", "value": orders})]
    for host, delay in HOST_DELAYS.items():
        cpu = (
            random.uniform(6, 10)
            + random.uniform(0.12, 0.16) * np.roll(orders, delay)
            + random.normal(0, 3, len(seconds))
        )
        cpu[FAULT] += 30 * (host == FAULTY_HOST)
        cpu[RECOVERY.stop :] += 30 * (host == RESTLESS_HOST) * (np.arange(seconds_after) % 3600 < 900)
        parts.append(pl.DataFrame({"timestamp": times, "metric": "cpu_usage", "value": cpu.round(2), "host": host}))
    return Market(start, pl.concat(parts, how="diagonal"), np.tile(seconds, len(parts)))

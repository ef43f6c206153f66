"""Write the files that the README uses. Orders drive the CPU of three hosts, until one host has a fault."""

import time
from pathlib import Path

import polars as pl

from askew.data.saving import write_table
from askew.demo.market import CALM, FAULT, HISTORY, RECOVERY, make_market

market = make_market(time.time_ns())
whole = market.during(range(RECOVERY.stop))
orders = whole.filter(metric="openCount").select("timestamp", orders="value")
cpu = whole.filter(metric="cpu_usage").select("timestamp", "host", cpu=pl.col("value"))
for name, rows, about in (
    ("hosts.csv", cpu.join(orders, on="timestamp"), "the whole story, with a column each for cpu and orders"),
    ("history.csv", market.during(HISTORY), "the first two hours, as samples to train on"),
    ("live.csv", market.during(range(CALM.start, FAULT.stop)), "the samples that follow: a surge, then the fault"),
):
    write_table([rows], Path(name))
    print(f"Wrote {name}: {about}.")

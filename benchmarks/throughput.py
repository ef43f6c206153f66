"""Samples per CPU-second over all the services, and bytes per compacted sample."""

import sqlite3
from contextlib import closing
from itertools import count
from statistics import median

from benchmarks.fleet import WINDOW_SECONDS, Load, running_fleet, wait_until_idle
from benchmarks.stores import INSTALLED, VICTORIA, RemoteWrites, running_store

HOSTS = 10_000
# Longer than all the rounds together, so that no retraining falls due.
HISTORY_SECONDS = 9000
ROUNDS, ROUND_SECONDS = 5, 1200


def _history_bytes(fleet):
    with closing(sqlite3.connect(fleet.folder / "ingest/history.db")) as database:
        pages, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
    return pages * size


def _write_until_compacted(fleet, load, seconds, at_least):
    """End just after a compaction, so that each round pays for compacting its samples and sorting their scores."""
    written = 0
    while written < at_least or written % 10 or fleet.ingest_status().recent_samples > 150 * HOSTS:
        fleet.send(fleet.request(load, next(seconds)))
        written += 1
    fleet.catch_up()
    wait_until_idle(lambda: fleet.cpu_seconds()["detector"], 1)
    return written * (HOSTS + 1)


def _victoria_rate(load, warm_up=100, seconds=1900):
    writes = RemoteWrites(["cpu_usage"] * HOSTS, load.hosts, load.start)
    with running_store(VICTORIA) as store:
        for part in (range(warm_up), range(warm_up, warm_up + seconds)):
            before = store.cpu_seconds()
            for second in part:
                store.write(writes.body({load.start + second: load.cpu(second)}))
            store.settle()
        spent = store.cpu_seconds() - before
        store.require_stored((warm_up + seconds) * HOSTS)
    return seconds * HOSTS / spent


def run():
    load, seconds = Load(HOSTS, 2 * HISTORY_SECONDS), count(HISTORY_SECONDS)
    rates, spent = [], {}
    with running_fleet() as fleet:
        fleet.train(load, HISTORY_SECONDS, step=WINDOW_SECONDS)
        _write_until_compacted(fleet, load, seconds, 400)
        size, compacted = _history_bytes(fleet), fleet.ingest_status().compacted_samples
        scored, written = fleet.detector_status().monitors[0].windows["scored"], 0
        for _ in range(ROUNDS):
            before = fleet.cpu_seconds()
            samples = _write_until_compacted(fleet, load, seconds, ROUND_SECONDS)
            used = {name: after - before[name] for name, after in fleet.cpu_seconds().items()}
            rates.append(samples / sum(used.values()))
            spent = {name: spent.get(name, 0) + used[name] for name in used}
            written += samples
        scored = fleet.detector_status().monitors[0].windows["scored"] - scored
        compacted, size = fleet.ingest_status().compacted_samples - compacted, _history_bytes(fleet) - size
    if scored != written // (HOSTS + 1) // WINDOW_SECONDS * HOSTS:
        raise AssertionError(f"{scored:,} windows were scored for {written:,} samples.")
    print(
        f"  {median(rates) / 1e6:.2f} million samples per CPU-second ({min(rates) / 1e6:.2f} to {max(rates) / 1e6:.2f})"
    )
    print("  ns per sample:", ", ".join(f"{name} {used / written * 1e9:.0f}" for name, used in spent.items()))
    print(f"  {written:,} written, {compacted:,} compacted, {scored:,} windows scored")
    print(f"  {size / compacted:.2f} bytes per sample in history.db")
    if VICTORIA in INSTALLED:
        peer = median(_victoria_rate(load) for _ in range(3))
        print(f"  VictoriaMetrics: {peer / 1e6:.2f} million samples per CPU-second; ratio {median(rates) / peer:.1f}")
    else:
        print("  victoria-metrics is not on PATH, so there is no peer to compare with")

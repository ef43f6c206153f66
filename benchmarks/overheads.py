"""What a buffer costs for each row, and tracing for each write."""

import os
import time
from unittest.mock import patch

from askew.demo.receivers import WebInbox
from benchmarks.fleet import running_fleet

ROWS, WRITES = 500_000, 3000


class _Collector(WebInbox):
    exports = 0

    def answer(self, request):
        self.exports += 1
        return 200, {}, b""


def _buffer(client, rows):
    labels = [{"host": f"host-{number}"} for number in range(1000)]
    with client.buffer() as buffer:
        adders = {
            "sample": lambda number: buffer.sample("cpu", 0.5, labels[number % 1000]),
            "event": lambda number: buffer.event("logins", {"user": "u7", "action": "ok", "bytes": number}),
        }
        for name, add in adders.items():
            add(0)
            buffer.flush()
            own, all_threads = time.thread_time(), time.process_time()
            for number in range(rows):
                add(number)
            buffer.flush()
            own, all_threads = time.thread_time() - own, time.process_time() - all_threads
            print(f"  a buffered {name}: {own / rows * 1e6:.1f} µs, or {all_threads / rows * 1e6:.1f} with sending it")
    if buffer.counts.stored != 2 * (rows + 1):
        raise AssertionError(f"Not every row was stored: {buffer.counts}")


def _write_cost(fleet, writes):
    def spend(count):
        for _ in range(count):
            fleet.client.write_samples({"timestamp": time.time_ns(), "metric": "beat", "value": 1})
        fleet.catch_up()
        return sum(fleet.cpu_seconds()[name] for name in ("ingest", "detector"))

    warm = spend(100)
    return f"{(spend(writes) - warm) / writes * 1e6:,.0f} µs of ingest and the detector"


def run(rows=ROWS, writes=WRITES):
    with running_fleet() as fleet:
        print(f"  a write of one row with no exporter: {_write_cost(fleet, writes)}")
        _buffer(fleet.client, rows)
    with (collector := _Collector()).running():
        tracing = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "500"}
        with patch.dict(os.environ, tracing), running_fleet() as fleet:
            print(f"  with every write traced: {_write_cost(fleet, writes)}")
    if not collector.exports:
        raise AssertionError("Nothing was exported.")

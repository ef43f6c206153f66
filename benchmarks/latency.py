"""From sending the write that closes a window until its finding reaches a subscriber."""

import threading
import time
from contextlib import suppress

import grpc
import numpy as np

from askew.v1.detector_pb2 import WatchFindingsRequest
from askew.v1.finding_pb2 import FINDING_KIND_OPENED
from benchmarks.fleet import WINDOW_SECONDS, Load, running_fleet

HOSTS, ROWS_PER_WRITE, WRITES_PER_SECOND = 10_000, 1000, 100
HISTORY_SECONDS, LATENESS_SECONDS = 1500, 5
# Long enough to hold checkpoints and compactions.
WRITES = 120 * WRITES_PER_SECOND


def run():
    shards = HOSTS // ROWS_PER_WRITE
    load = Load(HOSTS, HISTORY_SECONDS + WRITES // shards + 60)
    sent, received = {}, {}
    with running_fleet() as fleet:
        fleet.train(load, HISTORY_SECONDS)
        replies = fleet.client.connection.detector.WatchFindings(WatchFindingsRequest())
        next(replies)

        def listen():
            with suppress(grpc.RpcError):
                for reply in replies:
                    now = time.perf_counter()
                    opened = (finding for finding in reply.findings if finding.kind == FINDING_KIND_OPENED)
                    received.update({(finding.labels["host"], finding.start.seconds): now for finding in opened})

        listener = threading.Thread(target=listen)
        listener.start()
        began = time.perf_counter()
        for write in range(WRITES):
            second, first = HISTORY_SECONDS + write // shards, write % shards * ROWS_PER_WRITE
            window, elapsed = divmod(second, WINDOW_SECONDS)
            # In each window another host of each write misbehaves.
            request = fleet.request(load, second, slice(first, first + ROWS_PER_WRITE), spike=window % ROWS_PER_WRITE)
            time.sleep(max(began + write / WRITES_PER_SECOND - time.perf_counter(), 0))
            if elapsed == LATENESS_SECONDS and second >= HISTORY_SECONDS + WINDOW_SECONDS:
                host = load.hosts[first + (window - 1) % ROWS_PER_WRITE]
                sent[host, load.start + (window - 1) * WINDOW_SECONDS] = time.perf_counter()
            fleet.send(request)
        rate = WRITES * ROWS_PER_WRITE / (time.perf_counter() - began)
        fleet.catch_up()
        replies.cancel()
        listener.join()
    delays = 1000 * np.array([received[key] - sent[key] for key in sent if key in received])
    middle, high = np.quantile(delays, [0.5, 0.99])
    print(f"  median {middle:.2f} ms, p99 {high:.1f} ms, worst {delays.max():.1f} ms")
    # A spike opens no incident if its host has one open already.
    print(f"  {len(delays):,} findings for {len(sent):,} spikes, at {rate:,.0f} samples a second")

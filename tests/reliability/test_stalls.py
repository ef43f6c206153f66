"""Readers that stop reading."""

import sqlite3
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from askew.data.tables import time_column
from askew.data.time import SECOND
from askew.runtime.rpc import Peer
from askew.v1.detector_pb2 import WatchFindingsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import Finding
from askew.v1.ingest_pb2 import ReadSamplesRequest
from askew_detector import finding_calls
from tests.support.stack import eventually


def test_a_stalled_subscriber_is_handed_no_more_slows_nobody_and_misses_nothing(stack, monkeypatch):
    store, handed = stack.start("detector").servicers["detector"]._findings, {}
    fitting, count = finding_calls._fitting, 4000

    def noting(found):
        if page := fitting(found):
            handed[threading.get_ident()] = max(page)
        return page

    monkeypatch.setattr(finding_calls, "_fitting", noting)
    with closing(Peer("detector", stack.address)) as one, closing(Peer("detector", stack.address)) as other:
        stalled, lively = (
            DetectorServiceStub(peer.channel).WatchFindings(WatchFindingsRequest()) for peer in (one, other)
        )
        next(stalled), next(lively)
        for first in range(0, count, 100):
            store.add([Finding(id=str(first + number), summary="x" * 20_000) for number in range(100)], 1, 1)
            while next(lively).sequences[-1] < first + 100:
                pass
        # Of 80 MB, it has been handed only what fits in the connection's window.
        assert sorted(handed.values())[1] == count
        assert min(handed.values()) < count / 4
        sequences = []
        while len(sequences) < count:
            sequences += next(stalled).sequences
        assert sequences == list(range(1, count + 1))


def test_a_stalled_read_does_not_keep_the_journal_growing(stack, monkeypatch):
    stalled = threading.Event()

    def timer(seconds, hang_up):
        """A busy machine must not pass for the stall."""
        return threading.Timer(seconds, lambda: stalled.wait(60) and hang_up())

    monkeypatch.setattr("askew.runtime.streams.STALL_SECONDS", 0.3)
    monkeypatch.setattr("askew.runtime.streams.threading", SimpleNamespace(Timer=timer))
    history, times = stack.start("ingest").servicers["ingest"].history, 10**18 + np.arange(1_500_000) * SECOND // 10
    stack.client.write_samples({"timestamp": time_column(times), "metric": "m", "value": 1.0}, backfill=True)
    history.compact(time.time_ns())
    replies = stack.link.ingest.ReadSamples(ReadSamplesRequest(metric="m"))
    next(replies)
    stack.client.write_samples({"timestamp": "2020-01-01", "metric": "other", "value": 1})
    stalled.set()
    with closing(sqlite3.connect(stack.folder / "ingest/history.db", timeout=0)) as database:
        eventually(lambda: database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        list(replies)

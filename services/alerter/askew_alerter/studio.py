"""The process that reads scores and draws them, so that matplotlib never holds up a message."""

import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from askew.errors import AskewError
from askew.runtime.rpc import Peer
from askew.v1.detector_pb2 import ReadScoresRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub

# No message waits for this, and a chart that fails is not tried again.
_READ_SECONDS = 20
# The first chart waits for the libraries to load, and perhaps for matplotlib to list the fonts.
_PATIENCE_SECONDS = 90


class Order(NamedTuple):
    # A ReadScoresRequest.
    scores: bytes
    start: int
    timezone: str


class Studio:
    def __init__(self, peers: str | None) -> None:
        # Forking is unsafe beside gRPC's threads.
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, peers), daemon=True)
        self._process.start()
        far_end.close()

    def draw(self, order: Order) -> bytes | str:
        """Return a PNG, or why there is none. OSError and EOFError mean that the process is of no more use."""
        self._pipe.send(order)
        if not self._pipe.poll(_PATIENCE_SECONDS):
            raise TimeoutError
        outcome: bytes | str = self._pipe.recv()
        return outcome

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, peers: str | None) -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Loaded before the first order, since this takes longer than a group wait may.
    import matplotlib.backends.backend_agg
    import matplotlib.figure  # noqa: F401

    import askew.charts.card  # noqa: F401

    detector = Peer("detector", peers)
    # The pipe closes when the alerter ends, however it does.
    with suppress(EOFError, OSError):
        while True:
            order = pipe.recv()
            try:
                pipe.send(_draw(detector, order))
            except Exception as error:
                pipe.send(str(error) if isinstance(error, AskewError) else f"Drawing failed: {error!r}")


def _draw(detector: Peer, order: Order) -> bytes | str:
    import numpy as np
    import polars as pl

    from askew.charts.card import render_card
    from askew.data.tables import score_table

    with detector.errors():
        read = DetectorServiceStub(detector.channel).ReadScores
        replies = list(read(ReadScoresRequest.FromString(order.scores), timeout=_READ_SECONDS))
    tables = [
        score_table({name: np.asarray(getattr(reply, name)) for name in reply.DESCRIPTOR.fields_by_name})
        for reply in replies
        if reply.start_unix_nano
    ]
    return render_card(pl.concat(tables), order.start, order.timezone) if tables else "Its scores are not kept."

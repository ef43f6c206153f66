"""Charts, drawn in a process of their own so that matplotlib never holds up a message."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from typing import Any, NamedTuple

from askew.data.time import MINUTE, stamp
from askew.errors import AskewError
from askew.runtime.rpc import Peer
from askew.runtime.workers import worker_pool
from askew.v1.detector_pb2 import ReadScoresRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew_alerter.incidents import Incident
from askew_alerter.message import one_line, shorten, subject_of
from askew_alerter.parcels import Owed

log = logging.getLogger(__name__)

_READ_SECONDS = 2
_MOST_PENDING, _MOST_KEPT = 20, 200
# In multiples of the time that the incident took to open, which is a window or a few.
_BEFORE, _AFTER = 60, 10


class Picture(NamedTuple):
    png: bytes
    caption: str


class Painter:
    def __init__(self, peers: str | None) -> None:
        self._peers = peers
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._closed = False
        self._charts: dict[tuple[str, str], Future[bytes | None]] = {}

    def warm_up(self) -> None:
        """Load the libraries now, which takes longer than a group wait may."""
        with self._lock:
            self._submit(_load)

    def begin(self, worst: Sequence[Owed], timezone: str) -> None:
        """Start on a chart of the first of these that can have one."""
        for incident in _drawable(worst)[:1]:
            with self._lock:
                pending = sum(not chart.done() for chart in self._charts.values())
                if (key := (incident.latest.id, timezone)) not in self._charts and pending < _MOST_PENDING:
                    start = incident.latest.start.ToNanoseconds()
                    self._charts[key] = self._submit(_draw, self._peers, _request(incident), start, timezone)
                    if len(self._charts) > _MOST_KEPT:
                        del self._charts[next(iter(self._charts))]

    def collect(self, worst: Sequence[Owed], timezone: str, seconds: float) -> Picture | None:
        """Give the first chart of these that is ready, after waiting at most this long for one."""
        begun = [(one, chart) for one in _drawable(worst) if (chart := self._charts.get((one.latest.id, timezone)))]
        wait([chart for _, chart in begun], seconds, "FIRST_COMPLETED")
        for incident, chart in begun:
            if not chart.done() or chart.cancelled():
                continue
            if error := chart.exception():
                log.warning("No chart of %s: drawing it failed with %s.", incident.latest.name, type(error).__name__)
            elif png := chart.result():
                return Picture(png, shorten(one_line(subject_of(incident.latest)), 150))
        return None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._pool:
                self._pool.shutdown(wait=False, cancel_futures=True)

    def _submit(self, work: Callable[..., bytes | None], *arguments: Any) -> Future[bytes | None]:
        try:
            if not self._closed:
                self._pool = self._pool or worker_pool(1)
                return self._pool.submit(work, *arguments)
        except (BrokenProcessPool, OSError):
            self._pool = None
        nothing: Future[bytes | None] = Future()
        nothing.set_result(None)
        return nothing


def _drawable(worst: Sequence[Owed]) -> list[Incident]:
    return [one.incident for one in worst if one.incident.latest.HasField("judgement")]


def _request(incident: Incident) -> bytes:
    first, latest = incident.record.findings[0], incident.latest
    start, end = first.start.ToNanoseconds(), latest.time.ToNanoseconds()
    step = max(first.time.ToNanoseconds() - start, 0) or MINUTE
    span = {"start": stamp(start - max(_BEFORE * step, end - start)), "end": stamp(end + _AFTER * step)}
    return ReadScoresRequest(monitor=latest.name, labels=latest.labels, **span).SerializeToString()


# The rest runs in the worker.


def _load() -> None:
    import matplotlib.backends.backend_agg
    import matplotlib.figure  # noqa: F401

    import askew.charts.card  # noqa: F401


@cache
def _detector(peers: str | None) -> Peer:
    return Peer("detector", peers)


def _draw(peers: str | None, request: bytes, start: int, timezone: str) -> bytes | None:
    import numpy as np
    import polars as pl

    from askew.charts.card import render_card
    from askew.data.tables import score_table

    detector = _detector(peers)
    try:
        with detector.errors():
            read = DetectorServiceStub(detector.channel).ReadScores
            replies = list(read(ReadScoresRequest.FromString(request), timeout=_READ_SECONDS))
    except AskewError:
        return None
    tables = [
        score_table({name: np.asarray(getattr(reply, name)) for name in reply.DESCRIPTOR.fields_by_name})
        for reply in replies
        if reply.start_unix_nano
    ]
    return render_card(pl.concat(tables), start, timezone) if tables else None

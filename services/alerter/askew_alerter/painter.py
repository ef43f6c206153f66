"""Charts that are begun during the group wait, and collected if they are ready."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from askew.data.time import MINUTE, stamp
from askew.v1.detector_pb2 import ReadScoresRequest
from askew_alerter.incidents import Incident
from askew_alerter.message import LONGEST_TITLE, one_line, shorten, subject_of
from askew_alerter.parcels import Owed
from askew_alerter.studio import Order, Studio

log = logging.getLogger(__name__)

_MOST_PENDING, _MOST_KEPT = 20, 200
# In multiples of the time that the incident took to open, which is a window or a few.
_BEFORE, _AFTER = 60, 10


class Picture(NamedTuple):
    png: bytes
    caption: str


class Painter:
    def __init__(self, peers: str | None) -> None:
        self._peers = peers
        self._lock, self._queue = threading.Lock(), ThreadPoolExecutor(1)
        self._studio: Studio | None = None
        self._closed = False
        # By the id of the latest finding, and time zone.
        self._charts: dict[tuple[str, str], Future[Picture | None]] = {}

    def warm_up(self) -> None:
        self._queue.submit(self._open_studio)

    def begin(self, worst: Sequence[Owed], timezone: str) -> None:
        """Start on a chart of the first of these that can have one."""
        for incident in _drawable(worst)[:1]:
            with self._lock:
                pending = sum(not chart.done() for chart in self._charts.values())
                if (key := (incident.latest.id, timezone)) not in self._charts and pending < _MOST_PENDING:
                    self._charts[key] = self._queue.submit(self._paint, incident, timezone)
                    if len(self._charts) > _MOST_KEPT:
                        del self._charts[next(iter(self._charts))]

    def collect(self, worst: Sequence[Owed], timezone: str, seconds: float) -> Picture | None:
        """Give the first chart of these that is ready, after waiting at most this long for one."""
        begun = [chart for one in _drawable(worst) if (chart := self._charts.get((one.latest.id, timezone)))]
        wait(begun, seconds, FIRST_COMPLETED)
        return next(filter(None, (chart.result() for chart in begun if chart.done())), None)

    def close(self) -> None:
        self._closed = True
        if studio := self._studio:
            studio.close()
        self._queue.submit(self._close_studio)
        self._queue.shutdown()

    def _paint(self, incident: Incident, timezone: str) -> Picture | None:
        if self._closed:
            return None
        try:
            outcome = self._open_studio().draw(_order(incident, timezone))
        except (OSError, EOFError) as error:
            self._close_studio()
            outcome = f"The process that draws charts was lost ({type(error).__name__})."
        if isinstance(outcome, bytes):
            return Picture(outcome, shorten(one_line(subject_of(incident.latest)), LONGEST_TITLE))
        if not self._closed:
            log.warning("A message about %s goes without a chart. %s", incident.latest.name, outcome)
        return None

    def _open_studio(self) -> Studio:
        self._studio = self._studio or Studio(self._peers)
        return self._studio

    def _close_studio(self) -> None:
        if studio := self._studio:
            self._studio = None
            studio.close()


def _drawable(worst: Sequence[Owed]) -> list[Incident]:
    return [one.incident for one in worst if one.incident.latest.HasField("judgement")]


def _order(incident: Incident, timezone: str) -> Order:
    first, latest = incident.record.findings[0], incident.latest
    start, end = first.start.ToNanoseconds(), latest.time.ToNanoseconds()
    step = max(first.time.ToNanoseconds() - start, 0) or MINUTE
    span = {"start": stamp(start - max(_BEFORE * step, end - start)), "end": stamp(end + _AFTER * step)}
    request = ReadScoresRequest(monitor=latest.name, labels=latest.labels, **span)
    return Order(request.SerializeToString(), start, timezone)

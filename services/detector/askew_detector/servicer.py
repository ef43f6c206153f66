"""The detector's calls, answered from one pipeline and its stores."""

import time
from collections.abc import Callable, Collection, Iterator

import grpc

from askew.data.time import EARLIEST, LATEST, stamp, time_or
from askew.errors import NotFound, suggest
from askew.runtime.streams import unless_stalled
from askew.v1 import detector_pb2 as pb
from askew.v1.detector_pb2_grpc import DetectorServiceServicer
from askew_detector import views
from askew_detector.finding_calls import FindingCalls
from askew_detector.findings import FindingStore
from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore

_ITEMS_PER_REPLY = 1000


class Detector(FindingCalls, DetectorServiceServicer):
    def __init__(
        self,
        pipeline: Pipeline,
        findings: FindingStore,
        unheard: FindingStore,
        scores: ScoreStore,
        problem: Callable[[], str] = str,
        warnings: Callable[[], list[str]] = list,
    ) -> None:
        super().__init__(findings, unheard, self._require_kept)
        self.pipeline, self._scores, self._problem, self._warnings = pipeline, scores, problem, warnings

    def Score(self, request: pb.ScoreRequest, context: grpc.ServicerContext) -> pb.ScoreResponse:
        when = time_or(request, "time", time.time_ns())
        drivers = {name: list(driver.values) for name, driver in request.drivers.items()}
        value = request.value if request.HasField("value") else None
        with self.pipeline.lock:
            judgement, version = self.pipeline.engine.appraise(request.monitor, request.labels, when, drivers, value)
        return pb.ScoreResponse(judgement=judgement, version=version)

    def ReadScores(
        self, request: pb.ReadScoresRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ReadScoresResponse]:
        self._require_known(request.monitor or " ")
        monitor = self.pipeline.engine.monitors.get(request.monitor)
        start, end = time_or(request, "start", EARLIEST), time_or(request, "end", LATEST)
        by = monitor.spec.by if monitor else ()
        yield from unless_stalled(self._scores.read(request.monitor, by, start, end, dict(request.labels)), context)

    def RankGroups(
        self, request: pb.RankGroupsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.RankGroupsResponse]:
        self._require_known(request.monitor or " ")
        yield from views.rank_groups(self._scores, request)

    def DrawGroups(self, request: pb.DrawGroupsRequest, context: grpc.ServicerContext) -> pb.DrawGroupsResponse:
        self._require_known(request.monitor or " ")
        monitor = self.pipeline.engine.monitors.get(request.monitor)
        return views.draw_groups(self._scores, request, monitor.judges[-1] if monitor else None)

    def ListOpenIncidents(
        self, request: pb.ListOpenIncidentsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ListOpenIncidentsResponse]:
        with self.pipeline.lock:
            monitor = self.pipeline.engine.monitor(request.monitor)
            incidents = [
                pb.OpenIncident(labels=labels, start=stamp(start)) for labels, start, _ in monitor.open_incidents()
            ]
        for first in range(0, len(incidents), _ITEMS_PER_REPLY):
            yield pb.ListOpenIncidentsResponse(incidents=incidents[first : first + _ITEMS_PER_REPLY])

    def GetDetectorStatus(
        self, request: pb.GetDetectorStatusRequest, context: grpc.ServicerContext
    ) -> pb.GetDetectorStatusResponse:
        pipeline, status = self.pipeline, pb.GetDetectorStatusResponse(problem=self._problem())
        status.warnings.extend(self._warnings() + self._scores.damage.warnings())
        offset, now = pipeline.progress
        if not request.brief:
            with pipeline.lock:
                offset, now = pipeline.progress
                status.monitors.extend(pipeline.engine.monitor_statuses())
                status.rules.extend(rule.status() for rule in pipeline.engine.rules.values())
        status.MergeFrom(pb.GetDetectorStatusResponse(offset=offset, arrival_time=stamp(now)))
        return status

    def ReportShards(self, request: pb.ReportShardsRequest, context: grpc.ServicerContext) -> pb.ReportShardsResponse:
        return pb.ReportShardsResponse()

    def _require_kept(self, name: str) -> None:
        """A monitor that has been removed is known for as long as its results are kept."""
        engine = self.pipeline.engine
        running = not name or name in engine.monitors or name in engine.rules
        if not (running or self._scores.has(name) or self._findings.after(0, 1, name)):
            with self.pipeline.lock:
                raise unknown(name, [*engine.monitors, *engine.rules], has_rules=bool(engine.rules))


def unknown(name: str, names: Collection[str], *, has_rules: bool) -> NotFound:
    return NotFound(f"There is no monitor {'or rule ' * has_rules}{name!r}. {suggest(name, sorted(names))}")

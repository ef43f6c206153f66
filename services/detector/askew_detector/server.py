"""The detector service's calls, and its start."""

import threading
import time
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import grpc

from askew.data.time import EARLIEST, LATEST, stamp, time_or
from askew.engine.warm import warm_up
from askew.errors import NotFound, Unavailable, suggest
from askew.runtime.paging import page_bounds
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.runtime.settings import Settings
from askew.v1 import detector_pb2 as pb
from askew.v1.detector_pb2_grpc import DetectorServiceServicer, add_DetectorServiceServicer_to_server
from askew.v1.finding_pb2 import Finding
from askew_detector import views
from askew_detector.checkpoints import SqliteCheckpoints
from askew_detector.deployer import Deployer
from askew_detector.findings import FindingStore
from askew_detector.follower import Follower
from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore
from askew_detector.telemetry import METRICS
from askew_detector.warmer import Warmer

MOST_WATCHERS = 128
_ITEMS_PER_REPLY = 1000
_BYTES_PER_REPLY = 1 << 21
_CHECKPOINT_SECONDS = 30
_FLUSH_ROWS = 250_000
# Scores are tidied in this share of the time at most, so that a detector with a backlog spends it on that.
_TIDYING_SHARE = 0.1


class Detector(DetectorServiceServicer):
    def __init__(
        self, pipeline: Pipeline, follower: Follower, findings: FindingStore, unheard: FindingStore, scores: ScoreStore
    ) -> None:
        self.pipeline, self._follower, self._findings, self._scores = pipeline, follower, findings, scores
        self._unheard = unheard
        self._watchers = threading.BoundedSemaphore(MOST_WATCHERS)
        self._checkpointed_at = time.monotonic()

    def Score(self, request: pb.ScoreRequest, context: grpc.ServicerContext) -> pb.ScoreResponse:
        when = time_or(request, "time", time.time_ns())
        drivers = {name: list(driver.values) for name, driver in request.drivers.items()}
        value = request.value if request.HasField("value") else None
        with self.pipeline.lock:
            judgement, version = self.pipeline.engine.appraise(request.monitor, request.labels, when, drivers, value)
        return pb.ScoreResponse(judgement=judgement, version=version)

    def ListFindings(self, request: pb.ListFindingsRequest, context: grpc.ServicerContext) -> pb.ListFindingsResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        self._require_known(request.monitor)
        store = self._unheard if request.shadow else self._findings
        page = _fitting(store.after(after, size, request.monitor, time_or(request, "since", EARLIEST)))
        return pb.ListFindingsResponse(findings=page.values(), next_page_token=str(max(page, default="")))

    def WatchFindings(
        self, request: pb.WatchFindingsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.WatchFindingsResponse]:
        store = self._findings
        self._require_known(request.monitor)
        after = request.after_sequence if request.HasField("after_sequence") else store.last_sequence
        after = min(after, store.last_sequence) if request.store_id in ("", store.id) else 0
        if not self._watchers.acquire(blocking=False):
            raise Unavailable(f"The detector already has {MOST_WATCHERS} streams of findings open. Close one.")
        try:
            yield pb.WatchFindingsResponse(after_sequence=after, store_id=store.id)
            while context.is_active():
                found, reached = store.wait(after, 1, request.monitor)
                if page := _fitting(found):
                    yield pb.WatchFindingsResponse(
                        findings=page.values(), sequences=page, store_id=store.id, after_sequence=after
                    )
                after = max(page, default=reached)
        finally:
            self._watchers.release()

    def ReadScores(
        self, request: pb.ReadScoresRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ReadScoresResponse]:
        self._require_known(request.monitor or " ")
        monitor = self.pipeline.engine.monitors.get(request.monitor)
        start, end = time_or(request, "start", EARLIEST), time_or(request, "end", LATEST)
        yield from self._scores.read(
            request.monitor, monitor.spec.by if monitor else (), start, end, dict(request.labels)
        )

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
        with self.pipeline.lock:
            return pb.GetDetectorStatusResponse(
                offset=self.pipeline.offset,
                arrival_time=stamp(self.pipeline.engine.now),
                monitors=self.pipeline.engine.monitor_statuses(),
                rules=[rule.status() for rule in self.pipeline.engine.rules.values()],
                problem=self._follower.problem,
            )

    def checkpoint_if_due(self, settings: Settings) -> None:
        if self._scores.waiting_rows >= _FLUSH_ROWS:
            self._scores.flush(self.pipeline.offset, self.pipeline.engine.now)
        if self.pipeline.offset and time.monotonic() - self._checkpointed_at >= _CHECKPOINT_SECONDS:
            offset = self.pipeline.checkpoint()
            self._checkpointed_at = time.monotonic()
            # By the log's time, so that a detector which catches up does not expire what it has only just made.
            self._scores.expire(self.pipeline.engine.now - settings.score_retention, settings.score_retention // 16)
            for store in (self._findings, self._unheard):
                store.expire(self.pipeline.engine.now - settings.finding_retention)
            self._follower.release(offset)

    def tidy_scores(self, stopping: threading.Event) -> None:
        began = time.thread_time()
        is_busy = self._scores.tidy()
        stopping.wait((time.thread_time() - began) / _TIDYING_SHARE if is_busy else 1)

    def _require_known(self, name: str) -> None:
        """A monitor that has been removed is known for as long as its results are kept."""
        engine = self.pipeline.engine
        running = not name or name in engine.monitors or name in engine.rules
        if not (running or self._scores.has(name) or self._findings.after(0, 1, name)):
            with self.pipeline.lock:
                names = sorted([*engine.monitors, *engine.rules])
            raise NotFound(f"There is no monitor {'or rule ' * bool(engine.rules)}{name!r}. {suggest(name, names)}")


def _fitting(findings: dict[int, Finding]) -> dict[int, Finding]:
    """Keep as many as fit in one reply."""
    sizes_before = accumulate((finding.ByteSize() for finding in findings.values()), initial=0)
    return {
        number: findings[number]
        for number, size in zip(findings, sizes_before, strict=False)
        if size < _BYTES_PER_REPLY
    }


def start(service: Service) -> Detector:
    folder, settings = service.own_folder(), service.settings
    checkpoints = SqliteCheckpoints(folder / "checkpoints.db")
    findings, scores = FindingStore(folder / "findings.db"), ScoreStore(folder / "scores.db")
    unheard = FindingStore(folder / "shadow.db")
    for store in (checkpoints, findings, unheard, scores):
        service.on_close(store.close)
    warm_up()
    pipeline = Pipeline(checkpoints, findings, unheard, scores)
    ingest, modeler = Peer("ingest", settings.peers), Peer("modeler", settings.peers)
    deployer = Deployer(pipeline, modeler)
    follower = Follower(pipeline, ingest, deployer.tried)
    detector = Detector(pipeline, follower, findings, unheard, scores)
    service.measure(METRICS, detector.GetDetectorStatus, pb.GetDetectorStatusRequest())
    server = service.serve("askew.v1.DetectorService", partial(add_DetectorServiceServicer_to_server, detector))
    service.repeat(lambda: follower.follow(server.set_ready), wake=deployer.tried.set)
    service.repeat(Warmer(pipeline, ingest, findings, service.stopping).warm_rules, wake=pipeline.has_cold_rules.set)
    service.on_close(ingest.close)
    service.repeat(deployer.sync, wake=modeler.close)
    service.repeat(lambda: detector.checkpoint_if_due(settings), pause=0.2)
    service.repeat(lambda: detector.tidy_scores(service.stopping))
    return detector

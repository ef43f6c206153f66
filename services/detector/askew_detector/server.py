"""The start of the detector service."""

import threading
from functools import partial
from typing import Any

from askew.engine.warm import warm_up
from askew.runtime.disks import disk_warnings
from askew.runtime.retention import RetentionClock
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.detector_pb2_grpc import add_DetectorServiceServicer_to_server
from askew_detector.checkpoints import SqliteCheckpoints
from askew_detector.deployer import Deployer
from askew_detector.expiry import Expiry
from askew_detector.findings import FindingStore
from askew_detector.follower import Follower
from askew_detector.pipeline import Pipeline
from askew_detector.recovery import recover
from askew_detector.scores import ScoreStore, open_scores
from askew_detector.servicer import Detector
from askew_detector.telemetry import METRICS
from askew_detector.tidying import tidy
from askew_detector.upkeep import Upkeep
from askew_detector.warmer import Warmer

_NAME = "askew.v1.DetectorService"


def start(service: Service) -> Any:
    if (cluster := service.settings.cluster) is None:
        return _embedded(service)
    from askew_detector.cluster.replica import DetectorReplica

    warm_up()
    replica = DetectorReplica(service, cluster)
    service.measure(METRICS, replica.own_status, GetDetectorStatusRequest())
    replica.join(service.serve(_NAME, partial(add_DetectorServiceServicer_to_server, replica.front)).set_ready)
    return replica


def open_stores(service: Service) -> tuple[SqliteCheckpoints, FindingStore, FindingStore, ScoreStore, RetentionClock]:
    """The second store of findings is for those that nobody is told."""
    checkpoints = SqliteCheckpoints(service.own_folder() / "checkpoints.db")
    clock = RetentionClock(database := open_scores(service.store("scores")))
    findings, unheard = (FindingStore(service.store(name), clock.for_writing) for name in ("findings", "shadow"))
    stores = checkpoints, findings, unheard, ScoreStore(database, for_writing=clock.for_writing)
    for store in stores:
        service.on_close(store.close)
    return *stores, clock


def _embedded(service: Service) -> Detector:
    settings, (checkpoints, findings, unheard, scores, clock) = service.settings, open_stores(service)
    warm_up()
    ingest, modeler = Peer("ingest", settings.peers), Peer("modeler", settings.peers)
    findings.tell_of_damage = unheard.tell_of_damage = scores.damage.tell
    recover(checkpoints, findings, scores.damage, modeler)
    pipeline = Pipeline(checkpoints, findings, unheard, scores)
    deployer = Deployer(pipeline, modeler)
    follower = Follower(pipeline, ingest, deployer.tried)
    detector = Detector(
        pipeline, findings, unheard, scores, lambda: follower.problem, partial(disk_warnings, settings.folder)
    )
    upkeep = Upkeep(pipeline, scores, Expiry(settings, clock.for_expiring), (findings, unheard))

    # Each needs much memory for a moment, so they take turns.
    turn = threading.Lock()

    def tidy_scores() -> bool:
        with turn:
            return scores.tidy()

    def keep_up() -> None:
        with turn:
            checkpointed = upkeep.run()
        if checkpointed:
            follower.release(checkpoints.needless_through)

    service.measure(METRICS, detector.GetDetectorStatus, GetDetectorStatusRequest())
    server = service.serve(_NAME, partial(add_DetectorServiceServicer_to_server, detector))
    service.repeat(lambda: follower.follow(server.set_ready), wake=deployer.tried.set)
    service.repeat(Warmer(pipeline, ingest, findings, service.stopping).warm_rules, wake=pipeline.has_cold_rules.set)
    service.on_close(ingest.close)
    service.repeat(deployer.sync, wake=modeler.close)
    service.repeat(keep_up, pause=0.2)
    service.repeat(lambda: tidy([tidy_scores], service.stopping))
    return detector

"""Moves the detector's folder into a cluster, once it has judged the whole of the embedded log."""

import threading
from contextlib import closing

import sqlalchemy as sa

from askew.cluster.board import Board
from askew.cluster.jetstream import JetStream
from askew.cluster.moving import copy_store, run_move
from askew.cluster.objects import Objects
from askew.cluster.postgres import Postgres
from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.database import Database
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.runtime.service import Service
from askew.v1.cluster_pb2 import Lease, UnitRecord
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.modeler_pb2 import SyncDeploymentsResponse
from askew.v1.storage_pb2 import Checkpoint
from askew_detector import findings, scores
from askew_detector.checkpoints import Checkpoints, versions_named
from askew_detector.chunks import CHUNKS
from askew_detector.cluster.leases import key_of
from askew_detector.cluster.reports import parts_of
from askew_detector.follower import Follower
from askew_detector.pipeline import Pipeline
from askew_detector.server import open_stores


def move(service: Service, postgres: Postgres) -> None:
    assert service.settings.cluster
    checkpoints = _caught_up(service)
    for name in ("findings", "shadow"):
        copy_store(service, postgres, name, findings.MIGRATIONS, findings.FINDINGS.metadata)
    copy_store(
        service,
        postgres,
        "scores",
        scores.MIGRATIONS,
        CHUNKS.metadata,
        lambda row: row.update(shard=key_of(row["monitor"])),
    )
    with Database(postgres.store("scores"), scores.MIGRATIONS).read() as connection:
        scored = set(connection.scalars(sa.select(CHUNKS.c.monitor).distinct()))
    with closing(JetStream(service.settings.cluster)) as jetstream:
        board, objects = Board(jetstream, "detector"), Objects(jetstream, "checkpoints")
        board.look()
        for name, part in _parts(checkpoints.load()[0] or Checkpoint(), scored).items():
            unit = UnitRecord(
                name=name,
                shards=1,
                offset=part.offset if part.monitors or part.rules else None,
                checkpoint=objects.add(part.SerializeToString()),
                versions={one: objects.add(checkpoints.version(one)) for one in versions_named(part, []) - {""}},
            )
            if not board.swap(key_of(name), board.lease(key_of(name))[0], Lease(unit=unit)):
                raise Unavailable(f"Something else is writing the lease of {name}. Stop it, and move again.")


def _caught_up(service: Service) -> Checkpoints:
    checkpoints, findings, unheard, scores, _ = open_stores(service)
    if checkpoints.losses or checkpoints.damaged_versions():
        raise InvalidInput("The detector's checkpoints are damaged. Run `askew serve` on the folder once to mend them.")
    pipeline, ingest = Pipeline(checkpoints, findings, unheard, scores), Peer("ingest", service.settings.peers)
    with ingest.errors():
        last = IngestServiceStub(ingest.channel).GetIngestStatus(GetIngestStatusRequest(), timeout=CALL_SECONDS)
    (always := threading.Event()).set()
    follower, problems = Follower(pipeline, ingest, always), []
    with Service(service.settings) as reading:
        reading.repeat(lambda: follower.follow(lambda _: problems.append(follower.problem)), wake=ingest.close)
        while pipeline.offset < last.last_offset:
            if reading.stopping.wait(0.05) or any(problems):
                raise AskewError(reading.fault or max(problems))
    pipeline.checkpoint()
    return checkpoints


def _parts(whole: Checkpoint, scored: set[str]) -> dict[str, Checkpoint]:
    """Give each name the state of what its unit runs. One that has only scores left gets none."""
    running = SyncDeploymentsResponse(
        deployments=[monitor.deployments[-1] for monitor in whole.monitors],
        rules=[rule.deployment for rule in whole.rules],
        rule_companions=[rule.companion for rule in whole.rules if rule.HasField("companion")],
    )
    shared = {name: getattr(whole, name) for name in ("format", "offset", "position", "activation", "now_unix_nano")}
    parts = {name: Checkpoint(**shared) for name in scored}
    for name, own in parts_of(running).items():
        monitors = [monitor for monitor in whole.monitors if monitor.deployments[-1] in own.deployments]
        rules = [rule for rule in whole.rules if rule.deployment in own.rules]
        parts[name] = Checkpoint(**shared, monitors=monitors, rules=rules)
    return parts


if __name__ == "__main__":
    run_move("detector", move)

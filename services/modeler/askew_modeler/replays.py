"""What a worker does for a backtest: it reads stored history, and plays it through the engine."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from askew.data.time import EARLIEST, format_time, stamp
from askew.engine import Engine, Judge
from askew.engine.monitor import Unheard
from askew.errors import InvalidInput
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.specs.rules import Source
from askew.training.history import at_rest
from askew.v1.detector_pb2 import ListFindingsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import CAUSE_ANOMALY, Finding
from askew.v1.ingest_pb2 import ReadEventsRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import BacktestResponse, Deployment
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows.groups import key_of
from askew_modeler.shares import Share, read_batches

if TYPE_CHECKING:
    from askew.data.events import Events

MOST_MATCHES = 50_000


@dataclass(frozen=True)
class RuleReplay:
    ingest_address: str
    detector_address: str
    deployment: bytes
    since: int
    until: int


def engine_for(share: Share, version: ModelVersion) -> Engine:
    spec, engine = MonitorSpec.FromString(share.spec), Engine()
    engine.deploy(Judge(Deployment(spec=at_rest(spec)), version))
    for source in engine.monitor(spec.name).windower.inputs:
        if source.reader:
            source.reader.confine(share.keys)
    return engine


def replay(engine: Engine, share: Share, unheard: Unheard | None = None) -> list[Finding]:
    by, keys = MonitorSpec.FromString(share.spec).by, set(share.keys)
    found = (one for batch in read_batches(share) for one in engine.step(batch, lambda _: None, unheard=unheard))
    return [one for one in found if one.cause == CAUSE_ANOMALY and key_of(by, one.labels) in keys]


def replay_share(task: tuple[Share, bytes]) -> bytes:
    share, data = task
    findings = replay(engine_for(share, ModelVersion.FromString(data)), share)
    return BacktestResponse(findings=findings).SerializeToString()


def replay_rule(task: RuleReplay) -> bytes:
    from askew.rules.plan import Plan
    from askew.rules.replay import play

    deployment, reply = RuleDeployment.FromString(task.deployment), BacktestResponse()
    plan, blocks, count = Plan(deployment.spec), [], 0
    start = max(task.since - plan.horizon, EARLIEST)
    history = {source: _history(task, source, start) for source in plan.sources}
    for matches in play(deployment, plan, history, task.since, task.until):
        blocks.append(matches)
        if (count := count + len(matches)) > MOST_MATCHES:
            raise InvalidInput(
                f"{deployment.spec.name} matches more than {MOST_MATCHES:,} times from {format_time(task.since)} to "
                f"{format_time(int(matches.times[-1]))}. Tighten it, or start later with --since."
            )
    for finding in (finding for matches in blocks for finding in matches.findings()):
        finding.ClearField("match")
        reply.findings.append(finding)
    return reply.SerializeToString()


def stored_findings(detector: Peer, name: str, since: int, *, unheard: bool = False) -> Iterator[Finding]:
    request = ListFindingsRequest(monitor=name, since=stamp(since), shadow=unheard)
    with detector.errors():
        while True:
            page = DetectorServiceStub(detector.channel).ListFindings(request, timeout=CALL_SECONDS)
            yield from page.findings
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


def _history(task: RuleReplay, source: Source, start: int) -> Iterator["Events"]:
    from askew.data.events import Events
    from askew.engine.rules import as_events

    if source.is_findings:
        with closing(Peer("detector", own_address=task.detector_address)) as detector:
            if found := list(stored_findings(detector, source.name, start)):
                yield as_events(found)
        return
    request = ReadEventsRequest(stream=source.name, start=stamp(start), end=stamp(task.until))
    with closing(Peer("ingest", own_address=task.ingest_address)) as ingest, ingest.errors():
        yield from (Events.decode(one.events) for one in IngestServiceStub(ingest.channel).ReadEvents(request))

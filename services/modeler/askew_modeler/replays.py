"""What a worker does for a backtest: it reads stored history, and plays it through the engine."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from askew.data.time import EARLIEST, format_time, stamp
from askew.engine import Engine, Judge
from askew.engine.hearing import Unheard
from askew.errors import InvalidInput
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.specs.rules import Source
from askew.training.history import at_rest
from askew.v1.detector_pb2 import ListFindingsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import CAUSE_ANOMALY, Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import BacktestResponse, Deployment
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows.groups import key_of
from askew_modeler.shares import Share, read_batches, read_events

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


def stored_judge(spec: MonitorSpec, version: ModelVersion) -> Judge:
    return Judge(Deployment(spec=at_rest(spec)), version)


def engine_for(share: Share, judge: Judge) -> Engine:
    engine = Engine()
    engine.deploy(judge)
    for source in engine.monitor(judge.spec.name).windower.inputs:
        if source.reader:
            source.reader.confine(share.keys)
    return engine


def replay(engine: Engine, share: Share, unheard: Unheard | None = None) -> list[Finding]:
    by, keys = MonitorSpec.FromString(share.spec).by, set(share.keys)
    found = (one for batch in read_batches(share) for one in engine.step(batch, lambda _: None, unheard=unheard))
    return [one for one in found if one.cause == CAUSE_ANOMALY and key_of(by, one.labels) in keys]


def replay_shares(task: tuple[Sequence[Share], bytes]) -> bytes:
    (shares, data), reply = task, BacktestResponse()
    judge = stored_judge(MonitorSpec.FromString(shares[0].spec), ModelVersion.FromString(data))
    for share in shares:
        # A group that lacks a label serves those of other shares too, and is judged along with them.
        with judge.tracks.restored():
            reply.findings.extend(replay(engine_for(share, judge), share))
    return reply.SerializeToString()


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
    from askew.engine.finding_events import as_events

    if source.is_findings:
        with closing(Peer("detector", own_address=task.detector_address)) as detector:
            if found := list(stored_findings(detector, source.name, start)):
                yield as_events(found)
        return
    with closing(Peer("ingest", own_address=task.ingest_address)) as ingest, ingest.errors():
        yield from read_events(ingest, source.name, start, task.until)

"""The backtest that a scheduled version must not fail.

The version has seen all the history, so a stand-in takes its place: a fit of the same spec that ends halfway between
the live version's training and now. It shadows the live version over the rest, for one share of the groups.
"""

from collections.abc import Sequence
from dataclasses import replace

from askew.data.time import WEEK
from askew.engine import Judge
from askew.engine.companion import Companion
from askew.training.accuracy import accuracy_of, marks_between
from askew.training.executor import Executor
from askew.training.history import at_rest
from askew.training.verdicts import Yardstick, decide
from askew.v1.feedback_pb2 import Feedback
from askew.v1.finding_pb2 import Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import CompanionDeployment, Deployment, VersionInfo
from askew.v1.rollout_pb2 import COMPANION_ROLE_SHADOW, OUTCOME_INCONCLUSIVE, STAGE_BACKTEST, Verdict
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import labels_of
from askew_modeler.registry import Registry
from askew_modeler.replays import engine_for, replay
from askew_modeler.shares import Share, Span, fit_share


def run_gate(registry: Registry, executor: Executor, live: VersionInfo, shares: Sequence[Share]) -> Verdict:
    # Each training looks at another share.
    spec, share = live.spec, shares[live.version % len(shares)]
    grid, trained, until = Grid(spec), live.trained_until.ToNanoseconds(), share.span.complete
    since = grid.start(grid.window_at(max((max(trained, share.span.start) + until) // 2, until - WEEK)))
    yardstick = Yardstick(0, grid.width, spec.false_alarm_every.ToNanoseconds(), len(share.keys))
    verdict = Verdict(baseline=live.version, stage=STAGE_BACKTEST)
    if since <= trained or until - since < yardstick.least:
        verdict.outcome = OUTCOME_INCONCLUSIVE
        verdict.reason = f"Too few windows have closed since version {live.version} was trained."
        return verdict
    data = b"".join(registry.pieces(spec.name, live.version))
    (figures,) = executor.map(_compare, [(share, data, since)])
    verdict.MergeFromString(figures)
    decide(verdict, yardstick)
    return verdict


def _compare(task: tuple[Share, bytes, int]) -> bytes:
    share, data, since = task
    spec, live, span = MonitorSpec.FromString(share.spec), ModelVersion.FromString(data), share.span
    stand_in = ModelVersion.FromString(fit_share(replace(share, span=Span(span.start, since, since))))
    if not stand_in.group_count:
        return b""
    engine, deployment = engine_for(share, live), Deployment(spec=at_rest(spec), version=1)
    shadow = Companion(CompanionDeployment(role=COMPANION_ROLE_SHADOW), Judge(deployment, stand_in))
    engine.monitor(spec.name).accompany(shadow)
    unheard: list[Finding] = []
    later = replace(share, span=replace(span, start=max(span.start, live.trained_until.ToNanoseconds())))
    heard = replay(engine, later, unheard.extend)
    verdict = Verdict(evidence=shadow.witness.evidence())
    groups = [labels_of(spec.by, key).items() for key in share.keys]
    marks = marks_between(map(Feedback.FromString, share.feedback), since, span.complete)
    marks = [one for one in marks if any(dict(one.labels).items() <= labels for labels in groups)]
    if shadow.witness.is_recording:
        verdict.MergeFrom(
            Verdict(tried_accuracy=accuracy_of(unheard, marks), baseline_accuracy=accuracy_of(heard, marks))
        )
    return verdict.SerializeToString()

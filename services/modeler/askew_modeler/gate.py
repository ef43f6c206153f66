"""The backtest that a scheduled version must not fail.

The version has seen all the history, so a stand-in takes its place: a fit of the same spec that ends halfway between
the live version's training and now. It shadows the live version over the rest, for one share of the groups.
With few windows since that training, it ends sooner and leaves them all for the test.
"""

from dataclasses import replace

from askew.data.time import WEEK
from askew.engine import Judge
from askew.engine.companion import Companion
from askew.training.accuracy import accuracy_of, has_labels, marks_between
from askew.training.executor import Executor
from askew.training.history import at_rest
from askew.training.verdicts import Yardstick, decide
from askew.v1.feedback_pb2 import Feedback
from askew.v1.finding_pb2 import Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import CompanionDeployment, Deployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_SHADOW, OUTCOME_INCONCLUSIVE, STAGE_BACKTEST, Verdict
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import labels_of
from askew_modeler.compatibility import takes_trials
from askew_modeler.registry import Registry
from askew_modeler.replays import engine_for, replay, stored_judge
from askew_modeler.shares import Share, Span, fit_share


def run_gate(registry: Registry, executor: Executor, share: Share) -> Verdict | None:
    """Give None for a version that takes no trials."""
    spec, (start, until) = MonitorSpec.FromString(share.spec), (share.span.start, share.span.complete)
    with registry.read() as records:
        rollout = records.rollout(spec.name)
        versions = [records.version(spec.name, one) for one in (rollout.version, *reversed(rollout.earlier)) if one]
    if not rollout.version or not takes_trials(rollout, live := versions[0], spec):
        return None
    # A slow window may still be open when the next training comes. Then the version before stands for the live one.
    unseen = (one for one in versions if one.spec == live.spec and one.trained_until.ToNanoseconds() < until)
    if (baseline := next(unseen, None)) is None:
        reason = f"No window has closed since version {live.version} was trained."
        return Verdict(baseline=live.version, stage=STAGE_BACKTEST, outcome=OUTCOME_INCONCLUSIVE, reason=reason)
    grid, first = Grid(spec), max(baseline.trained_until.ToNanoseconds(), start)
    false_alarm_every = max(one.false_alarm_every.ToNanoseconds() for one in (spec, live.spec))
    yardstick = Yardstick(0, grid.width, false_alarm_every, len(share.keys))
    latest = min(max((first + until) // 2, until - WEEK), until - yardstick.least)
    since, data = grid.start(grid.window_at(max(first, latest))), b"".join(registry.pieces(spec.name, baseline.version))
    (figures,) = executor.map(_compare, [(share, data, since, until - since < yardstick.least)])
    verdict = Verdict(baseline=baseline.version, stage=STAGE_BACKTEST)
    verdict.MergeFromString(figures)
    decide(verdict, yardstick)
    return verdict


def _compare(task: tuple[Share, bytes, int, bool]) -> bytes:
    share, data, since, is_short = task
    spec, live, span = MonitorSpec.FromString(share.spec), ModelVersion.FromString(data), share.span
    stand_in = ModelVersion.FromString(fit_share(replace(share, span=Span(span.start, since, since))))
    if not stand_in.group_count:
        return b""
    engine = engine_for(share, stored_judge(live.spec, live))
    deployment = Deployment(spec=at_rest(spec), version=1)
    shadow = Companion(CompanionDeployment(role=COMPANION_ROLE_SHADOW), Judge(deployment, stand_in))
    if is_short:
        # There are no later windows in which the baseline could catch up.
        shadow.witness.patience = 0
    engine.monitor(spec.name).accompany(shadow)
    unheard: list[Finding] = []
    later = replace(share, span=replace(span, start=max(span.start, live.trained_until.ToNanoseconds())))
    heard = replay(engine, later, unheard.extend)
    verdict = Verdict(evidence=shadow.witness.evidence())
    groups = [labels_of(spec.by, key) for key in share.keys]
    marks = marks_between(map(Feedback.FromString, share.feedback), since, span.complete)
    marks = [one for one in marks if any(has_labels(labels, one.labels) for labels in groups)]
    if shadow.witness.is_recording:
        verdict.MergeFrom(
            Verdict(tried_accuracy=accuracy_of(unheard, marks), baseline_accuracy=accuracy_of(heard, marks))
        )
    return verdict.SerializeToString()

"""Keeps the precision and recall in running verdicts up to date with what people have marked."""

from askew.errors import NotFound
from askew.runtime.rpc import Peer
from askew.training.accuracy import accuracy_of, marks_between
from askew.v1.feedback_pb2 import Feedback
from askew.v1.rollout_pb2 import STAGE_GUARD, Verdict
from askew_modeler.feedback import FeedbackStore
from askew_modeler.registry import Registry
from askew_modeler.replays import stored_findings


class AccuracyKeeper:
    def __init__(self, registry: Registry, feedback: FeedbackStore, detector: Peer) -> None:
        self._registry, self._feedback, self._detector = registry, feedback, detector
        # By name: what the figures were last worked out from.
        self._basis: dict[str, object] = {}

    def refresh(self) -> None:
        for name in self._feedback.monitors() | self._basis.keys():
            if (verdict := self._registry.running_verdict(name)) is None:
                self._basis.pop(name, None)
                continue
            evidence = verdict.evidence
            since = evidence.since.ToNanoseconds()
            until = evidence.recorded_until if evidence.HasField("recorded_until") else evidence.until
            marks = marks_between(self._feedback.of(name), since, until.ToNanoseconds())
            counts = marks and (evidence.tried_incidents, evidence.baseline_incidents)
            basis = verdict.version, verdict.stage, since, [one.id for one in marks], counts
            if basis != self._basis.get(name):
                try:
                    self._registry.note_accuracy(name, self._measured(name, verdict, marks))
                except NotFound:
                    continue
                self._basis[name] = basis

    def _measured(self, name: str, verdict: Verdict, marks: list[Feedback]) -> Verdict:
        since = verdict.evidence.since.ToNanoseconds()
        stores = (False, True) if marks else ()
        found = [one for unheard in stores for one in stored_findings(self._detector, name, since, unheard=unheard)]
        found = sorted((one for one in found if one.time.ToNanoseconds() > since), key=lambda one: one.time.seconds)
        ours, theirs = ([one for one in found if (one.version == verdict.version) == own] for own in (True, False))
        return Verdict(
            version=verdict.version,
            stage=verdict.stage,
            tried_accuracy=accuracy_of(ours, marks),
            # A standby's incidents are only counted.
            baseline_accuracy=None if verdict.stage == STAGE_GUARD else accuracy_of(theirs, marks),
        )

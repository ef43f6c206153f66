"""Precision and recall, over the incidents that people have marked as real or false."""

from collections.abc import Iterable, Mapping, Sequence

from askew.data.time import LATEST
from askew.v1.feedback_pb2 import FEEDBACK_KIND_FALSE, FEEDBACK_KIND_REAL, Feedback
from askew.v1.finding_pb2 import CAUSE_ANOMALY, CAUSE_RULE, FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding
from askew.v1.rollout_pb2 import Accuracy


def has_labels(group: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(group.get(name, "") == value for name, value in wanted.items())


def marks_between(feedback: Iterable[Feedback], since: int, until: int) -> list[Feedback]:
    kinds = (FEEDBACK_KIND_REAL, FEEDBACK_KIND_FALSE)
    return [one for one in feedback if one.kind in kinds and since <= one.start.ToNanoseconds() < until]


def accuracy_of(findings: Iterable[Finding], marks: Sequence[Feedback]) -> Accuracy | None:
    """A mark is found if an incident of its group overlaps it. Incidents that nobody marked count for nothing."""
    if not marks:
        return None
    incidents: dict[str, tuple[dict[str, str], int, int]] = {}
    for one in findings:
        if one.cause in (CAUSE_ANOMALY, CAUSE_RULE):
            # A match may take no time at all.
            ends = {FINDING_KIND_RESOLVED: one.time.ToNanoseconds(), FINDING_KIND_MATCH: one.time.ToNanoseconds() + 1}
            incidents[one.incident] = dict(one.labels), one.start.ToNanoseconds(), ends.get(one.kind, LATEST)
    accuracy = Accuracy()
    for mark in marks:
        first, last = mark.start.ToNanoseconds(), mark.end.ToNanoseconds()
        found = any(
            start < last and first < end and has_labels(own, mark.labels) for own, start, end in incidents.values()
        )
        if mark.kind == FEEDBACK_KIND_REAL:
            accuracy.marked_real += 1
            accuracy.found_real += found
        else:
            accuracy.marked_false += 1
            accuracy.found_false += found
    if alerts := accuracy.found_real + accuracy.found_false:
        accuracy.precision = accuracy.found_real / alerts
    if accuracy.marked_real:
        accuracy.recall = accuracy.found_real / accuracy.marked_real
    return accuracy

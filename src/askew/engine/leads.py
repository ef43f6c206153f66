"""Points from an incident to related ones that began just before it. They are leads, and prove no cause."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from askew.data.time import HOUR, format_duration
from askew.engine.wording import subject_of
from askew.v1 import finding_pb2 as pb
from askew.v1.finding_pb2 import Finding
from askew.v1.spec_pb2 import MonitorSpec

_LABELS_REMEMBERED, _PER_LABEL, _SHOWN = 2048, 8, 3
_WINDOWS_BACK = 6


class _Opening(NamedTuple):
    start: int
    time: int
    incident: str
    metric: str
    labels: dict[str, str]


class Leads:
    def __init__(self, saved: str = "") -> None:
        # The latest openings with each label, and under "" those with none. The label used longest ago goes first.
        self._openings = OrderedDict(
            (label, [_Opening(*one) for one in some]) for label, some in json.loads(saved or "[]")
        )

    def save(self) -> str:
        return json.dumps(list(self._openings.items()))

    def add_to(self, findings: Sequence[Finding], specs: Mapping[str, MonitorSpec]) -> None:
        """Take the findings of one step. Those whose monitor is not in `specs` are only remembered."""
        begun = (pb.FINDING_KIND_OPENED, pb.FINDING_KIND_ESCALATED, pb.FINDING_KIND_NO_DATA)
        concerned = [one for one in findings if one.kind in begun and one.cause != pb.CAUSE_FORECAST]
        for finding in sorted(concerned, key=lambda one: one.time.ToNanoseconds()):
            start, time = finding.start.ToNanoseconds(), finding.time.ToNanoseconds()
            own = _Opening(start, time, finding.incident, finding.metric, dict(finding.labels))
            if finding.cause == pb.CAUSE_ANOMALY and finding.name in specs:
                self._explain(finding, own, specs[finding.name])
            if finding.kind != pb.FINDING_KIND_ESCALATED:
                self._remember(own)

    def _remember(self, opening: _Opening) -> None:
        for label in _labels(opening) or [""]:
            self._openings[label] = [*self._openings.pop(label, [])[1 - _PER_LABEL :], opening]
        while len(self._openings) > _LABELS_REMEMBERED:
            self._openings.popitem(last=False)

    def _explain(self, finding: Finding, own: _Opening, spec: MonitorSpec) -> None:
        oldest = own.start - max(_WINDOWS_BACK * spec.window.ToNanoseconds(), HOUR // 2)
        near = {one.incident: one for label in ("", *_labels(own)) for one in self._openings.get(label, ())}
        earlier = [one for one in near.values() if oldest <= one.start < own.start and one.time <= own.time]
        drivers = {driver.metric for driver in spec.drivers}
        ranked = sorted((-closeness, one) for one in earlier if (closeness := _closeness(own, one, drivers)))
        words = []
        for _, one in ranked[:_SHOWN]:
            lead = finding.related.add(incident=one.incident, metric=one.metric, labels=one.labels)
            lead.earlier_by.FromNanoseconds(own.start - one.start)
            words.append(f"{subject_of(one.metric, one.labels)}, {format_duration(own.start - one.start)} earlier")
        if words:
            finding.summary += f" Perhaps related, and unusual first: {'; '.join(words)}."


def _labels(opening: _Opening) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(opening.labels.items())]


def _closeness(own: _Opening, other: _Opening, drivers: set[str]) -> int:
    """Another metric is related if no label tells it apart, and it shares one or has none. A driver is closer."""
    shared = own.labels.keys() & other.labels.keys()
    if other.metric == own.metric or any(own.labels[name] != other.labels[name] for name in shared):
        return 0
    return 2 * len(shared) + (not other.labels) + 2 * (other.metric in drivers)

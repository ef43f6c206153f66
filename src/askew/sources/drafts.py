"""The monitor that suits a metric or stream, by its type, name, labels and pace."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import IntEnum

from askew.client.source_results import Field, Metric, Stream
from askew.data.selector import selector_for
from askew.data.time import DAY, SECOND, nanoseconds, parse_duration
from askew.specs.inputs import BUCKET_LABELS

_WINDOWS = ("10s", "1m", "5m", "10m", "15m", "30m", "1h", "6h", "1d", "1w", "1mo")
_MOST_GROUPS = 1000
# Counts can be added up, and a group with few of them shows little.
_MOST_GROUPS_OF_COUNTS = 200
_MOST_KINDS_OF_EVENT = 20
_EVENTS_PER_WINDOW = 20
# Labels that say where, best first. Those of the first kind are worth having while they have only one value.
_NAMES = ("service", "service_name", "host", "hostname", "host_name")
_PLACES = (*_NAMES, "app", "job", "env", "environment", "cluster", "region", "namespace", "instance", "node")
_SHORT_LIVED = re.compile(r"(?:^|_)(?:pod|pod_name|id|uid|uuid|pid|version|revision|commit|hash)$")
_BOOKKEEPING = re.compile(
    r"_(?:info|created|(?:start|boot)_time_seconds|timestamp(?:_seconds)?)$|^node_time_seconds$|^ALERTS"
)
_RUNTIME = re.compile(r"^(?:go|scrape|promhttp|prometheus|python|jvm|nodejs|process|net_conntrack|otelcol)[_.]")
_FAILURE = re.compile(r"error|fail|timeout|drop|retr(?:y|ies)|reject|exception|5xx", re.IGNORECASE)
_STRAIN = re.compile(
    r"latenc|duration|seconds|_ms$|time$|wait|cpu|mem|load(?!ed|s)|util|usage|queue|disk", re.IGNORECASE
)
_DEMAND = re.compile(
    r"request|order|session|user|connection|job|message|visit|login|traffic|event|transaction|quer(?:y|ies)|call"
    r"|count$|[rq]ps",
    re.IGNORECASE,
)


class Role(IntEnum):
    """What a name suggests. Causes come first."""

    DEMAND = 0
    UNKNOWN = 1
    SYMPTOM = 2


@dataclass
class Draft:
    source: Metric | Stream
    role: Role
    priority: int  # lower is more worth watching
    # Those of askew.yml, less `name`. `reading` is the part that a driver has too.
    reading: dict[str, str]
    keys: dict[str, str | list[str]]
    drivers: list["Draft"] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def window(self) -> int:
        return parse_duration(str(self.keys["window"]))

    @property
    def by(self) -> list[str]:
        return list(self.keys.get("by", ()))


def drafts_of(metrics: Sequence[Metric], streams: Sequence[Stream]) -> list[Draft]:
    """List those worth watching, the best first. The metrics and streams need their details."""
    by_name = {one.name: one for one in metrics}
    drafts = [*map(_of_stream, streams), *(_of_metric(one, by_name) for one in metrics if _is_telling(one, by_name))]
    return sorted(drafts, key=lambda draft: draft.priority)


def _family(metric: Metric, metrics: Mapping[str, Metric]) -> Metric | None:
    """Find the histogram or summary that this metric is a total of."""
    stem, _, ending = metric.name.rpartition("_")
    if ending not in ("count", "sum", "min", "max"):
        return None
    summary = metrics.get(stem)
    return metrics.get(f"{stem}_bucket") or (summary if summary and _has_label(summary, "quantile") else None)


def _has_label(metric: Metric, name: str) -> bool:
    return any(label.name == name for label in metric.labels or ())


def _is_telling(metric: Metric, metrics: Mapping[str, Metric]) -> bool:
    if _BOOKKEEPING.search(metric.name) or (_family(metric, metrics) and not metric.name.endswith("_count")):
        return False
    # A count of failures that has stayed at zero is the one most worth a monitor.
    return bool(metric.varies or metric.interval is None or metric.name == "up" or _FAILURE.search(metric.name))


def _of_metric(metric: Metric, metrics: Mapping[str, Metric]) -> Draft:
    family, labels = _family(metric, metrics), metric.labels or []
    reading, shortest = {"metric": selector_for(metric.name)}, nanoseconds(metric.interval or timedelta(minutes=1))
    # Under a minute, a window needs several samples, or jitter leaves some empty.
    shortest *= 5 if shortest < 12 * SECOND else 1
    if metric.type == "histogram":
        reading["aggregate"], shortest = "p95", max(shortest, 300 * SECOND)
    elif family and _has_label(family, "gt"):
        reading["aggregate"] = "sum"
    elif metric.type == "counter":
        reading["aggregate"] = "rate"
    role = Role.DEMAND if family and not _FAILURE.search(metric.name) else _role(metric.name)
    role = Role.SYMPTOM if metric.type == "histogram" else role
    by = _labels_to_group_by(labels, metric.series, _MOST_GROUPS_OF_COUNTS if "aggregate" in reading else _MOST_GROUPS)
    keys = _keys(by, shortest)
    failure = _FAILURE.search(metric.name) and "success" not in metric.name
    if metric.name == "up":
        keys |= {"model": "threshold", "below": "1"}
    elif metric.type == "histogram":
        keys |= {"direction": "up", "min_samples": "20"}
    elif failure:
        keys["direction"] = "up"
    if _has_label(metric, "job") and _has_label(metric, "instance"):
        # Prometheus holds samples back for up to 5 s before it sends them.
        keys["lateness"] = "15s"
    urgent = failure or metric.type == "histogram" or metric.name == "up"
    priority = (0 if urgent else 2 if role == Role.UNKNOWN else 1) + 3 * bool(_RUNTIME.match(metric.name))
    return Draft(metric, role, priority + (not metric.varies and metric.name != "up") * 2, reading, keys)


def _of_stream(stream: Stream) -> Draft:
    per_second = stream.per_second or 1 / 60
    kind = next(_kinds_of_event(stream, per_second), None)
    shortest = max(_EVENTS_PER_WINDOW * (kind.distinct if kind else 1) / per_second, 60) * SECOND
    role = Role.SYMPTOM if _FAILURE.search(stream.name) else Role.DEMAND
    keys = _keys([kind.name] if kind else [], int(min(shortest, DAY)))
    return Draft(stream, role, 0, {"events": stream.name, "aggregate": "count"}, keys)


def _kinds_of_event(stream: Stream, per_second: float) -> Iterator[Field]:
    """Give the fields that split the events into a few groups, each with enough of them in an hour."""
    for one in sorted(stream.fields or (), key=_preference):
        common = one.type == "text" and one.count >= 0.95 * (stream.examined or 0)
        if common and 2 <= one.distinct <= min(_MOST_KINDS_OF_EVENT, 3600 * per_second / _EVENTS_PER_WINDOW):
            yield one


def _role(name: str) -> Role:
    if _FAILURE.search(name) or _STRAIN.search(name):
        return Role.SYMPTOM
    return Role.DEMAND if _DEMAND.search(name) else Role.UNKNOWN


def _preference(label: Field) -> tuple[int, int]:
    return _PLACES.index(label.name) if label.name in _PLACES else len(_PLACES), label.distinct


def _labels_to_group_by(labels: Sequence[Field], series: int, most: int) -> list[str]:
    # The mean of a summary's quantiles would mean nothing.
    chosen, groups = [label.name for label in labels if label.name == "quantile"], 1
    for label in sorted(labels, key=_preference):
        fleeting = _SHORT_LIVED.search(label.name) and label.name not in _PLACES
        if label.name in (*BUCKET_LABELS, *chosen) or (fleeting and len(labels) > 1):
            continue
        more = min(groups * (label.distinct + (label.count < series)), series)
        telling = label.distinct > 1 or label.count < series or label.name in _NAMES
        if telling and more <= (_MOST_GROUPS if label.name in _PLACES else most):
            chosen.append(label.name)
            groups = more
    return chosen


def _keys(by: list[str], shortest: int) -> dict[str, str | list[str]]:
    # A month may be a tenth shorter than the mean one.
    window = next((one for one in _WINDOWS if parse_duration(one) >= 0.9 * shortest), _WINDOWS[-1])
    return {"by": by, "window": window} if by else {"window": window}

"""The detector's metrics."""

import time

from askew.data.time import SECOND
from askew.runtime.telemetry import Metric
from askew.v1.detector_pb2 import GetDetectorStatusResponse


def _lag(status: GetDetectorStatusResponse) -> list[tuple[float]]:
    return [(max(time.time_ns() - status.arrival_time.ToNanoseconds(), 0) / SECOND,)] if status.offset else []


METRICS: list[Metric[GetDetectorStatusResponse]] = [
    Metric("askew.detector.lag", "gauge", "s", "The age of the last entry that was judged", _lag),
    Metric("askew.detector.offset", "gauge", "{entry}", "The last entry judged", lambda status: [(status.offset,)]),
    Metric(
        "askew.monitor.windows",
        "counter",
        "{window}",
        "Windows closed",
        lambda status: [(one.name, *count) for one in status.monitors for count in one.windows.items()],
        ["monitor", "status"],
    ),
    Metric(
        "askew.monitor.late_samples",
        "counter",
        "{sample}",
        "Samples that came too late to be judged",
        lambda status: [(one.name, one.late_samples) for one in status.monitors],
        ["monitor"],
    ),
    Metric(
        "askew.monitor.groups",
        "gauge",
        "{group}",
        "Groups watched",
        lambda status: [(one.name, one.group_count) for one in status.monitors],
        ["monitor"],
    ),
    Metric(
        "askew.monitor.open_incidents",
        "gauge",
        "{incident}",
        "Incidents open",
        lambda status: [(one.name, one.open_incidents) for one in status.monitors],
        ["monitor"],
    ),
    Metric(
        "askew.rule.events",
        "counter",
        "{event}",
        "Events seen, matched and left out",
        lambda status: [(one.name, *count) for one in status.rules for count in one.counts.items()],
        ["rule", "count"],
    ),
    Metric(
        "askew.rule.actors",
        "gauge",
        "{actor}",
        "Actors remembered",
        lambda status: [(one.name, one.actors) for one in status.rules],
        ["rule"],
    ),
]

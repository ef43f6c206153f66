"""What goes into the engine."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from askew.data.samples import MetricSamples


@dataclass(frozen=True, slots=True)
class Batch:
    """One entry of the log, or a slice of a file. With no samples it only tells the time."""

    now: int
    metrics: Mapping[str, MetricSamples] = field(default_factory=dict)
    complete_until: int | None = None
    complete_metrics: Collection[str] = ()
    after_downtime: bool = False

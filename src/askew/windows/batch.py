"""What goes into the engine."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from askew.data.samples import MetricSamples

if TYPE_CHECKING:
    from askew.data.events import Events


@dataclass(frozen=True, slots=True)
class Batch:
    """One entry of the log, or a slice of a file. With no samples or events it only tells the time."""

    now: int
    metrics: Mapping[str, MetricSamples] = field(default_factory=dict)
    complete_until: int | None = None
    complete_metrics: Collection[str] = ()
    after_downtime: bool = False
    # By stream, and in order of time.
    streams: Mapping[str, "Events"] = field(default_factory=dict)
    # The streams that `complete_until` speaks of.
    complete_streams: Collection[str] = ()
    # The streams whose stored history has just grown by a backfill.
    backfilled_streams: Collection[str] = ()
    # Its place in the log, if it has one.
    offset: int = 0
    # For a selector among `complete_metrics`: the names under it that are complete. Without an entry, all are.
    complete_names: Mapping[str, Collection[str]] = field(default_factory=dict)

"""What goes into the windowing code, and what comes out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.samples import MetricSamples
from askew.v1.finding_pb2 import Cause


@dataclass(frozen=True, slots=True)
class Batch:
    """One entry of the log, or a slice of a file. With no samples it only tells the time."""

    now: int
    metrics: Mapping[str, MetricSamples] = field(default_factory=dict)
    complete_until: int | None = None
    complete_metrics: Collection[str] = ()
    after_downtime: bool = False


@dataclass(frozen=True, slots=True)
class Windows:
    """Closed windows. Those of one group are in order of time."""

    groups: Ints
    windows: Ints
    values: Floats  # NaN where there is no data
    retires: Flags  # the group has been silent so long that this is its last window
    drivers: Floats  # by row, driver and lag; NaN where unknown

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(
            self.groups[rows], self.windows[rows], self.values[rows], self.retires[rows], self.drivers[rows]
        )


@dataclass(frozen=True, slots=True)
class Notice:
    """Trouble with a whole metric began or ended."""

    cause: Cause.ValueType
    metric: str
    began: bool
    start: int
    time: int
    late_share: float = 0.0

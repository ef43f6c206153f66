"""What comes out of the windowing code."""

from dataclasses import dataclass
from typing import Self

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.v1.finding_pb2 import Cause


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

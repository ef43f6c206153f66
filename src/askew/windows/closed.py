"""What comes out of the windowing code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.v1.finding_pb2 import Cause


@dataclass(frozen=True, slots=True)
class Windows:
    """Closed windows. Those of one group are in order of time."""

    groups: Ints
    windows: Ints
    values: Floats  # NaN where there is no data
    retires: Flags  # the group has been silent so long that this is its last window
    drivers: Floats  # by row, driver and lag; NaN where unknown
    movers: Records | None = None  # by row, side and rank; only if some group has several series

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = (getattr(self, name) for name in self.__slots__)
        return type(self)(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Join pieces, without their movers."""
        names = [name for name in cls.__slots__ if name != "movers"]
        return cls(**{name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in names})


@dataclass(frozen=True, slots=True)
class Notice:
    """Trouble with a whole metric began or ended."""

    cause: Cause.ValueType
    metric: str
    began: bool
    start: int
    time: int
    late_share: float = 0.0

"""What comes out of the windowing code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.v1.detector_pb2 import WINDOW_STATUS_TOO_FEW_SAMPLES
from askew.v1.finding_pb2 import Cause


# Not frozen, which would treble the time to make one.
@dataclass(slots=True)
class Windows:
    """Closed windows. Those of one group are in order of time."""

    groups: Ints
    windows: Ints
    values: Floats  # NaN where there is nothing to judge or learn from
    retires: Flags  # the group has been silent so long that this is its last window
    drivers: Floats  # by row, driver and lag; NaN where unknown
    movers: Records | None = None  # by row, side and rank; only if some group has several series
    # The rows behind each value as float32, NaN if the window is empty. Only where fewer rows make a value noisier.
    counts: Array | None = None
    reasons: Array | None = None  # why a window that had data has no value: a WindowStatus, or 0
    withheld: Floats | None = None  # the values as they were before `min_samples` was applied

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = (getattr(self, name) for name in self.__slots__)
        return type(self)(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    def lacks_any(self) -> Flags:
        """Say which windows lack their value or a driver's, and so make no whole combination of metrics."""
        return np.asarray(np.isnan(self.values + self.drivers.sum(axis=(1, 2))))

    def without_fewer_than(self, min_samples: int) -> Self:
        assert self.counts is not None
        few = ~np.isnan(self.values) & ~(self.counts >= min_samples)
        reasons = np.where(few, WINDOW_STATUS_TOO_FEW_SAMPLES, 0 if self.reasons is None else self.reasons).astype(
            np.int8
        )
        return replace(self, values=np.where(few, np.nan, self.values), reasons=reasons, withheld=self.values)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Join pieces, with only the columns that training needs."""
        names = ["groups", "windows", "values", "retires", "drivers"] + ["counts"] * (pieces[0].counts is not None)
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

"""How far apart the rows of each series lie."""

import numpy as np

from askew.data.arrays import Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.models.base import bounds_of
from askew.models.robust import select

_PACE = record_type(
    count=np.int64,  # of gaps; rows that share a time have none between them
    usual=np.float64,  # their lower median
    steady=np.float64,  # the share of them within a fifth of that
    latest=np.int64,
    rows=np.int64,
)


def paces_of(series: Ints, times: Ints, series_count: int) -> Records:
    """The rows are in order of time.

    >>> paces = paces_of(np.array([0, 1, 0, 0, 0, 0, 0]), np.array([0, 5, 10, 10, 21, 30, 90]), 2)
    >>> paces[["count", "usual", "steady"]].tolist()
    [(4, 10.0, 0.75), (0, 0.0, 0.0)]
    """
    paces = np.zeros(series_count, _PACE)
    _measure(series, times, bounds_of(np.bincount(series, minlength=series_count)), np.empty(len(times)), paces)
    return paces


@kernel
def _measure(series: Ints, times: Ints, firsts: Ints, gaps: Floats, paces: Records) -> None:
    for row, number in enumerate(series):
        pace = paces[number]
        if pace.rows and times[row] > pace.latest:
            gaps[firsts[number] + pace.count] = times[row] - pace.latest
            pace.count += 1
        pace.latest, pace.rows = times[row], pace.rows + 1
    for number in range(len(paces)):
        pace = paces[number]
        if pace.count:
            own, middle, near = gaps[firsts[number] : firsts[number] + pace.count], (pace.count - 1) // 2, 0
            select(own, 0, len(own), middle)
            for gap in own:
                near += abs(gap - own[middle]) <= own[middle] / 5
            pace.usual, pace.steady = own[middle], near / pace.count

"""Where windows begin and end, and what the local clock reads there."""

from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np

from askew.data.arrays import Ints
from askew.data.kernel import kernel
from askew.data.time import DAY, MINUTE, MONTH, SECOND, nanoseconds, to_datetime, zone_named
from askew.v1.spec_pb2 import MonitorSpec

_FIRST_MONDAY = 4 * DAY
_OFFSET_STEP = 15 * MINUTE  # Zones change their offset only at such steps.


@kernel
def window_at(edges: Ints, time: int) -> int:
    if len(edges) == 2:
        return int((time - edges[0]) // (edges[1] - edges[0]))
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if edges[middle] <= time else (low, middle)
    return low


@kernel
def window_start(edges: Ints, window: int) -> int:
    return int(edges[0] + window * (edges[1] - edges[0]) if len(edges) == 2 else edges[window])


class Grid:
    """Numbers consecutive windows. Short ones are aligned to UTC; days, weeks and months follow the zone."""

    def __init__(self, spec: MonitorSpec) -> None:
        self.width = spec.window.ToNanoseconds()
        self.zone = zone_named(spec.timezone)
        origin = _FIRST_MONDAY if self.width >= DAY else 0
        uneven = self.width >= DAY and (self.width % MONTH == 0 or spec.timezone != "UTC")
        # Where windows are all alike, the two edges of window 0 stand for the rest.
        self.edges = _calendar_edges(self.width, self.zone) if uneven else np.array([origin, origin + self.width])
        fixed = self.zone.utcoffset(None)
        self._fixed_offset = None if fixed is None else nanoseconds(fixed)

    def window_at(self, time: int) -> int:
        return window_at(self.edges, int(time))

    def start(self, window: int) -> int:
        return window_start(self.edges, int(window))

    def starts(self, windows: Ints) -> Ints:
        return self.edges[0] + windows * self.width if len(self.edges) == 2 else self.edges[windows]

    def windows_in(self, duration: int) -> int:
        """Count the windows that it takes to cover a duration."""
        return -(-duration // self.width)

    def local_starts(self, windows: Ints) -> Ints:
        """Return what the zone's clock reads as each window starts, counted from its own 1970-01-01."""
        starts = self.starts(windows)
        if self._fixed_offset is not None:
            return starts + self._fixed_offset
        steps, positions = np.unique(starts // _OFFSET_STEP, return_inverse=True)
        offsets = np.array([_offset(self.zone, step) for step in steps.tolist()], np.int64)
        return starts + offsets[positions]


@lru_cache(maxsize=1 << 15)
def _offset(zone: tzinfo, step: int) -> int:
    return nanoseconds(to_datetime(step * _OFFSET_STEP, zone).utcoffset() or timedelta())


@lru_cache(maxsize=64)
def _calendar_edges(width: int, zone: tzinfo) -> Ints:
    """List the local midnights at which windows start, with a margin around all the times that Askew accepts."""
    if width % MONTH == 0:
        days = np.arange("1896-01", "2154-01", width // MONTH, dtype="datetime64[M]").astype("datetime64[D]")
    else:
        days = np.arange("1896-01", "2154-01", dtype="datetime64[D]")
        days = days[(days.astype(np.int64) * DAY - _FIRST_MONDAY) % width == 0]
    midnights = [datetime(day.year, day.month, day.day, tzinfo=zone).timestamp() for day in days.tolist()]
    return np.array(midnights).astype(np.int64) * SECOND

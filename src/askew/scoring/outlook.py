"""Warns that a group will cross a limit, from its seasons and from the level and slope of what they leave.

The slope is the gentlest of the last three rates between the means of blocks of windows, and zero unless they agree
in sign. A step or a spike bends at most two of them, so neither is taken for a climb.
"""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.policy import NO_CHANGE, OPENED, RECOVERED, RETIRED
from askew.v1.spec_pb2 import MonitorSpec

AHEAD = record_type(above=np.float64, below=np.float64, block=np.int64, calm=np.int64)
OUTLOOK = record_type(
    # The block being filled, and the last two that were. Times are in windows.
    total=np.float64,
    total_time=np.float64,
    mean=np.float64,
    time=np.float64,
    earlier_mean=np.float64,
    earlier_time=np.float64,
    rate=np.float64,
    earlier_rate=np.float64,
    slope=np.float64,
    start=np.int64,
    taken=np.int32,
    blocks=np.int32,
    calm=np.int32,
    open=np.bool_,
)
# What one window showed: how many windows ahead the limit is crossed, and the value forecast there.
CROSSING = record_type(start=np.int64, steps=np.int64, forecast=np.float64, change=np.int8)
_MOST_STEPS, _BLOCKS_IN_HORIZON, _SMALLEST_BLOCK = 48, 8, 3


def ahead_for(spec: MonitorSpec) -> tuple[Record, Ints]:
    """Return the settings, and the steps ahead at which to look."""
    given, ahead = spec.forecast, np.zeros(1, AHEAD)[0]
    horizon = given.within.ToNanoseconds() // spec.window.ToNanoseconds()
    ahead["above"] = given.above if given.HasField("above") else math.inf
    ahead["below"] = given.below if given.HasField("below") else -math.inf
    ahead["block"] = max(horizon // _BLOCKS_IN_HORIZON, _SMALLEST_BLOCK)
    # One flat block takes the slope away for three.
    ahead["calm"] = 3 * ahead["block"] + 1
    return ahead, np.unique(np.linspace(0, horizon, _MOST_STEPS + 1).round().astype(np.int64))


@kernel
def step_outlooks(
    ahead: Record,
    steps: Ints,
    outlooks: Records,
    groups: Ints,
    windows: Ints,
    values: Floats,
    retires: Flags,
    seasons: Floats,
    crossings: Records,
) -> None:
    """`seasons` is by row and step. The first step is the window itself."""
    for row in range(len(groups)):
        outlook, crossing, window = outlooks[groups[row]], crossings[row], windows[row]
        residual, crossing.change = values[row] - seasons[row, 0], NO_CHANGE
        if retires[row]:
            crossing.change = RETIRED if outlook.open else NO_CHANGE
            outlook.open, outlook.blocks, outlook.taken, outlook.slope = False, 0, 0, 0.0
        elif math.isfinite(residual):
            _learn(ahead, outlook, window, residual)
            if outlook.blocks > 1:
                crosses = _look(ahead, steps, seasons[row], _level(outlook, window, residual), outlook.slope, crossing)
                outlook.calm = 0 if crosses else outlook.calm + 1
                if crosses and not outlook.open:
                    outlook.open, outlook.start, crossing.change = True, window, OPENED
                elif outlook.open and outlook.calm >= ahead.calm:
                    outlook.open, crossing.change = False, RECOVERED
        crossing.start = outlook.start


@kernel
def _learn(ahead: Record, outlook: Record, window: int, residual: float) -> None:
    if outlook.taken == 0:
        outlook.total = outlook.total_time = 0.0
    outlook.total += residual
    outlook.total_time += window
    outlook.taken += 1
    if outlook.taken < ahead.block:
        return
    mean, time = outlook.total / outlook.taken, outlook.total_time / outlook.taken
    rate = (mean - outlook.mean) / (time - outlook.time) if outlook.blocks else 0.0
    if outlook.blocks > 2:
        least, most = min(rate, outlook.rate, outlook.earlier_rate), max(rate, outlook.rate, outlook.earlier_rate)
        outlook.slope = max(least, 0.0) + min(most, 0.0)
    outlook.earlier_mean, outlook.earlier_time, outlook.earlier_rate = outlook.mean, outlook.time, outlook.rate
    outlook.mean, outlook.time, outlook.rate = mean, time, rate
    outlook.taken, outlook.blocks = 0, min(outlook.blocks + 1, 3)


@kernel
def _level(outlook: Record, window: int, residual: float) -> float:
    """Take the median of three views of the present. A window that ends a block counts in two, so it is left out."""
    last = outlook.mean + outlook.slope * (window - outlook.time)
    earlier = outlook.earlier_mean + outlook.slope * (window - outlook.earlier_time)
    if outlook.taken == 0:
        return float(earlier)
    return float(max(min(last, earlier), min(max(last, earlier), residual)))


@kernel
def _look(ahead: Record, steps: Ints, seasons: Floats, level: float, slope: float, crossing: Record) -> bool:
    for place in range(len(steps)):
        crossing.steps, crossing.forecast = steps[place], seasons[place] + level + slope * steps[place]
        if not ahead.below <= crossing.forecast <= ahead.above:
            return True
    return False

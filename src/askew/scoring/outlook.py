"""Warns that a group will cross a limit, from its seasons and from the level and slope of what they leave.

The slope is the gentlest of the last three rates between the means of blocks of windows, and zero unless they agree
in sign. A step or a spike bends at most two of them, so neither is taken for a climb. Longer blocks are consulted where
short ones see none, as for a gauge that moves in whole numbers.
"""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.policy import NO_CHANGE, OPENED, RECOVERED, RETIRED
from askew.v1.spec_pb2 import MonitorSpec

# `paged` limits have an incident of their own once they are crossed.
AHEAD = record_type(above=np.float64, below=np.float64, block=np.int64, calm=np.int64, paged=np.bool_)
# For each group, one with short blocks and one with long: the block being filled, and the last two that were.
CLIMB = record_type(
    total=np.float64,
    total_time=np.float64,  # times are in windows
    mean=np.float64,
    time=np.float64,
    earlier_mean=np.float64,
    earlier_time=np.float64,
    rate=np.float64,
    earlier_rate=np.float64,
    slope=np.float64,
    taken=np.int32,
    blocks=np.int32,
)
OUTLOOK = record_type(start=np.int64, last=np.int64, calm=np.int32, open=np.bool_)
# What one window showed: how many windows ahead the limit is crossed, and the value forecast there.
CROSSING = record_type(start=np.int64, steps=np.int64, forecast=np.float64, change=np.int8)
_MOST_STEPS, _BLOCKS_IN_HORIZON, _SMALLEST_BLOCK, _LONG_BLOCK = 48, 8, 3, 6


def ahead_for(spec: MonitorSpec) -> tuple[Record, Ints]:
    """Return the settings, and the steps ahead at which to look."""
    given, ahead = spec.forecast, np.zeros(1, AHEAD)[0]
    horizon = given.within.ToNanoseconds() // spec.window.ToNanoseconds()
    ahead["above"] = given.above if given.HasField("above") else math.inf
    ahead["below"] = given.below if given.HasField("below") else -math.inf
    ahead["block"] = max(horizon // _BLOCKS_IN_HORIZON, _SMALLEST_BLOCK)
    ahead["paged"] = all(
        not given.HasField(side) or (spec.HasField(side) and getattr(spec, side) == getattr(given, side))
        for side in ("above", "below")
    )
    # One flat block takes the slope away for three.
    ahead["calm"] = 3 * ahead["block"] + 1
    return ahead, np.unique(np.linspace(0, horizon, _MOST_STEPS + 1).round().astype(np.int64))


@kernel
def step_outlooks(
    ahead: Record,
    steps: Ints,
    outlooks: Records,
    climbs: Records,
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
        short, long = climbs[2 * groups[row]], climbs[2 * groups[row] + 1]
        residual, crossing.change = values[row] - seasons[row, 0], NO_CHANGE
        if retires[row] and outlook.open:
            outlook.open, crossing.change = False, RETIRED
        elif math.isfinite(residual):
            if window - outlook.last > ahead.calm:
                short.blocks = short.taken = long.blocks = long.taken = 0
            outlook.last = window
            _learn(ahead.block, short, window, residual)
            _learn(_LONG_BLOCK * ahead.block, long, window, residual)
            if short.blocks > 1:
                level, slope = _level(short, window, residual), short.slope or long.slope * (long.blocks > 0)
                crosses = _look(ahead, steps, seasons[row], level, slope, crossing)
                outlook.calm = 0 if crosses else outlook.calm + 1
                if crosses and not outlook.open and (ahead.below <= values[row] <= ahead.above or not ahead.paged):
                    outlook.open, outlook.start, crossing.change = True, window, OPENED
                elif outlook.open and outlook.calm >= ahead.calm:
                    outlook.open, crossing.change = False, RECOVERED
        crossing.start = outlook.start


@kernel
def _learn(block: int, climb: Record, window: int, residual: float) -> None:
    if climb.taken == 0:
        climb.total = climb.total_time = 0.0
    climb.total += residual
    climb.total_time += window
    climb.taken += 1
    if climb.taken < block:
        return
    mean, time = climb.total / climb.taken, climb.total_time / climb.taken
    rate = (mean - climb.mean) / (time - climb.time) if climb.blocks else 0.0
    climb.slope = 0.0
    if climb.blocks > 2:
        least, most = min(rate, climb.rate, climb.earlier_rate), max(rate, climb.rate, climb.earlier_rate)
        climb.slope = max(least, 0.0) + min(most, 0.0)
    climb.earlier_mean, climb.earlier_time, climb.earlier_rate = climb.mean, climb.time, climb.rate
    climb.mean, climb.time, climb.rate = mean, time, rate
    climb.taken, climb.blocks = 0, min(climb.blocks + 1, 3)


@kernel
def _level(climb: Record, window: int, residual: float) -> float:
    """Take the median of three views of the present. A window that ends a block counts in two, so it is left out."""
    last = climb.mean + climb.slope * (window - climb.time)
    earlier = climb.earlier_mean + climb.slope * (window - climb.earlier_time)
    if climb.taken == 0:
        return float(earlier)
    return float(max(min(last, earlier), min(max(last, earlier), residual)))


@kernel
def _look(ahead: Record, steps: Ints, seasons: Floats, level: float, slope: float, crossing: Record) -> bool:
    for place in range(len(steps)):
        crossing.steps, crossing.forecast = steps[place], seasons[place] + level + slope * steps[place]
        if not ahead.below <= crossing.forecast <= ahead.above:
            return True
    return False

"""Finds the series that move with another for a better reason than the clock.

Nearly any two metrics of one system correlate, since both follow the day and both grow. So only surprises are
compared: what is left of each once its cycle, its trend and its own last step are taken out (prewhitening, after Box
and Jenkins). A link that acts only slowly leaves too little in the surprises, and is missed.
"""

from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Floats
from askew.data.time import DAY, HOUR, WEEK

LONGEST_LAG = 6  # windows
FEWEST_WINDOWS = 60
_WEAKEST = 0.3
_CHANCE = 0.001  # of a false link for one target, among all its candidates and lags
# Taking the cycle out ties windows together, so that they count as fewer.
_WINDOWS_PER_OBSERVATION = 2
_MOST_LINKS = 2
_WINDOWS_PER_PART = 120
# What is smooth, or comes back each hour, still correlates at one of these.
_WRONG_LAGS = (*range(12, 25), 60)


class Link(NamedTuple):
    name: str
    correlation: float
    lag: int  # windows


def cycle_for(window: int, count: int) -> int:
    """Give the windows in the longest cycle that is seen three times. The shorter cycles divide it."""
    cycles = (period // window for period in (WEEK, DAY, HOUR) if period % window == 0)
    return next((cycle for cycle in cycles if 1 < cycle <= count // 3), 0)


def surprises(values: Floats, cycle: int) -> Floats:
    """Give ranks with a mean of 0 and a variance of 1, so that one shared outage proves nothing. NaN is unknown."""
    steps = values - _shifted(values, 1)
    steps = _without_cycle(values, steps, cycle) if cycle else steps
    if np.isfinite(steps).any():
        # A few large steps would decide the fit below.
        steps = steps.clip(*np.nanquantile(steps, [0.02, 0.98]))
    # A longer past would hide an hourly job from the check in `_holds`, and yet not take it out.
    pasts = np.column_stack([np.ones(len(steps)), _shifted(steps, 1)])
    known, result = np.isfinite(steps + pasts.sum(axis=1)), np.full(len(steps), np.nan)
    moving = np.abs(steps[known]) > 1e-9 * np.abs(values[known])
    if np.count_nonzero(moving) < max(FEWEST_WINDOWS, len(moving) / 4):
        return result
    errors = steps[known] - pasts[known] @ np.linalg.lstsq(pasts[known], steps[known])[0]
    if errors.std() > 1e-6 * steps[known].std():
        ranks = np.searchsorted(np.sort(errors), errors) + np.searchsorted(np.sort(errors), errors, side="right")
        result[known] = (ranks - ranks.mean()) / ranks.std()
    return result


def links_of(target: Floats, candidates: Mapping[str, Floats], cycle: int) -> list[Link]:
    """Take surprises. Each link explains a part of the target that those before it do not."""
    links: list[Link] = []
    left = dict(candidates)
    bar = NormalDist().inv_cdf(1 - _CHANCE / (2 * (LONGEST_LAG + 1) * max(len(left), 1)))
    while left and len(links) < _MOST_LINKS and (link := _strongest(target, left, cycle, bar)):
        links.append(link)
        chosen = left.pop(link.name)
        target = _without(target, _shifted(chosen, link.lag))
        left = {name: _without(other, chosen) for name, other in left.items()}
    return links


def _strongest(target: Floats, candidates: Mapping[str, Floats], cycle: int, bar: float) -> Link | None:
    names, table = list(candidates), np.array(list(candidates.values()))
    # The target is moved, as that is one row.
    found, counts = np.array([_correlations(table, _shifted(target, -lag)) for lag in range(LONGEST_LAG + 1)]).swapaxes(
        0, 1
    )
    sure = np.arctanh(np.minimum(np.abs(found), 0.999)) * np.sqrt(counts / _WINDOWS_PER_OBSERVATION) > bar
    strength = np.where(sure & (counts >= FEWEST_WINDOWS), np.abs(found), 0)
    for row in np.argsort(-strength.max(axis=0), kind="stable").tolist():
        lag = int(strength[:, row].argmax())
        if strength[lag, row] < _WEAKEST:
            break
        if _holds(target, _shifted(table[row], lag), cycle, found[lag, row]):
            return Link(names[row], float(found[lag, row]), lag)
    return None


def _holds(target: Floats, driver: Floats, cycle: int, correlation: float) -> bool:
    """A real link shows in nearly every part of the time, and is gone when the driver is taken from the wrong time."""
    known = np.flatnonzero(np.isfinite(target + driver))
    parts = np.array_split(known, max(len(known) // _WINDOWS_PER_PART, 2))
    if sum(_correlations(driver[part], target[part])[0] / correlation < 0.5 for part in parts) > len(parts) // 5:
        return False
    # Taking the cycle out leaves an echo of a real link about one cycle away.
    shifts = [shift for shift in _WRONG_LAGS if abs(shift - cycle) > 2]
    placebos, counts = _correlations(np.array([_shifted(driver, shift) for shift in shifts]), target)
    return bool((np.abs(placebos[counts >= FEWEST_WINDOWS]) < abs(correlation) * 0.4).all())


def _correlations(table: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Correlate each row with the target where both are known, and count those places. Both are centred on 0."""
    rows, known, ours, wanted = (
        np.nan_to_num(table),
        1.0 * np.isfinite(table),
        np.nan_to_num(target),
        1.0 * np.isfinite(target),
    )
    return rows @ ours / np.sqrt((rows**2 @ wanted) * (known @ ours**2) + 1e-9), known @ wanted


def _without_cycle(values: Floats, steps: Floats, cycle: int) -> Floats:
    """Take out the last cycle's steps. Most cycles swell as the level grows, and shrink with it at weekends."""
    usual, now, then = _shifted(steps, cycle), _shifted(values, 1), _shifted(values, cycle + 1)
    steps, swelling = steps - usual, usual * np.divide(now - then, then, out=np.zeros(len(values)), where=then != 0)
    sizes = np.abs(np.nan_to_num(swelling * np.isfinite(steps)))
    telling = sizes > np.quantile(sizes, 0.9)
    return steps - swelling * np.clip(np.median(steps[telling] / swelling[telling]), 0, 1) if telling.any() else steps


def _without(values: Floats, other: Floats) -> Floats:
    both = np.isfinite(values + other)
    return np.asarray(values - np.nan_to_num(other) * (values[both] @ other[both]) / (other[both] @ other[both] + 1e-9))


def _shifted(values: Floats, lag: int) -> Floats:
    """Give the value `lag` windows before each one."""
    places = np.arange(len(values)) - lag
    return np.where((places >= 0) & (places < len(values)), values.take(places, mode="clip"), np.nan)

"""Cycles other than the day and the week: the year, and whatever periods the spectrum proposes."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.kernel import kernel
from askew.data.time import DAY, HOUR, MONTH, WEEK, format_duration
from askew.data.wire import fill
from askew.models.seasonal.calendar import turn_and_phase
from askew.models.seasonal.folding import cell_means, medians, simplest_good, some_windows, unfold
from askew.models.seasonal.periods import FEWEST_TURNS, drift, propose_periods
from askew.models.seasonal.timeline import Timeline, joined
from askew.v1.seasonal_pb2 import Cycles

_YEAR = 12 * MONTH
_YEARS_NEEDED = 1.9
_MOST_FOUND = 3
_MOST_SLOTS = 720
_FEWEST_UNEVEN_SLOTS = 36
_MOST_REPEATS = 16
_HARMONICS = (1, 4, 12, 36)


@dataclass(frozen=True)
class Cycle:
    period: int
    table: Floats

    @property
    def name(self) -> str:
        if self.period in (HOUR, DAY, WEEK, _YEAR):
            return {HOUR: "hourly", DAY: "daily", WEEK: "weekly", _YEAR: "yearly"}[self.period]
        return format_duration(self.period)


@dataclass(frozen=True)
class FoundCycles:
    by_group: list[list[Cycle]]
    held_out: Floats

    def export(self, chosen: Flags, into: Cycles) -> None:
        cycles = [cycle for group in np.flatnonzero(chosen) for cycle in self.by_group[group]]
        fill(into, counts=np.array([len(found) for found in self.by_group])[chosen])
        fill(into, period_nanos=[cycle.period for cycle in cycles], slots=[len(cycle.table) for cycle in cycles])
        fill(into, offsets=joined([cycle.table for cycle in cycles], np.ones(len(cycles), np.bool_)))


def fit_cycles(timeline: Timeline, values: Floats, level: Floats, season: Floats, finest: Floats) -> FoundCycles:
    """`values` have the daily and weekly `season` taken out, and still hold their `level`."""
    found = FoundCycles([[] for _ in values], np.zeros_like(values))

    def try_periods(groups: Ints, periods: list[int]) -> Flags:
        rest = values[groups] - found.held_out[groups]
        # The day's table has taken a blurred share of a short cycle that keeps time with it, and is fitted again.
        if periods[0] <= HOUR and WEEK % periods[0] == 0:
            rest += season[groups]
        cycles, held_out = _best_cycles(timeline, rest, periods, finest[groups])
        found.held_out[groups] += held_out
        for group, cycle in zip(groups, cycles, strict=True):
            found.by_group[group] += [cycle] if cycle else []
        return np.array([cycle is not None for cycle in cycles])

    groups, span = np.arange(len(values)), int(np.ptp(timeline.local_starts)) + timeline.width
    if span >= _YEARS_NEEDED * _YEAR and 2 * timeline.width <= _YEAR:
        try_periods(groups, [_YEAR])
    # Steps are taken out with the level where that leaves room for cycles shorter than its week.
    errors = values - level if timeline.width < DAY else values
    for _ in range(_MOST_FOUND):
        proposals = propose_periods(timeline, errors[groups] - found.held_out[groups], finest[groups])
        gained = []
        for row, periods in proposals.items():
            known = [cycle.period for cycle in found.by_group[groups[row]]]
            fresh = [period for period in periods if all(drift(period, other, span) > 2 for other in known)]
            if fresh and try_periods(groups[row : row + 1], fresh)[0]:
                gained.append(row)
        groups = groups[gained]
        if not len(groups):
            break
    return found


def _best_cycles(
    timeline: Timeline, values: Floats, periods: list[int], finest: Floats
) -> tuple[list[Cycle | None], Floats]:
    """Give each group the smoothest table, of any of these periods, that clearly helps on repeats it has not seen."""
    candidates = []
    for period in periods:
        length = period / timeline.width
        repeats, phases = _repeats(timeline, period)
        slots = _slot_count(period, timeline.width)
        cells = cell_means(values - _moving_mean(values, round(length)), repeats, phases, slots, repeats.max() + 1)
        table, held_out = medians(cells)
        tables = np.concatenate([held_out, table[..., None]], axis=2)
        _bridge_gaps(tables)
        spectra = np.fft.rfft(tables, axis=1)
        spectra[:, 0] = 0
        for harmonics in (*(count for count in _HARMONICS if 3 * count < slots), slots):
            smooth = np.fft.irfft(spectra[:, : harmonics + 1], slots, axis=1)
            outputs = unfold(smooth, repeats, phases, slots * timeline.width == period)
            candidates.append((period, smooth[:, :, -1], outputs))
    candidates.insert(0, (0, np.empty((len(values), 0)), np.zeros_like(values)))

    # A slow cycle is worth only what the level, which follows the series anyway, would miss of it.
    gain = 1 / max(10, periods[0] / timeline.width / 12)
    some = some_windows(values.shape[1])
    errors = np.empty((len(candidates), len(values), len(some)))
    for (_, _, outputs), row in zip(candidates, errors, strict=True):
        rest = values - outputs
        _remove_level(rest, gain)
        row[:] = rest[:, some]
    chosen = [candidates[choice] for choice in simplest_good(errors, finest)]
    cycles = [Cycle(period, table[group]) if period else None for group, (period, table, _) in enumerate(chosen)]
    return cycles, np.array([outputs[group] for group, (_, _, outputs) in enumerate(chosen)])


def _slot_count(period: int, width: int) -> int:
    if period == _YEAR:
        return period // max(width, DAY)
    return min(period // width if period % width == 0 else max(period // width, _FEWEST_UNEVEN_SLOTS), _MOST_SLOTS)


def _repeats(timeline: Timeline, period: int) -> tuple[Ints, Floats]:
    """Split the history into the parts that are left out in turn: days if there are enough, else runs of turns."""
    turns, phases = turn_and_phase(timeline.local_starts, timeline.width, period)
    if period < DAY and len(timeline.calendar) >= FEWEST_TURNS:
        return timeline.days * min(_MOST_REPEATS, len(timeline.calendar)) // len(timeline.calendar), phases
    turns -= turns.min()
    return turns * min(_MOST_REPEATS, turns.max() + 1) // (turns.max() + 1), phases


def _moving_mean(values: Floats, length: int) -> Floats:
    """Average over one period around each window. Near the ends, go on at the slope of the nearest such means."""
    length = min(length, values.shape[1] - 1)
    known = ~np.isnan(values)
    sums, counts = np.cumsum(np.where(known, values, 0), axis=1), np.cumsum(known, axis=1)
    means = (sums[:, length:] - sums[:, :-length]) / (counts[:, length:] - counts[:, :-length])
    reach, before = min(length, means.shape[1] - 1), (length + 1) // 2
    first, last = means[:, :1], means[:, -1:]
    opening = first + (means[:, [reach]] - first) / max(reach, 1) * np.arange(-before, 0)
    closing = last + (last - means[:, [-1 - reach]]) / max(reach, 1) * np.arange(1, length - before + 1)
    return np.concatenate([opening, means, closing], axis=1)


@kernel
def _bridge_gaps(tables: Floats) -> None:
    """Fill each slot that was never seen from the one before it."""
    for group in range(len(tables)):
        for repeat in range(tables.shape[2]):
            last = 0.0
            for slot in range(tables.shape[1]):
                last = last if np.isnan(tables[group, slot, repeat]) else tables[group, slot, repeat]
                tables[group, slot, repeat] = last


@kernel
def _remove_level(values: Floats, gain: float) -> None:
    for group in range(len(values)):
        level, count = 0.0, 0
        for window in range(values.shape[1]):
            error = values[group, window] - level
            if not np.isnan(error):
                values[group, window] = error if count else np.nan
                count += 1
                level += error * max(gain, 1 / count)

"""Adds up a group's components at a window's local time. A component that no group uses is never built."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.holidays import check_holidays
from askew.data.kernel import kernel
from askew.data.soundness import require_sound, sound_column
from askew.data.time import DAY
from askew.models.base import Circumstances, bounds_of, rise
from askew.models.seasonal.calendar import (
    KIND_OF_DAY,
    at_month_edge,
    extra_hours,
    holiday_names,
    read,
    turn_and_phase,
    weekday_of,
)
from askew.v1.finding_pb2 import Part
from askew.v1.seasonal_pb2 import Cycles, HolidayEffects, MonthEdge, SeasonalParameters, Trend
from askew.v1.spec_pb2 import MonitorSpec

_WHAT = "seasonal parameters"
_MOST_GROWTH = 2.0  # of a curve after its history, since it would soon outrun any level
_KINDS = np.array([KIND_OF_DAY.get(count, KIND_OF_DAY[1]) for count in range(8)])
# Takes members and local starts.
_Component = Callable[[Ints, Ints], Floats]


class Scorer:
    def __init__(self, parameters: SeasonalParameters, group_count: int, spec: MonitorSpec) -> None:
        width = spec.window.ToNanoseconds()
        self._week = week = _Week(parameters, group_count, width)
        self._others: list[tuple[str, _Component]] = []
        if np.any(parameters.cycles.counts):
            self._others.append(("season", _Cycles(parameters.cycles, group_count, width)))
        effects = parameters.holidays
        if np.any(effects.weights) or np.any(effects.offsets) or effects.names:
            self._others.append(("holiday", _Holidays(effects, group_count, week, spec.holidays)))
        for name, edge, outward in (
            ("month end", parameters.month_end, 1),
            ("month start", parameters.month_start, -1),
        ):
            if np.any(edge.slots):
                self._others.append((name, _MonthEdge(edge, group_count, width, outward)))
        if np.any(parameters.trend.slopes_per_day):
            self._others.append(("trend", _Trend(parameters.trend, group_count)))
        if np.any(parameters.hour_sizes):
            sizes, zone = _column(parameters.hour_sizes, np.float64, group_count), spec.timezone
            self._others.append(
                ("clock change", lambda members, starts: sizes[members] * extra_hours(zone, starts // DAY))
            )

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        return self._total(members, circumstances.local_starts, circumstances.sizes)

    def repeating(self, members: Ints, starts: Ints) -> Floats:
        return self._total(members, starts, 1.0, without="trend")

    def _total(self, members: Ints, starts: Ints, sizes: Floats | float, without: str = "") -> Floats:
        members, starts = np.ascontiguousarray(members, np.int64), np.ascontiguousarray(starts)
        total = self._week(members, starts) * sizes
        for name, component in self._others:
            if name != without:
                total += component(members, starts)
        return total

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        members, starts = np.array([member]), np.ascontiguousarray(circumstances.local_starts)
        sums = (
            {"season": (self._week(members, starts) * circumstances.sizes)[0]} if self._week.sizes[member] > 1 else {}
        )
        for name, component in self._others:
            if contribution := component(members, starts)[0]:
                sums[name] = sums.get(name, 0) + contribution
        return [Part(name=name, contribution=contribution) for name, contribution in sums.items()]


_column = partial(sound_column, what=_WHAT)


class _Week:
    def __init__(self, parameters: SeasonalParameters, group_count: int, width: int) -> None:
        self.width = width
        self._day_kinds = _column(parameters.day_kinds, np.int64, group_count)
        require_sound(np.isin(self._day_kinds, list(KIND_OF_DAY)).all(), _WHAT)
        self._slots = _column(parameters.slots, np.int64, group_count, least=1)
        self._stepped = _column(parameters.stepped or [False] * group_count, np.bool_, group_count)
        self.sizes = self._day_kinds * self._slots
        self._firsts = bounds_of(self.sizes)
        self._offsets = _column(parameters.offsets, np.float32, self._firsts[-1])

    def __call__(self, members: Ints, starts: Ints) -> Floats:
        days, phases = turn_and_phase(starts, self.width)
        return self.on(members, weekday_of(days), phases)

    def on(self, members: Ints, weekdays: Ints, phases: Floats) -> Floats:
        outputs = np.empty(len(members))
        tables = self._day_kinds, self._slots, self._stepped, self._firsts, self._offsets
        _read_week(*tables, members, weekdays, phases, outputs)
        return outputs


class _Cycles:
    def __init__(self, cycles: Cycles, group_count: int, width: int) -> None:
        self._width = width
        self._bounds = bounds_of(_column(cycles.counts, np.int64, group_count, least=0))
        self._periods = _column(cycles.period_nanos, np.int64, self._bounds[-1], least=width)
        self._slots = _column(cycles.slots, np.int64, self._bounds[-1], least=1)
        self._firsts = bounds_of(self._slots)
        self._offsets = _column(cycles.offsets, np.float32, self._firsts[-1])

    def __call__(self, members: Ints, starts: Ints) -> Floats:
        outputs = np.zeros(len(members))
        tables = self._bounds, self._periods, self._slots, self._firsts, self._offsets
        _read_cycles(*tables, self._width, members, starts, outputs)
        return outputs


class _Holidays:
    def __init__(self, effects: HolidayEffects, group_count: int, week: _Week, entries: Sequence[str]) -> None:
        check_holidays(entries)
        self._week, self._entries = week, tuple(entries)
        self._rest_days = _column(effects.rest_days, np.int64, group_count, least=0)
        counts = _column(effects.named_counts, np.int64, group_count, least=0)
        count = int(counts.sum())
        names = _column(effects.names, np.int64, count, least=1)
        # Each group's common effect goes by the name 0, ahead of its named ones.
        firsts, groups = bounds_of(counts)[:-1], np.repeat(np.arange(group_count), counts + 1)
        self._keys = groups << 32 | np.insert(names, firsts, 0)
        require_sound((self._rest_days < 7).all() and (np.diff(self._keys) > 0).all(), _WHAT)
        self._weights, self._offsets = (
            np.insert(_column(named, np.float64, count), firsts, _column(common, np.float64, group_count))
            for named, common in ((effects.named_weights, effects.weights), (effects.named_offsets, effects.offsets))
        )

    def __call__(self, members: Ints, starts: Ints) -> Floats:
        outputs = np.zeros(len(members))
        days, phases = turn_and_phase(starts, self._week.width)
        names = holiday_names(self._entries, days)
        if len(rows := np.flatnonzero(names)):
            members, phases = members[rows], phases[rows]
            keys = members << 32 | names[rows]
            named = np.searchsorted(self._keys, keys, side="right") - 1
            effects = np.where(self._keys[named] == keys, named, np.searchsorted(self._keys, members << 32))
            at_rest = self._week.on(members, self._rest_days[members], phases)
            contrasts = at_rest - self._week.on(members, weekday_of(days[rows]), phases)
            outputs[rows] = self._weights[effects] * contrasts + self._offsets[effects]
        return outputs


class _MonthEdge:
    def __init__(self, edge: MonthEdge, group_count: int, width: int, outward: int) -> None:
        self._width, self._outward = width, outward
        self._slots = _column(edge.slots, np.int64, group_count, least=0)
        self._weekdays_only = _column(edge.weekdays_only, np.bool_, group_count)
        self._firsts = bounds_of(self._slots)
        self._offsets = _column(edge.offsets, np.float64, self._firsts[-1])

    def __call__(self, members: Ints, starts: Ints) -> Floats:
        outputs = np.zeros(len(members))
        rows = np.flatnonzero(self._slots[members])
        members, (days, phases) = members[rows], turn_and_phase(starts[rows], self._width)
        offsets = self._offsets[self._firsts[members] + (phases * self._slots[members]).astype(np.int64)]
        outputs[rows] = offsets * at_month_edge(days, self._outward, self._weekdays_only[members])
        return outputs


class _Trend:
    def __init__(self, trend: Trend, group_count: int) -> None:
        self._slopes = _column(trend.slopes_per_day, np.float64, group_count)
        self._origins = _column(trend.origin_days, np.float64, group_count)
        self._reaches = _column(trend.reach_days, np.float64, group_count, least=0)
        self._bends = _column(trend.bends_per_day or [0] * group_count, np.float64, group_count)
        self._ahead = np.minimum(self._reaches, np.log(_MOST_GROWTH) / np.maximum(self._bends, 1e-30))

    def __call__(self, members: Ints, starts: Ints) -> Floats:
        days = np.clip(starts / DAY - self._origins[members], -self._reaches[members], self._ahead[members])
        return rise(self._slopes[members], self._bends[members], days)


@kernel
def _read_week(
    day_kinds: Ints,
    slots: Ints,
    stepped: Flags,
    firsts: Ints,
    offsets: Array,
    members: Ints,
    weekdays: Ints,
    phases: Floats,
    outputs: Floats,
) -> None:
    for row in range(len(members)):
        member = members[row]
        first = firsts[member] + _KINDS[day_kinds[member], weekdays[row]] * slots[member]
        outputs[row] = read(offsets, first, 1, slots[member], stepped[member], phases[row])


@kernel
def _read_cycles(
    bounds: Ints,
    periods: Ints,
    slots: Ints,
    firsts: Ints,
    offsets: Array,
    width: int,
    members: Ints,
    starts: Ints,
    outputs: Floats,
) -> None:
    for row in range(len(members)):
        for cycle in range(bounds[members[row]], bounds[members[row] + 1]):
            period = periods[cycle]
            phase = (starts[row] + width // 2) % period / period
            outputs[row] += read(offsets, firsts[cycle], 1, slots[cycle], slots[cycle] * width == period, phase)

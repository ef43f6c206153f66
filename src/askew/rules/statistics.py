"""Judges an event against the statistics of earlier ones, and then takes it in."""

import math

from askew.data.arrays import Floats, Record
from askew.data.kernel import kernel
from askew.rules.distinct import add_sighting, drop_sightings, find_sighting
from askew.rules.moments import add_value, drop_slices, sum_up
from askew.rules.records import QUARTERS_A_DAY, Program, Stores
from askew.rules.time_of_day import add_visit, compare_time, drop_visits


@kernel
def _day_of(program: Program, actor: int, stat: Record) -> slice:
    first = (actor * program.settings[0].day_stats + stat.day_number) * QUARTERS_A_DAY
    return slice(first, first + QUARTERS_A_DAY)


@kernel
def drop_before(program: Program, stores: Stores, actor: int, number: int, before: int) -> None:
    stat, place = program.stats[number], actor * len(program.stats) + number
    drop_slices(stores.windows[place], stores.slices, before)
    drop_sightings(stores, place, before)
    if stat.quarter >= 0:
        drop_visits(stores.windows[place], stores.visits, stores.days[_day_of(program, actor, stat)], before)


@kernel
def _put(values: Floats, place: int, value: float) -> bool:
    """Write a measure if it is wanted, and say whether a wanted one is null."""
    if place >= 0:
        values[place] = value if math.isfinite(value) else math.nan
    return place >= 0 and not math.isfinite(value)


@kernel
def measure(program: Program, stores: Stores, seed: int, actor: int, number: int, values: Floats) -> bool:
    """Write an event's measures among its values, and say whether it could be judged."""
    stat, sums = program.stats[number], stores.sums[0]
    actor = actor if stat.of_actor else 0
    place = actor * len(program.stats) + number
    sum_up(stores.windows[place], stores.slices, sums)
    _put(values, stat.count_at, sums.weight)
    _put(values, stat.sum_at, sums.total if sums.weight else 0.0)
    lacking = _put(values, stat.min_at, sums.low if sums.weight else math.nan)
    lacking |= _put(values, stat.max_at, sums.high if sums.weight else math.nan)
    _put(values, stat.distinct_count_at, stores.windows[place].distinct)
    if stat.is_new_at >= 0:
        fingerprint = values[stat.fingerprint]
        is_new = 1.0 * (find_sighting(stores, seed, place, fingerprint) == 0)
        lacking |= _put(values, stat.is_new_at, math.nan if math.isnan(fingerprint) else is_new)

    if sums.weight < stat.min_count and actor and stat.of_all:
        actor = 0
        sum_up(stores.windows[number], stores.slices, sums)
    enough = sums.weight >= stat.min_count
    stddev = math.sqrt(sums.squares / (sums.weight - 1)) if sums.weight > 1 else math.nan
    spread = stddev if stddev > stat.min_stddev else stat.min_stddev
    _put(values, stat.value_at, values[stat.number])
    unscaled = _put(values, stat.mean_at, sums.mean if sums.weight else math.nan) | _put(values, stat.stddev_at, stddev)
    if stat.zscore_at >= 0:
        unscaled = _put(values, stat.zscore_at, (values[stat.number] - sums.mean) / spread if enough else math.nan)
    if stat.quarter >= 0:
        share = oddness = math.nan
        if enough:
            day = stores.days[_day_of(program, actor, stat)]
            share, oddness = compare_time(day, stores.crowds, int(values[stat.quarter]), stat.near)
        lacking |= _put(values, stat.time_share_at, share) | _put(values, stat.time_oddness_at, oddness)
    return not (lacking or unscaled)


@kernel
def take_in(program: Program, stores: Stores, seed: int, actor: int, number: int, time: int, values: Floats) -> None:
    stat, place = program.stats[number], actor * len(program.stats) + number
    add_value(stores.windows[place], stores.slices, time, values[stat.number], stat.over, actor > 0)
    if stat.fingerprint >= 0:
        add_sighting(stores, seed, place, time, values[stat.fingerprint], actor > 0)
    if stat.quarter >= 0:
        day = stores.days[_day_of(program, actor, stat)]
        add_visit(stores.windows[place], stores.visits, day, time, int(values[stat.quarter]))

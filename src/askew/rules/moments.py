"""Count, sum, mean, spread and extremes over a sliding window, at a constant cost for each event.

The window is a queue made of two stacks, so nothing is ever subtracted and no error builds up: a slice in the front
stack sums up itself and all newer ones there, and the window's own fields sum up the back stack. Summaries are merged
by the formula of Chan, Golub and LeVeque.
"""

from askew.data.arrays import Record, Records
from askew.data.kernel import kernel, prefetch
from askew.rules.pools import give_back, take

# Past either limit, events that are close in time share a slice, which stays for as long as its newest.
EXACT_FOR_ACTOR = 10_000
EXACT_FOR_RULE = 2_000_000
SLICES_WHEN_CROWDED = 256


@kernel
def _merge(into: Record, other: Record) -> None:
    if not into.weight:
        into.weight, into.mean, into.squares = other.weight, other.mean, other.squares
        into.total, into.low, into.high = other.total, other.low, other.high
    elif other.weight:
        gap, share = other.mean - into.mean, other.weight / (into.weight + other.weight)
        into.squares += other.squares + gap * gap * into.weight * share
        into.mean += gap * share
        into.weight += other.weight
        into.total += other.total
        into.low, into.high = min(into.low, other.low), max(into.high, other.high)


@kernel
def drop_slices(window: Record, slices: Records, before: int) -> None:
    while window.front or window.back:
        if not window.front:
            _turn_over(window, slices)
        oldest = window.front
        if slices[oldest].time >= before:
            return
        window.front = slices[oldest].next
        window.slices -= 1
        give_back(slices, oldest)


@kernel
def _turn_over(window: Record, slices: Records) -> None:
    for row in (window.second, window.third, window.fourth, window.fifth, window.sixth, window.seventh, window.eighth):
        prefetch(slices, row)
    while window.back:
        moved = window.back
        window.back = slices[moved].next
        prefetch(slices, slices[moved].count)
        if window.front:
            _merge(slices[moved], slices[window.front])
        slices[moved].next, window.front = window.front, moved
    window.weight = 0


@kernel
def sum_up(window: Record, slices: Records, into: Record) -> None:
    into.weight = 0
    if window.front:
        _merge(into, slices[window.front])
    _merge(into, window)


@kernel
def add_value(window: Record, slices: Records, time: int, value: float, over: int, of_actor: bool) -> None:
    crowded = len(slices) - slices[0].count > EXACT_FOR_RULE or (of_actor and window.slices >= EXACT_FOR_ACTOR)
    row = take(slices)
    new, top = slices[row], slices[window.back]
    new.time, new.weight, new.squares = time, 1, 0
    new.mean = new.total = new.low = new.high = value
    _merge(window, new)
    width, last, window.newest_time = over // SLICES_WHEN_CROWDED, window.newest_time, time
    if window.back and (last == time or (crowded and last // width == time // width)):
        _merge(top, new)
        top.time = time
        give_back(slices, row)
    else:
        new.next, new.count = window.back, window.eighth
        window.eighth, window.seventh, window.sixth = window.seventh, window.sixth, window.fifth
        window.fifth = window.fourth
        window.back, window.second, window.third, window.fourth = row, window.back, window.second, window.third
        window.slices += 1

"""When in the day the events of a sliding window came, counted by the quarter of an hour on a circle."""

from askew.data.arrays import Array, Ints, Record, Records
from askew.data.kernel import kernel
from askew.rules.pools import give_back, take
from askew.rules.records import QUARTERS_A_DAY
from askew.specs.rules import QUARTER


@kernel
def drop_visits(window: Record, visits: Records, day: Array, before: int) -> None:
    while window.first_visit and visits[window.first_visit].time < before:
        row = window.first_visit
        day[visits[row].quarter] -= visits[row].count
        window.first_visit = visits[row].next
        give_back(visits, row)


@kernel
def add_visit(window: Record, visits: Records, day: Array, time: int, quarter: int) -> None:
    last = visits[window.last_visit]
    if not (window.first_visit and last.quarter == quarter and last.time // QUARTER == time // QUARTER):
        row = take(visits)
        if window.first_visit:
            last.next = row
        else:
            window.first_visit = row
        window.last_visit = row
        last = visits[row]
    last.time, last.quarter = time, quarter
    last.count += 1
    day[quarter] += 1


@kernel
def compare_time(day: Array, crowds: Ints, quarter: int, near: int) -> tuple[float, float]:
    """Return the share of the events that came near this time, and the share that had more company than it has."""
    crowd = 0
    for other in range(-near - 1, near):
        crowd += day[other]
    total = better_off = 0
    for middle in range(QUARTERS_A_DAY):
        crowd += day[middle + near - QUARTERS_A_DAY] - day[middle - near - 1]
        crowds[middle] = crowd
    for middle in range(QUARTERS_A_DAY):
        total += day[middle]
        # An earlier event is no company for itself.
        better_off += day[middle] * (crowds[middle] - 1 > crowds[quarter])
    return crowds[quarter] / total, better_off / total

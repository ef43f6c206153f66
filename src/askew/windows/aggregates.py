"""Samples into open windows, and closed windows into one value per group.

Each series has a lane with a cell per open window. For `rate` the cell is a single reading, since a restart of the
counter can be told only once the readings are in order. Events, percentiles and distinct counts have one lane for a
whole group; `Sketches` gives the last two their cells' values.
"""

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.time import SECOND
from askew.v1.spec_pb2 import (
    ACROSS_MAX,
    ACROSS_MEAN,
    ACROSS_MIN,
    ACROSS_SUM,
    AGGREGATE_COUNT,
    AGGREGATE_LAST,
    AGGREGATE_MAX,
    AGGREGATE_MEAN,
    AGGREGATE_MIN,
    AGGREGATE_RATE,
)
from askew.windows.clocks import close_below, note_arrival
from askew.windows.grid import window_at, window_start
from askew.windows.lanes import NONE, drop_first, insert, seek
from askew.windows.members import note_move
from askew.windows.records import HIGHEST, LOWEST

# A total is not judged if it lacks samples and more than this share of its window was out of sight.
_TOLERABLE_BLINDNESS = 0.02
# Nor is a group's first total, if the group began more than this far into the window.
_TOLERABLE_LATE_START = 0.1


@kernel
def accept(
    settings: Record,
    edges: Ints,
    feed: Record,
    groups: Records,
    queue: Records,
    series: Records,
    cells: Records,
    positions: Ints,
    times: Ints,
    values: Floats,
    out_cells: Ints,
) -> int:
    """Add samples to their windows and count the late ones. Clocks move row by row, so batch size cannot matter.

    A NaN only tells the time. `out_cells`, unless it is empty, gets the cell of each sample that was added.
    """
    late, own_now = 0, feed.now - feed.paused
    time, window, closes = LOWEST, 0, 0
    for row in range(len(times)):
        if times[row] != time:
            time = times[row]
            window = window_at(edges, time)
            closes = window_at(edges, min(time, feed.now) - settings.lateness) if settings.by_clock else LOWEST
            feed.newest = max(feed.newest, time)
        lane = series[positions[row]]
        group = groups[lane.group]
        if group.arrived != own_now:
            note_arrival(settings, group, own_now)
        counts = not np.isnan(values[row])
        if window < group.closed:
            late += counts
            continue
        if counts:
            group.cell_count += _add(settings.aggregate, cells, lane, window, time, values[row])
            if len(out_cells):
                out_cells[row] = lane.cursor
        elif settings.total:
            group.cell_count += touch(cells, lane, window)
        group.oldest, group.newest = min(group.oldest, time), max(group.newest, time)
        if closes > group.closed:
            close_below(feed, groups, queue, lane.group, closes)
    return late


@kernel
def _add(aggregate: int, cells: Records, lane: Record, window: int, time: int, value: float) -> int:
    """Return the number of cells made. A cell's `extra` is its count or, for `last`, the time of its value."""
    key = time if aggregate == AGGREGATE_RATE else window
    at = seek(cells, lane, key)
    cell = cells[at]
    if at == NONE or cell.key != key:
        insert(cells, lane, at, key, value, time if aggregate == AGGREGATE_LAST else 1)
        return 1
    if aggregate == AGGREGATE_LAST:
        if time >= cell.extra:
            cell.value, cell.extra = value, time
        return 0
    if aggregate == AGGREGATE_MIN:
        cell.value = min(cell.value, value)
    elif aggregate in (AGGREGATE_MAX, AGGREGATE_RATE):
        cell.value = max(cell.value, value)
    else:
        cell.value += value
    cell.extra += 1
    return 0


@kernel
def touch(cells: Records, lane: Record, window: int) -> int:
    """Give a window a cell, even with no samples, so that its group stays awake. Return the number of cells made."""
    at = seek(cells, lane, window)
    if at != NONE and cells[at].key == window:
        return 0
    insert(cells, lane, at, window, 0.0, 0)
    return 1


@kernel
def report(
    settings: Record,
    edges: Ints,
    feed: Record,
    groups: Records,
    queue: Records,
    series: Records,
    cells: Records,
    blind: Records,
    out_groups: Ints,
    out_windows: Ints,
    out_values: Floats,
    out_retires: Flags,
    out_movers: Records,
    out_counts: Array,
) -> int:
    """Write the queued groups' ready windows until the output is full, and return how many there are."""
    count = still_queued = 0
    for place in range(feed.queue_length):
        number = queue[place].group
        group = groups[number]
        while group.reported < group.ready and count < len(out_groups):
            if not group.awake:
                first = _first_filled(settings, edges, group, series, cells)
                group.reported, group.awake = min(first, group.ready), first < group.ready
                continue
            window, cells_before, group.taken = group.reported, group.cell_count, 0
            value = _take_group(settings, edges, group, series, cells, window, out_movers, count)
            filled = group.cell_count < cells_before
            if filled:
                group.last_filled = window
            if settings.total:
                if _partly_seen(settings, edges, blind, group, window):
                    value = np.nan
                else:
                    value, group.usually_taken = value if filled else 0.0, group.taken
            group.awake = window - group.last_filled < settings.empties_kept
            group.reported += 1
            out_groups[count], out_windows[count], out_retires[count] = number, window, not group.awake
            out_values[count] = value if np.isfinite(value) else np.nan
            if len(out_counts):
                out_counts[count] = group.taken if filled else np.nan
            count += 1
        group.ready = group.closed
        group.queued = group.reported < group.closed
        if group.queued:
            queue[still_queued].group = number
            still_queued += 1
    feed.queue_length = still_queued
    return count


@kernel
def _first_filled(settings: Record, edges: Ints, group: Record, series: Records, cells: Records) -> int:
    first, member = HIGHEST, group.first_series
    while member >= 0:
        if series[member].head != NONE:
            key = cells[series[member].head].key
            first = min(first, window_at(edges, key) if settings.aggregate == AGGREGATE_RATE else key)
        member = series[member].next_in_group
    return first


@kernel
def _take_group(
    settings: Record,
    edges: Ints,
    group: Record,
    series: Records,
    cells: Records,
    window: int,
    movers: Records,
    row: int,
) -> float:
    combined, present, member = np.nan, 0, group.first_series
    start = window_start(edges, window)
    tells_movers = len(movers) > 0 and member >= 0 and series[member].next_in_group >= 0
    while member >= 0:
        lane = series[member]
        member = lane.next_in_group
        if settings.aggregate == AGGREGATE_RATE:
            value = _take_rate(group, lane, cells, window_start(edges, window + 1))
        else:
            value = _take_cell(settings.aggregate, group, lane, cells, window)
            if not np.isnan(value):
                lane.counter_time = start
        if tells_movers:
            # A series that is missing takes its part out of a sum.
            note_move(lane, 0.0 if np.isnan(value) and settings.across == ACROSS_SUM else value, movers[row])
        if np.isnan(value):
            continue
        present += 1
        if present == 1:
            combined = value
        elif settings.across == ACROSS_MIN:
            combined = min(combined, value)
        elif settings.across == ACROSS_MAX:
            combined = max(combined, value)
        else:
            combined += value
    return combined / present if settings.across == ACROSS_MEAN else combined


@kernel
def _take_cell(aggregate: int, group: Record, lane: Record, cells: Records, window: int) -> float:
    cell = cells[lane.head]
    if lane.head == NONE or cell.key != window:
        return np.nan
    value: float = cell.value
    if aggregate == AGGREGATE_MEAN:
        value /= cell.extra
    elif aggregate == AGGREGATE_COUNT:
        value = cell.extra
    group.taken += 1 if aggregate == AGGREGATE_LAST else cell.extra
    drop_first(cells, lane)
    group.cell_count -= 1
    return value


@kernel
def _take_rate(group: Record, lane: Record, cells: Records, end: int) -> float:
    """Divide by the time between readings, not by the window, so that a missed reading makes no spike."""
    increase, elapsed = 0.0, 0
    while lane.head != NONE and cells[lane.head].key < end:
        reading = cells[lane.head]
        if lane.counter_time != LOWEST:
            increase += counter_increase(lane.counter_value, reading.value)
            elapsed += reading.key - lane.counter_time
        lane.counter_time, lane.counter_value = reading.key, reading.value
        group.taken += 1
        drop_first(cells, lane)
        group.cell_count -= 1
    return increase / (elapsed / SECOND) if elapsed else np.nan


@kernel
def counter_increase(earlier: float, later: float) -> float:
    """A counter that fell has started again from zero."""
    return later - earlier if later >= earlier else later


@kernel
def _partly_seen(settings: Record, edges: Ints, blind: Records, group: Record, window: int) -> bool:
    start, end = window_start(edges, window), window_start(edges, window + 1)
    if settings.steady and group.oldest - start > _TOLERABLE_LATE_START * (end - start):
        return True
    hidden = 0.0
    for index in range(len(blind)):
        hidden += max(min(end, blind[index].end) - max(start, blind[index].start), 0) / (end - start)
    if group.taken == 0:
        return hidden > 0
    # A producer that sent its backlog has left the window as full as ever.
    return bool(hidden > _TOLERABLE_BLINDNESS and group.taken < group.usually_taken * (1 - min(hidden, 0.2) / 2))

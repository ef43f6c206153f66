"""When a window closes: by its group's own samples, by long silence, or at a writer's word."""

from askew.data.arrays import Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.time import MILLISECOND, MINUTE
from askew.windows.grid import window_at, window_start
from askew.windows.records import HIGHEST, LOWEST

SHORTEST_IDLE = MINUTE
_IDLE_GAPS = 5.0
# A writer that closes its own windows keeps to a timetable, so it is overdue sooner.
_OVERDUE_GAPS = 1.5
# Requests closer than this are one flush, and say nothing of the time between flushes.
_BURST = 500 * MILLISECOND
_ASSUMED_GAP = 5 * MINUTE
_GAPS_TO_TRUST = 4
_GAPS_REMEMBERED = 10


@kernel
def idle_after(settings: Record, pace: Record) -> int:
    """Return how long silence can last and still be taken for delay."""
    if settings.idle:
        return int(settings.idle)
    gap = pace.usual_gap
    if pace.gaps_seen < _GAPS_TO_TRUST:
        gap = max(gap, _ASSUMED_GAP, settings.width)
    if settings.by_clock:
        return max(int(_IDLE_GAPS * gap), SHORTEST_IDLE)
    return max(int(_OVERDUE_GAPS * max(gap, settings.width)), SHORTEST_IDLE)


@kernel
def note_arrival(settings: Record, pace: Record, now: int) -> None:
    """Keep a slowly fading maximum of the gaps, which a burst of requests cannot talk down as it would a mean."""
    if pace.arrived != LOWEST:
        # One outage may raise the estimate only so far.
        gap = min(now - pace.arrived, idle_after(settings, pace))
        pace.usual_gap = max(gap, pace.usual_gap - gap // _GAPS_REMEMBERED)
        pace.gaps_seen += gap >= _BURST
    pace.arrived = now


@kernel
def overdue_by(settings: Record, feed: Record, group: Record) -> int:
    """Return how far a group's silence has gone past mere delay; negative until it has."""
    return int(feed.now - feed.paused - group.arrived - max(idle_after(settings, group), idle_after(settings, feed)))


@kernel
def close_below(feed: Record, groups: Records, queue: Records, number: int, window: int) -> None:
    group = groups[number]
    if window > group.closed:
        group.closed = group.ready = window
        enqueue(feed, groups, queue, number)


@kernel
def enqueue(feed: Record, groups: Records, queue: Records, number: int) -> None:
    group = groups[number]
    if not group.queued and (group.awake or group.cell_count):
        group.queued = True
        queue[feed.queue_length].group = number
        feed.queue_length += 1


@kernel
def tick(settings: Record, edges: Ints, feed: Record, groups: Records, queue: Records) -> None:
    """Move clocks with wall time. An idle clock goes on from its newest sample, so a lagging producer keeps its lag."""
    for number in range(len(groups)):
        group = groups[number]
        if group.awake or group.cell_count:
            clock = min(group.newest + max(overdue_by(settings, feed, group), 0), feed.now)
            close_below(feed, groups, queue, number, window_at(edges, clock - settings.lateness))


@kernel
def next_close(settings: Record, edges: Ints, feed: Record, groups: Records) -> int:
    """Return the wall time before which `tick` closes nothing, if nothing more is heard."""
    soonest = HIGHEST
    for number in range(len(groups)):
        group = groups[number]
        if group.awake or group.cell_count:
            if group.closed == LOWEST:
                return LOWEST
            needed = window_start(edges, group.closed + 1) + settings.lateness
            idle_since = feed.now - overdue_by(settings, feed, group)
            reached = idle_since + needed - group.newest if group.newest < needed else needed
            soonest = min(soonest, max(reached, needed))
    return soonest


@kernel
def complete(feed: Record, groups: Records, queue: Records, window: int) -> None:
    if window > feed.completed:
        feed.completed = window
        for number in range(len(groups)):
            close_below(feed, groups, queue, number, window)

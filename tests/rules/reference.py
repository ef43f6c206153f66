"""What a rule means, written the slow and obvious way. It shares no code with the engine.

An event is a dict with a time `t`. A condition is a function of an event and the (name, event) pairs taken before it.
"""

import statistics
from dataclasses import dataclass, field
from math import inf


@dataclass
class Pattern:
    # ("take", [(name, condition), …] in any order) or ("absent", condition, duration or None)
    steps: list
    within: float = inf
    strict: bool = False
    keep: bool = False
    cooldown: float = 0
    cancels: list = field(default_factory=list)


def ways(pattern, events, steps, taken, position, guards=()):
    """Give (time, place in the order of things, events) for every way to fill the steps from `position` on."""
    if not steps:
        yield taken[-1][1]["t"], position - 1, taken
        return
    (kind, *step), rest = steps[0], steps[1:]

    def spoilt(event, conditions):
        return any(condition(event, taken) for condition in (*conditions, *pattern.cancels))

    if kind == "absent":
        condition, duration = step
        if duration is None and rest:
            yield from ways(pattern, events, rest, taken, position, guards=[condition])
            return
        deadline = taken[0][1]["t"] + pattern.within if duration is None else taken[-1][1]["t"] + duration
        during = [event for event in events[position:] if event["t"] <= deadline]
        if not any(spoilt(event, [condition]) for event in during):
            if rest:
                yield from ways(pattern, events, rest, taken, position + len(during))
            else:
                yield deadline, position + len(during) - 0.5, taken
        return
    [members] = step
    for index in range(position, len(events)):
        event = events[index]
        if taken and (event["t"] - taken[0][1]["t"] > pattern.within or spoilt(event, [])):
            return
        for member in members if not spoilt(event, []) else ():
            if member[1](event, taken):
                others = [other for other in members if other is not member]
                ahead = [("take", others), *rest] if others else rest
                yield from ways(pattern, events, ahead, [*taken, (member[0], event)], index + 1)
        if taken and (pattern.strict or spoilt(event, guards)):
            return


def matches(pattern, events, end):
    """Return (time, start) of one actor's matches. The events are in order, and complete before `end`."""
    every = ways(pattern, events, pattern.steps, [], 0)
    every = [(place, time, events.index(taken[0][1])) for time, place, taken in every if time < end]
    found, used, free_from, quiet_until = [], set(), 0, -inf
    # Of those that end together, the one that starts last is reported, unless all are.
    for place, time, first in sorted(every, key=lambda way: (*way[:2], way[2] if pattern.keep else -way[2])):
        if first in used or first < free_from:
            continue
        used.add(first)
        free_from = 0 if pattern.keep else int(place // 1) + 1
        if time >= quiet_until:
            found.append((time, events[first]["t"]))
            quiet_until = time + pattern.cooldown
    return found


def measures(earlier, everyone, event, over, min_count, fallback=False):
    """Return the statistics of `x` that an event is judged against, without those that are null."""

    def values(events):
        return [one["x"] for one in events if event["t"] - one["t"] <= over and one["x"] is not None]

    own = values(earlier)
    found = {"count": len(own), "sum": sum(own), "distinct_count": len(set(own))}
    if own:
        found |= {"min": min(own), "max": max(own)}
    if event["x"] is not None:
        found |= {"value": event["x"], "is_new": float(event["x"] not in own)}
    basis = values(everyone) if fallback and len(own) < min_count else own
    if basis:
        found["mean"] = statistics.mean(basis)
    if len(basis) > 1:
        found["stddev"] = statistics.stdev(basis)
    if len(basis) >= min_count and found.get("stddev") and event["x"] is not None:
        found["zscore"] = (event["x"] - found["mean"]) / found["stddev"]
    return found

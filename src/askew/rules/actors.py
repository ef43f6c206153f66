"""The kernel that takes events in order of time: it finds each one's actor, and lets time pass in between."""

from askew.data.arrays import Ints, Record
from askew.data.kernel import kernel, prefetch
from askew.rules.pools import chain, enlist, give_back, mix_bytes, short_hash, take, unchain, unlist
from askew.rules.records import LOUD, Machine, Program, Stores
from askew.rules.sequences import drop_partials, end_waits, offer, settle
from askew.rules.statistics import drop_before, measure, take_in
from askew.windows.records import HIGHEST, LOWEST

_AHEAD = 2
# An event mostly lets a few old slices go, and reads the one after them.
_SLICES_AHEAD = 4


@kernel
def run(program: Program, machine: Machine, stores: Stores, due: Ints, until: int) -> int:
    """Take these events, then let time pass up to `until`. Return how many of those steps there was room for."""
    head = machine.head[0]
    for position in range(len(due) + 1):
        time = machine.events[due[position]].time if position < len(due) else until
        if position + (_SLICES_AHEAD + 1) * _AHEAD < len(due):
            _look_ahead(machine, due, position)
            for stat in range(len(program.stats)):
                _look_into_windows(program, machine, stores, due, position, stat)
        while True:
            if not _has_room(program, machine, stores):
                return position
            # An event at the very deadline still counts, so only a later time proves an absence.
            by_clock = head.alarms > 0 and machine.alarms[1].time < time
            if by_clock:
                actor, now = machine.alarms[1].actor, machine.alarms[1].time
                end_waits(program, machine, machine.actors[actor], now)
            else:
                while head.oldest and not _is_busy(program.settings[0], machine.actors[head.oldest], time):
                    _forget(program, machine, stores, head.oldest)
                actor, now = _take(program, machine, stores, due[position]) if position < len(due) else 0, time
            if actor:
                if machine.actors[actor].next:
                    settle(program, machine, actor, now, by_clock)
                _requeue(program, machine, actor, now)
            if not by_clock:
                break
    return len(due) + 1


@kernel
def hash_keys(machine: Machine, due: Ints) -> None:
    for number in due:
        event = machine.events[number]
        event.hash = short_hash(mix_bytes(machine.head[0].seed, machine.text, event.text, event.key_size))


@kernel
def _likely_actor(machine: Machine, event: int) -> int:
    return int(machine.actor_buckets[machine.events[event].hash & (len(machine.actor_buckets) - 1)])


@kernel
def _look_ahead(machine: Machine, due: Ints, position: int) -> None:
    """Have the memory of the next events' actors fetched, one link further for each that is nearer."""
    far, middle, near = (
        _likely_actor(machine, due[position + 3 * _AHEAD]),
        _likely_actor(machine, due[position + 2 * _AHEAD]),
        _likely_actor(machine, due[position + _AHEAD]),
    )
    actors = machine.actors
    prefetch(actors, far)
    prefetch(actors, actors[middle].older)
    prefetch(actors, actors[middle].newer)
    prefetch(machine.events, actors[middle].example)
    prefetch(machine.partials, actors[middle].next)
    prefetch(machine.text, machine.events[actors[near].example].text)
    if near:
        prefetch(machine.events, machine.partials[actors[near].next].first)


@kernel
def _look_into_windows(program: Program, machine: Machine, stores: Stores, due: Ints, position: int, stat: int) -> None:
    """Likewise for their oldest slices."""
    count = len(program.stats)
    prefetch(stores.windows, _likely_actor(machine, due[position + (_SLICES_AHEAD + 1) * _AHEAD]) * count + stat)
    for links in range(_SLICES_AHEAD):
        actor = _likely_actor(machine, due[position + (_SLICES_AHEAD - links) * _AHEAD])
        row = stores.windows[actor * count + stat].front
        for _ in range(links):
            row = stores.slices[row].next
        prefetch(stores.slices, row)


@kernel
def room_needed(settings: Record, head: Record) -> int:
    """Return the most partial matches that one event can add."""
    return int((head.widest + 1) * settings.fanout + 1)


@kernel
def _has_room(program: Program, machine: Machine, stores: Stores) -> bool:
    head = machine.head[0]
    needed = room_needed(program.settings[0], head)
    spare = min(machine.partials[0].count, len(machine.trails) - 1 - head.trails, len(machine.found) - head.found)
    for_stats = min(stores.slices[0].count, stores.sightings[0].count, stores.visits[0].count)
    enough = min(spare, len(machine.alike) // 8) >= needed and for_stats >= 2 * len(program.stats)
    return bool(enough and machine.actors[0].count)


@kernel
def _is_busy(settings: Record, actor: Record, time: int) -> bool:
    reach = max(settings.span if actor.count else -1, settings.memory)
    return bool(time - actor.last <= reach or time <= actor.matched + settings.cooldown)


@kernel
def _requeue(program: Program, machine: Machine, number: int, time: int) -> None:
    """Keep the actors in the order in which they can be forgotten."""
    head, actors = machine.head[0], machine.actors
    unlist(head, actors, number)
    if _is_busy(program.settings[0], actors[number], time + 1):
        enlist(head, actors, number, head.newest, 0)
    else:
        enlist(head, actors, number, 0, head.oldest)


@kernel
def _forget(program: Program, machine: Machine, stores: Stores, number: int) -> None:
    drop_partials(program, machine, number)
    for stat in range(len(program.stats)):
        drop_before(program, stores, number, stat, HIGHEST)
    unlist(machine.head[0], machine.actors, number)
    unchain(machine.actors, machine.actor_buckets, number)
    machine.actors[number].example = 0
    give_back(machine.actors, number)
    machine.head[0].actors -= 1


@kernel
def _same_key(machine: Machine, one: Record, other: Record) -> bool:
    same, left, right = one.key_size == other.key_size, machine.text[one.text :], machine.text[other.text :]
    for position in range(one.key_size if same else 0):
        same &= left[position] == right[position]
    return bool(same)


@kernel
def _actor_of(program: Program, machine: Machine, stores: Stores, number: int) -> int:
    """Find an event's actor. Make one only if the event can give it something to remember."""
    settings, head, actors, event = program.settings[0], machine.head[0], machine.actors, machine.events[number]
    hashed = event.hash
    row = machine.actor_buckets[hashed & (len(machine.actor_buckets) - 1)]
    while row and not (actors[row].hash == hashed and _same_key(machine, machine.events[actors[row].example], event)):
        row = actors[row].chain
    if row or not event.passed & settings.makes_actor:
        return int(row)
    if head.actors >= settings.max_actors:
        head.evicted_actors += 1
        _forget(program, machine, stores, head.oldest)
    row = take(actors)
    actors[row].hash, actors[row].example, actors[row].matched = hashed, number, LOWEST
    chain(actors, machine.actor_buckets, row)
    enlist(head, actors, row, head.newest, 0)
    head.actors += 1
    return int(row)


@kernel
def _take(program: Program, machine: Machine, stores: Stores, number: int) -> int:
    settings, head, event = program.settings[0], machine.head[0], machine.events[number]
    actor = _actor_of(program, machine, stores, number)
    values, judged = machine.values[number * settings.width : (number + 1) * settings.width], True
    for place in range(len(program.stats)):
        stat = program.stats[place]
        # Each loop visits the actor's window, that of all actors, or both.
        first, end = 0 if stat.of_actor and actor else 1, 2 if stat.of_all else 1
        for turn in range(first, end):
            drop_before(program, stores, 0 if turn else actor, place, event.time - stat.over)
        if actor:
            judged &= measure(program, stores, head.seed, actor, place, values)
        for turn in range(first, end if event.passed & stat.bit else 0):
            take_in(program, stores, head.seed, 0 if turn else actor, place, event.time, values)
    if actor:
        if event.passed & settings.needs_stats and event.voice == LOUD:
            head.judged += judged
            head.unjudged += not judged
        machine.actors[actor].last = event.time
        offer(program, machine, machine.actors[actor], number)
    return actor

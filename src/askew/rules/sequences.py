"""Steps one actor's partial matches.

Any way of filling the steps makes a match, so a partial match may both move on and stay behind. What keeps their
number small is that, of those which the future cannot tell apart, only the one that started last is kept.
"""

import math

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.expr.numbers import operate
from askew.rules.alarms import clear_alarm, set_alarm
from askew.rules.pools import give_back, mix, mix_number, take
from askew.rules.records import (
    CONSTANT,
    DEAD,
    DONE,
    JUDGED,
    LOAD,
    LOUD,
    OF_CURRENT,
    OF_FIRST,
    OF_PREVIOUS,
    START,
    UNTIL_WITHIN,
    Machine,
    Program,
)
from askew.windows.records import HIGHEST


@kernel
def _load(program: Program, machine: Machine, load: Record, partial: Record, current: int) -> float:
    trails, event = machine.trails, current
    if load.a == OF_FIRST:
        event = partial.first
    elif load.a != OF_CURRENT:
        node = partial.trail
        while node and load.a != OF_PREVIOUS and trails[node].test != load.a:
            node = trails[node].before
        event = trails[node].event
    return float(machine.values[event * program.settings[0].width + load.b]) if event else math.nan


@kernel
def _holds(program: Program, machine: Machine, number: int, partial: Record, event: int) -> bool:
    test, registers = program.tests[number], program.registers
    for place in range(test.first, test.end):
        one = program.instructions[place]
        if one.op == LOAD:
            registers[place] = _load(program, machine, one, partial, event)
        elif one.op == CONSTANT:
            registers[place] = one.constant
        else:
            registers[place] = operate(one.op, registers[one.a], registers[one.b], registers[one.c])
    return bool(test.first == test.end or registers[test.end - 1] == 1)


@kernel
def _holding(program: Program, machine: Machine, tests: int, partial: Record, event: int) -> int:
    """Narrow a set of tests to those that hold."""
    left, number = tests & machine.events[event].passed, 0
    tests = left
    while left >> number:
        if left >> number & 1 and not _holds(program, machine, number, partial, event):
            tests ^= 1 << number
        number += 1
    return int(tests)


@kernel
def offer(program: Program, machine: Machine, actor: Record, event: int) -> None:
    """Show an event to each partial match, and then to an empty one. Call `settle` afterwards."""
    partials = machine.partials
    # Row 0 has taken no event, and so can stand for the empty one.
    may_start, row, last = _holding(program, machine, program.settings[0].starts, partials[0], event), actor.next, 0
    while row or may_start:
        if not row:
            row, may_start = take(partials), 0
            partials[row].state, partials[row].first, partials[row].trail = START, 0, 0
            if last:
                partials[last].next = row
            else:
                actor.next = row
        last = _advance(program, machine, row, event)
        row = partials[last].next


@kernel
def _advance(program: Program, machine: Machine, row: int, event: int) -> int:
    """Put what a partial match becomes straight after it, and return the last of them."""
    settings, partial, time = program.settings[0], machine.partials[row], machine.events[event].time
    state, parent = program.states[partial.state], row
    if partial.first and state.after_wait != DONE and time - machine.events[partial.first].time > settings.within:
        partial.state = DEAD
        return row
    held = _holding(program, machine, state.tests, partial, event)
    for number in range(state.first_move, state.end_move):
        if held >> program.moves[number].test & 1 and not held & settings.cancels:
            row = _move(program, machine, partial, program.moves[number], event, row)
    if state.strict or held & (state.guards | settings.cancels) or (row != parent and not state.stays):
        partial.state = DEAD
    return row


@kernel
def _move(program: Program, machine: Machine, parent: Record, move: Record, event: int, after: int) -> int:
    head, partials, trails = machine.head[0], machine.partials, machine.trails
    head.trails += 1
    node = trails[head.trails]
    # Of a run of repeats only the first and the newest are carried, so that a trail stays short.
    replaces = move.repeats and trails[parent.trail].repeated
    node.event, node.test, node.repeated = event, move.test, move.repeats
    node.before = trails[parent.trail].before if replaces else parent.trail
    row = take(partials)
    child, wait = partials[row], program.states[move.target].wait
    child.state, child.trail, child.first = move.target, head.trails, parent.first if parent.first else event
    if wait == UNTIL_WITHIN:
        child.deadline = machine.events[child.first].time + program.settings[0].within
    else:
        child.deadline = machine.events[event].time + wait
    child.next, partials[after].next = partials[after].next, row
    return row


@kernel
def end_waits(program: Program, machine: Machine, actor: Record, time: int) -> None:
    """Call `settle` afterwards."""
    row = actor.next
    while row:
        partial = machine.partials[row]
        if program.states[partial.state].wait and partial.deadline <= time:
            partial.state = program.states[partial.state].after_wait
        row = partial.next


@kernel
def settle(program: Program, machine: Machine, number: int, time: int, by_clock: bool) -> None:
    """Report what is complete, let go of what is dead or needless, and set the actor's alarm."""
    actor, partials, keeps = machine.actors[number], machine.partials, program.settings[0].keeps
    row, done, alive, count = actor.next, 0, 0, 0
    while row:
        partial = partials[row]
        if partial.state == DONE and not machine.events[partial.first].spent:
            done = row
            if keeps:
                machine.events[partial.first].spent = True
                _report(program, machine, actor, partial, time, by_clock)
        alive += partial.state > DONE
        row, count = partial.next, count + 1
    drops_all = done > 0 and not keeps
    if drops_all:
        _report(program, machine, actor, partials[done], time, by_clock)
    # Only a new one, or one whose wait has ended, can make another needless.
    elif alive > 1 and (count > actor.count or by_clock):
        _thin_out(program, machine, actor, alive)
    _sweep(program, machine, number, drops_all)


@kernel
def _report(program: Program, machine: Machine, actor: Record, partial: Record, time: int, by_clock: bool) -> None:
    head, voice = machine.head[0], machine.events[machine.trails[partial.trail].event].voice
    loud = voice == LOUD or (by_clock and voice == JUDGED and time >= head.quiet_until)
    if time < actor.matched + program.settings[0].cooldown:
        head.cooled_down += loud
        return
    actor.ties = actor.ties + 1 if actor.matched == time else 0
    actor.matched = time
    if loud:
        match = machine.found[head.found]
        match.time, match.ties, match.trail = time, actor.ties, partial.trail
        head.found += 1
        head.matches += 1


@kernel
def _outlook(program: Program, machine: Machine, partial: Record) -> int:
    """Hash all that decides what becomes of a partial match, but for when it runs out of time."""
    settings, state = program.settings[0], program.states[partial.state]
    outlook = mix(mix(machine.head[0].seed, partial.state), partial.deadline if state.wait else 0)
    if settings.keeps:
        outlook = mix(outlook, partial.first)
    elif settings.anchored:
        outlook = mix(outlook, machine.events[partial.first].time)
    for place in range(state.first_capture, state.end_capture):
        outlook = mix_number(outlook, _load(program, machine, program.instructions[place], partial, 0))
    return mix(outlook, 0)


@kernel
def _thin_out(program: Program, machine: Machine, actor: Record, alive: int) -> None:
    partials, alike, tally = machine.partials, machine.alike, machine.tally
    size = 4
    while size < 2 * alive:
        size *= 2
    row = actor.next
    while row:
        partial = partials[row]
        if partial.state > DONE and not machine.events[partial.first].spent:
            outlook = _outlook(program, machine, partial)
            slot = outlook & (size - 1)
            while alike[slot].partial and alike[slot].outlook != outlook:
                slot = (slot + 1) & (size - 1)
            if alike[slot].partial:
                partials[alike[slot].partial].state = DEAD
            else:
                tally[partial.state] += 1
            alike[slot].partial, alike[slot].outlook = row, outlook
        row = partial.next
    for slot in range(size):
        alike[slot].partial = 0
    _keep_to_the_cap(program, machine, actor)


@kernel
def _keep_to_the_cap(program: Program, machine: Machine, actor: Record) -> None:
    """Drop the oldest at a crowded state. Where they only wait, drop the newest, as the oldest are due first."""
    tally, most, row = machine.tally, program.settings[0].max_partials, actor.next
    while row:
        partial = machine.partials[row]
        row, state = partial.next, partial.state
        if state > DONE and not machine.events[partial.first].spent:
            # The second half of `tally` counts those that have gone by.
            passed = len(program.states) + state
            if (tally[passed] if program.states[state].wait else tally[state] - 1) >= most:
                partial.state = DEAD
                machine.head[0].dropped_partials += 1
            tally[state] -= 1
            tally[passed] = tally[passed] + 1 if tally[state] else 0


@kernel
def _sweep(program: Program, machine: Machine, number: int, drops_all: bool) -> None:
    head, actor, partials = machine.head[0], machine.actors[number], machine.partials
    row, last, due = actor.next, 0, HIGHEST
    actor.next = actor.count = 0
    while row:
        partial, following = partials[row], partials[row].next
        if drops_all or partial.state <= DONE or machine.events[partial.first].spent:
            partial.first = partial.trail = 0
            give_back(partials, row)
        else:
            if last:
                partials[last].next = row
            else:
                actor.next = row
            partial.next, last = 0, row
            actor.count += 1
            if program.states[partial.state].wait:
                due = min(due, partial.deadline)
        row = following
    head.widest = max(head.widest, actor.count)
    if due < HIGHEST:
        set_alarm(head, machine.alarms, machine.actors, number, due)
    else:
        clear_alarm(head, machine.alarms, machine.actors, number)


@kernel
def drop_partials(program: Program, machine: Machine, number: int) -> None:
    _sweep(program, machine, number, True)

"""A binary heap, from row 1, of each actor's next deadline. An actor's `alarm` is its place in it."""

from askew.data.arrays import Record, Records
from askew.data.kernel import kernel


@kernel
def set_alarm(head: Record, alarms: Records, actors: Records, actor: int, time: int) -> None:
    if not actors[actor].alarm:
        head.alarms += 1
        _sift(head, alarms, actors, head.alarms, actor, time)
    elif alarms[actors[actor].alarm].time != time:
        _sift(head, alarms, actors, actors[actor].alarm, actor, time)


@kernel
def clear_alarm(head: Record, alarms: Records, actors: Records, actor: int) -> None:
    place = actors[actor].alarm
    if place:
        actors[actor].alarm = 0
        last = alarms[head.alarms]
        head.alarms -= 1
        if place <= head.alarms:
            _sift(head, alarms, actors, place, last.actor, last.time)


@kernel
def _sift(head: Record, alarms: Records, actors: Records, hole: int, actor: int, time: int) -> None:
    while True:
        other = 2 * hole
        if other < head.alarms and alarms[other + 1].time < alarms[other].time:
            other += 1
        if hole > 1 and time < alarms[hole // 2].time:
            other = hole // 2
        elif other > head.alarms or time <= alarms[other].time:
            break
        alarms[hole] = alarms[other]
        actors[alarms[hole].actor].alarm = hole
        hole = other
    alarms[hole].time, alarms[hole].actor, actors[actor].alarm = time, actor, hole

"""Messages that are fetched and not yet stored, and the order in which they go.

Kafka hands over a backlog a partition at a time. Stored like that, one partition would move the detector's clocks on
and make the rows of the others late. So a message waits for every partition that may still bring an older one.
"""

import uuid
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from operator import attrgetter
from typing import TYPE_CHECKING

from askew.data.time import EARLIEST, LATEST, MILLISECOND, SECOND

if TYPE_CHECKING:
    from confluent_kafka import Message

MOST_MESSAGES = 10_000
_BYTES_AT_ONCE = 8 << 20
_MOST_HELD_BYTES = 32 << 20
# What a message costs in memory, beyond its value.
_OVERHEAD = 400
# A partition that is behind and brings nothing, as when it has no leader, is waited for this long.
_PATIENCE = 5 * SECOND
_DUE = attrgetter("due")

Partition = tuple[str, int]  # a topic and a partition's number


@dataclass(slots=True)
class Held:
    run: "Run"
    offset: int
    # Kafka's own timestamp, or 0.
    time: int
    # The latest timestamp so far in its run, so that sorting by it keeps the run in order.
    due: int
    body: bytes
    message: "Message"


@dataclass(eq=False)
class Run:
    """A partition's messages for as long as their offsets rise, and it stays with this process."""

    place: Partition
    held: list[Held] = field(default_factory=list)
    # These are -1 until they are known.
    next_offset: int = -1
    end_offset: int = -1
    noted_offset: int = -1
    due: int = EARLIEST
    # Since when it has been behind without bringing a message, or 0.
    awaited_since: int = 0
    # Its name in a write's origins, once the topic's id is known. `id` stands in if the topic is gone.
    source: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def first_unstored(self) -> int:
        return self.held[0].offset if self.held else self.next_offset

    @property
    def lag(self) -> int:
        return max(self.end_offset, self.next_offset) - self.first_unstored if self.first_unstored >= 0 else 0


class Backlog:
    def __init__(self) -> None:
        self.runs: dict[Partition, Run] = {}
        # What they hold goes first, since storing a later run's offset would mark it as stored.
        self._ended: list[Run] = []
        self._bytes = 0

    def assign(self, places: Iterable[Partition]) -> None:
        for place in places:
            self.revoke([place])
            self.runs[place] = Run(place)

    def revoke(self, places: Iterable[Partition]) -> None:
        for place in places:
            if (run := self.runs.pop(place, None)) and run.held:
                self._ended.append(run)

    def add(self, place: Partition, message: "Message", offset: int, now: int) -> None:
        run = self._run_at(place, offset)
        time, body = max(message.timestamp()[1], 0) * MILLISECOND, message.value() or b""
        if not 0 < time < now:
            run.due = max(run.due, now)
        elif time > run.due:
            run.due = time
        run.held.append(Held(run, offset, time if time < LATEST else LATEST, run.due, body, message))
        run.next_offset, run.awaited_since = offset + 1, 0
        self._bytes += len(body) + _OVERHEAD

    def note_end(self, place: Partition, offset: int) -> None:
        if place in self.runs:
            run = self._run_at(place, offset)
            run.next_offset = run.end_offset = offset

    def ready(self, now: int) -> list[Held]:
        """Give the next messages, oldest first. They stay until they are dropped."""
        if self._ended:
            ready = self._ended[0].held[:MOST_MESSAGES]
        else:
            runs = self.runs.values()
            horizon = min([run.due for run in runs if _is_awaited(run, now)], default=LATEST)
            parts = (run.held[: min(bisect_right(run.held, horizon, key=_DUE), MOST_MESSAGES)] for run in runs)
            ready = sorted(chain.from_iterable(parts), key=_DUE)[:MOST_MESSAGES]
        return ready[: bisect_right(list(accumulate(len(one.body) for one in ready)), _BYTES_AT_ONCE) + 1]

    def drop(self, stored: Sequence[Held]) -> None:
        """Let go of the first messages of some runs."""
        for run, count in Counter(one.run for one in stored).items():
            del run.held[:count]
        self._bytes -= sum(len(one.body) for one in stored) + _OVERHEAD * len(stored)
        self._ended = [run for run in self._ended if run.held]

    def moved(self) -> list[Run]:
        """List the runs that are stored beyond their noted offsets."""
        return [] if self._ended else [run for run in self.runs.values() if run.first_unstored > run.noted_offset]

    def to_pause(self, paused: set[Partition]) -> set[Partition]:
        """One that holds nothing goes on, as the others may be waiting for it."""
        if self._bytes < _MOST_HELD_BYTES // 2:
            return set()
        holding = {run.place for run in (*self._ended, *self.runs.values()) if run.held} & self.runs.keys()
        return holding if self._bytes >= _MOST_HELD_BYTES else holding & paused

    def _run_at(self, place: Partition, offset: int) -> Run:
        run = self.runs.get(place)
        if run is None:
            # Fetched just before its partition was taken away.
            if not (self._ended and self._ended[-1].place == place and self._ended[-1].next_offset <= offset):
                self._ended.append(Run(place))
            return self._ended[-1]
        if offset < run.next_offset:
            self.assign([place])
            return self.runs[place]
        return run


def _is_awaited(run: Run, now: int) -> bool:
    if run.next_offset >= max(run.end_offset, 0):
        run.awaited_since = 0
        return False
    run.awaited_since = now if run.held else run.awaited_since or now
    return now - run.awaited_since < _PATIENCE

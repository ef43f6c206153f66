"""How far an input of a rule has come: the time before which no more of its events are expected."""

from collections.abc import Iterator, Mapping
from itertools import compress

import numpy as np
import polars as pl

from askew.data.arrays import Array, Ints, Record, Records
from askew.data.cells import to_labels
from askew.data.events import Events
from askew.data.kernel import kernel
from askew.data.record import with_attributes
from askew.data.state import Table, load_tables, pack_json, record_type, save_tables, unpack_json
from askew.data.time import DAY, MINUTE, NEVER, SECOND
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import CLOSE_CLOCK
from askew.windows import Batch, Notice
from askew.windows.clocks import SHORTEST_IDLE, idle_after, note_arrival, overdue_by
from askew.windows.feed import Feed
from askew.windows.records import HIGHEST, INPUT_SETTINGS, LOWEST

# Further producers share a clock.
MOST_PRODUCERS = 100_000
# A stream whose events come now and then is quiet most of the time, and its matches cannot wait for the next one.
SHORTEST_WAIT = 10 * SECOND
# Until a stream has shown its delay, it may be one that is flushed every five minutes.
ASSUMED_DELAY = 6 * MINUTE
_FORGET_AFTER = DAY
_DELAYS_TO_WAIT = 5
_DELAYS_REMEMBERED = 10
_TURNS_TO_TRUST = 5
_TURNS_TO_BE_STEADY = 60

PRODUCER = record_type(
    arrived=np.int64,
    usual_gap=np.int64,
    gaps_seen=np.int64,
    newest=np.int64,
    delay=np.int64,  # a fading maximum of how old its events are when they arrive
    turns=np.int64,  # the seconds in which it has been heard; gaps would miss one that never pauses
)


class StreamClock:
    def __init__(self, stream: str, spec: RuleSpec) -> None:
        self._stream, self._spec = stream, spec
        self._settings = with_attributes(np.zeros(1, INPUT_SETTINGS)[0])
        self._settings.idle, self._settings.by_clock = spec.idle.ToNanoseconds(), spec.close == CLOSE_CLOCK
        self.feed = Feed(stream, self._settings, spec.stall_hold.ToNanoseconds())
        self._producers = Table(PRODUCER, arrived=LOWEST, newest=LOWEST)
        self._numbers: dict[str, int] = {}

    @property
    def heard(self) -> bool:
        return bool(self.feed.state.arrived != LOWEST)

    def step(self, batch: Batch, late_before: int, *, tick: bool) -> Iterator[Notice]:
        feed, state, events = self.feed, self.feed.state, batch.streams.get(self._stream)
        feed.set_time(batch)
        until = batch.complete_until if self._stream in batch.complete_streams else None
        if until is not None or (events and self._settings.by_clock):
            yield from feed.note_arrival()
        if until is not None:
            state.completed = max(state.completed, until)
        if events:
            feed.count(len(events), int(np.searchsorted(events.times, late_before)))
            if self._settings.by_clock:
                self._note_events(events)
        if tick:
            if self._is_steady():
                feed.expect()
            elif not feed.stalled:
                state.expected_since = LOWEST
            yield from feed.check()
            self._forget_the_silent()

    def reached(self) -> int:
        state = self.feed.state
        if not len(self._producers):
            return int(state.completed)
        cautious = bool(self._settings.idle or state.expected_since != LOWEST)
        lateness, assumed = self._spec.lateness.ToNanoseconds(), ASSUMED_DELAY * (self._turns() < _TURNS_TO_TRUST)
        slowest = _slowest(self._settings, state, self._producers.rows, cautious, lateness, assumed)
        return int(max(state.completed, slowest - lateness))

    def save(self, prefix: str) -> dict[str, Array]:
        saved = save_tables(prefix, self.feed.tables | {"producers": self._producers})
        return saved | {f"{prefix}.names": pack_json(list(self._numbers))}

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        load_tables(prefix, self.feed.tables | {"producers": self._producers}, saved)
        self._numbers = {name: number for number, name in enumerate(unpack_json(saved[f"{prefix}.names"]))}

    def _turns(self) -> int:
        return int(self._producers.rows["turns"].max(initial=0))

    def _is_steady(self) -> bool:
        """Whether the stream is so regular that silence means a broken feed."""
        state, idle = self.feed.state, self._settings.idle
        if self._spec.sparse or idle >= NEVER or not self.heard:
            return False
        if not self._settings.by_clock:
            return bool(idle > 0)
        # A producer that sends its events in lots has gaps as long as their delay.
        delay = int(self._producers.rows["delay"].max(initial=0))
        usual = max(idle, SHORTEST_IDLE, 2 * _DELAYS_TO_WAIT * delay)
        # No gap is recorded as longer than `idle`, so one near it may have been of any length.
        regular = _DELAYS_TO_WAIT * state.usual_gap <= usual and 2 * state.usual_gap <= (idle or NEVER)
        return bool(regular and max(state.gaps_seen, self._turns()) >= _TURNS_TO_BE_STEADY)

    def _note_events(self, events: Events) -> None:
        times, column = events.times, events.frame.get_column(self._spec.clock_by, default=None)
        if column is None:
            names, oldest, newest = [""], times[:1].copy(), times[-1:].copy()
        else:
            rows = pl.DataFrame({"name": to_labels(column), "time": times})
            spans = rows.group_by("name", maintain_order=True).agg(oldest=pl.first("time"), newest=pl.last("time"))
            names = spans["name"].to_list()
            oldest, newest = (spans[end].to_numpy(writable=True) for end in ("oldest", "newest"))
        known = self._numbers
        numbers = [
            known.setdefault(name if name in known or len(known) < MOST_PRODUCERS else "", len(known)) for name in names
        ]
        self._producers.grow(len(known))
        _note_arrivals(self._settings, self.feed.state, self._producers.rows, np.array(numbers), oldest, newest)

    def _forget_the_silent(self) -> None:
        """A producer that lagged when it was last heard would otherwise hold the clock back for ever."""
        if len(self._producers) > 1:
            arrived = self._producers.rows["arrived"]
            kept = arrived >= arrived.max() - max(_FORGET_AFTER, self._settings.idle)
            if not kept.all():
                self._numbers = {name: number for number, name in enumerate(compress(self._numbers, kept))}
                self._producers.replace(self._producers.rows[kept])


@kernel
def _note_arrivals(
    settings: Record, feed: Record, producers: Records, numbers: Ints, oldest: Ints, newest: Ints
) -> None:
    for row in range(len(numbers)):
        producer = producers[numbers[row]]
        now = feed.now - feed.paused
        # The many requests of one flush must not talk its delay down.
        faded = min(producer.delay // _DELAYS_REMEMBERED, now - producer.arrived) if producer.turns else 0
        producer.turns += now // SECOND != producer.arrived // SECOND
        note_arrival(settings, producer, now)
        producer.newest = max(producer.newest, min(newest[row], feed.now))
        producer.delay = max(min(feed.now - oldest[row], DAY), producer.delay - faded)


@kernel
def _slowest(settings: Record, feed: Record, producers: Records, cautious: bool, lateness: int, assumed: int) -> int:
    """A silent producer's clock goes on from its newest event, so one that lags keeps its lag."""
    slowest = HIGHEST
    for number in range(len(producers)):
        producer = producers[number]
        if cautious:
            gained = max(overdue_by(settings, feed, producer), 0)
        else:
            silence = feed.now - feed.paused - producer.arrived
            lag = min(_DELAYS_TO_WAIT * producer.delay, max(idle_after(settings, producer), ASSUMED_DELAY))
            # An assumed delay holds back only the time after the newest event, so what has come is still judged.
            gained = min(silence - lag, max(silence - assumed, lateness)) if silence > max(lag, SHORTEST_WAIT) else 0
        slowest = min(slowest, producer.newest + gained, feed.now)
    return slowest

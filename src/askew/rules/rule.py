"""One running rule: its clock, its counts, and the hand-over to what it has learned from history."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from askew.data.arrays import Array
from askew.data.events import Events
from askew.data.state import pack_json, unpack_json
from askew.data.time import MINUTE, stamp
from askew.rules.clocks import ASSUMED_DELAY, SHORTEST_WAIT, StreamClock
from askew.rules.intake import Tally, prepare
from askew.rules.matcher import Matcher
from askew.rules.matches import Matches
from askew.rules.plan import Plan
from askew.rules.records import LOUD
from askew.specs.rules import Source
from askew.v1.detector_pb2 import RuleStatus
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.spec_pb2 import CLOSE_CLOCK
from askew.windows import Batch, Notice
from askew.windows.records import LOWEST

# A backfill comes as many writes, and each starts the warming again. One without end may do so only for this long.
_LONGEST_HOLD = 5 * MINUTE


@dataclass
class Progress:
    """Offsets are those of the log."""

    # Events up to this time, and deadlines before it, have been judged. An earlier event is late.
    watermark: int = LOWEST
    first_heard: int = LOWEST
    # What was written up to here came before the rule.
    born: int = 0
    # While it warms: the last entry whose events are to come from history; and where and when judging stopped.
    warming_through: int | None = None
    held_at: int = 0
    held_since: int = 0
    warms_again: bool = False


class Rule:
    def __init__(self, deployment: RuleDeployment) -> None:
        self.deployment, self.spec, self.plan = deployment, deployment.spec, Plan(deployment.spec)
        self.progress, self.tally, self._matcher = Progress(), Tally(), Matcher(self.plan)
        self._clocks = {one.name: StreamClock(one.name, self.spec) for one in self.plan.sources if not one.is_findings}
        self.streams = list(self._clocks)
        self.finders = [source.name for source in self.plan.sources if source.is_findings]
        self._slowest = ""

    @property
    def is_warming(self) -> bool:
        return self.progress.warming_through is not None

    def take_over(self, old: "Rule") -> list[Notice]:
        """Go on from where another version stands, and return its troubles that this one will not follow up."""
        self.tally, old.tally = old.tally, Tally()
        return self.join(old)

    def join(self, old: "Rule") -> list[Notice]:
        """Likewise, but beside it."""
        self.progress, ended = replace(old.progress), []
        alike = (old.spec.clock_by, old.spec.close) == (self.spec.clock_by, self.spec.close)
        for stream, clock in old._clocks.items():
            if alike and stream in self._clocks:
                self._clocks[stream].load("clock", clock.save("clock"))
            else:
                ended += clock.feed.troubles()
        return ended

    def troubles(self) -> list[Notice]:
        return [notice for clock in self._clocks.values() for notice in clock.feed.troubles()]

    def begin_warming(self, offset: int, now: int) -> None:
        """Forget what history can tell again, and hold new events until `finish_warming`."""
        progress = self.progress
        if not self.is_warming:
            progress.held_at, progress.held_since = offset, now
        if progress.first_heard == LOWEST:
            progress.watermark = LOWEST
        progress.warming_through, progress.warms_again, self._matcher = offset, False, Matcher(self.plan)

    def finish_warming(self, warmed: Mapping[str, Array]) -> None:
        held, self._matcher = self._matcher.journal, Matcher(self.plan)
        self._matcher.load(warmed)
        self.progress.watermark = max(self.progress.watermark, int(warmed["reached"][0]))
        self.progress.warming_through = None
        self.tally.counts["late"] += self._matcher.journal.take_in(held, self.progress.watermark)

    def step(
        self,
        batch: Batch,
        findings: Mapping[str, Events],
        finders: Mapping[str, int],
        *,
        tick: bool,
        leader: "Rule | None" = None,
    ) -> tuple[Matches | None, list[Notice]]:
        """`finders` says how far each monitor and rule that it reads has come, which is LOWEST until it begins.

        With a `leader` that has taken the batch already, it goes by that one's clock.
        """
        progress = self.progress
        notices = [
            notice for clock in self._clocks.values() for notice in clock.step(batch, progress.watermark, tick=tick)
        ]
        for source in self.plan.sources:
            if events := (findings if source.is_findings else batch.streams).get(source.name):
                self._accept(source, events)
        reached, columns = self._reached(batch.now, finders), None
        if not self.is_warming:
            progress.watermark = max(progress.watermark, leader.progress.watermark if leader else reached)
            columns = self._judge()
            self.tally.counts.update(self._matcher.take_counts())
        progress.warms_again |= any(stream in self._clocks for stream in batch.backfilled_streams)
        if progress.warms_again and not (self.is_warming and batch.now - progress.held_since >= _LONGEST_HOLD):
            self.begin_warming(batch.offset, batch.now)
        return self._own(Matches(self.deployment, list(self.plan.measures), columns)) if columns else None, notices

    def clear_out(self) -> None:
        self._matcher.clear_out(np.empty(0, np.int64))

    def status(self) -> RuleStatus:
        watermark = self.progress.watermark
        return RuleStatus(
            name=self.spec.name,
            version=self.deployment.version,
            warming=self.is_warming,
            actors=self._matcher.head["actors"],
            partial_matches=self._matcher.partial_count,
            waiting_events=self._matcher.journal.waiting_count,
            judged_until=stamp(watermark) if watermark > LOWEST else None,
            slowest_input=self._slowest if len(self.plan.sources) > 1 else "",
            stalled_streams=[stream for stream, clock in self._clocks.items() if clock.feed.stalled],
            timezone=self.spec.timezone,
            **{name: +counts for name, counts in vars(self.tally).items()},
        )

    def save(self) -> dict[str, Array]:
        saved = self._matcher.save() | {"rule": pack_json([asdict(self.progress), vars(self.tally)])}
        for number, clock in enumerate(self._clocks.values()):
            saved |= clock.save(f"clock{number}")
        return saved

    def load(self, saved: Mapping[str, Array]) -> None:
        progress, tally = unpack_json(saved["rule"])
        self.progress = Progress(**progress)
        self.tally = Tally(**{name: Counter(counts) for name, counts in tally.items()})
        self._matcher.load(saved)
        for number, clock in enumerate(self._clocks.values()):
            clock.load(f"clock{number}", saved)

    def _own(self, matches: Matches) -> Matches | None:
        shard, plan = self.plan.shard, self.plan
        if shard and plan.has_chains and plan.is_divisible and not (own := shard.has(matches.actors())).all():
            self.tally.counts["matches"] -= int(np.count_nonzero(~own))
            return matches[own] or None
        return matches

    def _judge(self) -> dict[str, Array] | None:
        journal, most, progress = self._matcher.journal, self.spec.max_waiting, self.progress
        if (
            0 < most < journal.waiting_count
            and journal.waiting_count - (due := journal.count_due(progress.watermark)) > most
        ):
            # Finding the time costs a look at all that wait, so room is made for many more.
            progress.watermark = journal.time_of_waiting(journal.waiting_count - (most - most // 8) - 1)
            self.tally.counts["hurried"] += journal.count_due(progress.watermark) - due
        return self._matcher.advance(progress.watermark)

    def _accept(self, source: Source, events: Events) -> None:
        late = int(np.searchsorted(events.times, self.progress.watermark))
        self.tally.counts.update(events=len(events), late=late)
        events = events[late:] if late else events
        voices = np.full(len(events), LOUD, np.int8)
        self._matcher.journal.add(prepare(self.plan, source, events, voices, self.tally))

    def _reached(self, now: int, finders: Mapping[str, int]) -> int:
        """Return the clock of the slowest input."""
        heard = {Source(name, True): time for name, time in finders.items() if time > LOWEST}
        heard |= {Source(stream): clock.reached() for stream, clock in self._clocks.items() if clock.heard}
        if not heard:
            return LOWEST
        if self.progress.first_heard == LOWEST:
            self.progress.first_heard = now
        reached, self._slowest = min(
            (heard[source] if source in heard else self._unheard(source, now), source.name)
            for source in self.plan.sources
        )
        return reached

    def _unheard(self, source: Source, now: int) -> int:
        """Give the clock of an input that has sent nothing. A stream's first flush may still be on its way."""
        wait = self.spec.idle.ToNanoseconds() or (SHORTEST_WAIT if source.is_findings else ASSUMED_DELAY)
        if self.spec.close != CLOSE_CLOCK or now - self.progress.first_heard <= wait:
            return LOWEST
        return now - self.spec.lateness.ToNanoseconds() - (0 if source.is_findings else wait)

"""One running monitor: its windows, the versions that judge them, and its incidents."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Record, Records
from askew.data.enums import words
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.data.time import stamp
from askew.engine import findings
from askew.engine.companion import Companion
from askew.engine.evidence import SIGHT, Sights
from askew.engine.judge import Judge
from askew.engine.memory import Memory
from askew.engine.scores import Scores, input_columns, score_columns
from askew.engine.watches import Watches
from askew.scoring.policy import ESCALATED
from askew.specs.differences import JUDGING_KEYS, differences, same_windows
from askew.specs.monitors import is_trained
from askew.v1.detector_pb2 import MonitorStatus, WindowStatus
from askew.v1.finding_pb2 import CAUSE_FORECAST, CAUSE_LATENESS, CAUSE_SILENCE, CAUSE_STALL, Finding, Mover
from askew.v1.spec_pb2 import MonitorSpec, Severity
from askew.windows import Batch, Notice, Windower, Windows
from askew.windows.groups import ByGroup, labels_of

if TYPE_CHECKING:
    from askew.windows.shard import Shard

_MOST_JUDGES = 4
# Explaining a finding takes time, and a shadow that floods must not hold up the live version.
_MOST_UNHEARD_AT_ONCE = 500

# Takes the findings that nobody is told.
Unheard = Callable[[Iterable[Finding]], object]


class Monitor:
    def __init__(self, judges: Sequence[Judge], companion: Companion | None = None) -> None:
        # Oldest first. The last is in force; the others finish the windows that it was trained on.
        self.judges = list(judges)
        self.windower = Windower(self.spec)
        self._memory, self._watches = Memory(), Watches()
        self._incidents = self._memory.incidents
        self._counts = Table(record_type(windows=np.int64), len(WindowStatus.values()))
        self._tables = self._memory.tables | {"counts": self._counts} | self._watches.tables
        self.companion: Companion | None = None
        self.shard: Shard | None = None
        self._is_own = ByGroup(np.bool_)
        self.accompany(companion)

    @property
    def spec(self) -> MonitorSpec:
        return self.judges[-1].spec

    def introduce(self, newcomer: Judge | Companion) -> None:
        """Have one that does not run yet look up the groups. That takes long, and may go on beside `step`."""
        keys, no_groups = self.windower.target.keys.keys, np.empty(0, np.int64)
        judge = newcomer.judge if isinstance(newcomer, Companion) else newcomer
        if same_windows(self.spec, judge.spec):
            (newcomer.takes if isinstance(newcomer, Companion) else judge.members_of)(keys, no_groups)

    def take_over(self, judge: Judge) -> None:
        """Put a version in force whose spec makes the same windows. Open windows and incidents stay."""
        if not JUDGING_KEYS.issuperset(differences(judge.spec, self.spec)):
            saved, self.windower = self.windower.save(), Windower(judge.spec)
            self.windower.load(saved)
        incidents, groups = self._incidents.rows, np.flatnonzero(self._incidents.rows["severity"])
        starts = self.windower.grid.starts(incidents["start"][groups])
        accepted = judge.accepts(self.windower.target.keys.keys, groups, starts)
        incidents["accepted"][groups[accepted]] = True
        self._hand_over(groups[~accepted], judge)
        earlier = [old for old in self.judges if old.deployment.version and old.first_window < judge.first_window]
        # The oldest is the one that the slowest group still needs.
        self.judges = [*earlier[: _MOST_JUDGES - 1], judge]
        if self.companion and self.companion.judge is judge:
            self.companion = None

    def accompany(self, companion: Companion | None) -> None:
        """Change what runs beside the live version. It starts from the incidents that are open, as if promoted."""
        if companion:
            # A version has one set of tracks, even while it has two jobs.
            same = (judge for judge in self.judges if judge.deployment == companion.judge.deployment)
            companion.judge = next(same, companion.judge)
            companion.unheard.copy_from(self._memory)
        for judge in (self.judges[-1], companion.judge) if companion else self.judges[-1:]:
            self._hand_over(np.flatnonzero(self._incidents.rows["severity"]), judge)
        self.companion = companion

    def step(
        self, batch: Batch, keep: Callable[[Scores], object], unheard: Unheard | None = None, *, tick: bool
    ) -> Iterator[Finding]:
        if shard := self.shard:
            narrowed = {name: shard.narrow(name, self.spec.by, rows) for name, rows in batch.metrics.items()}
            batch = replace(batch, metrics=narrowed)
        yield from (
            findings.about_metric(self.spec, notice) for notice in self._to_tell(self.windower.step(batch, tick=tick))
        )
        if tick and (self.judges[-1].deployment.version or not is_trained(self.spec)):
            for source in self.windower.inputs:
                source.expect()
        for windows in self._closed():
            yield from self._watches.silences(self.spec, self.windower, windows)
            if self.spec.HasField("forecast"):
                yield from self._watches.crossings(self.spec, self.judges[-1], self.windower, windows)
            if self.companion and len(windows):
                yield from self._judge_in_company(self.companion, windows, keep, unheard)
                continue
            for judge, rows in self._turns(windows):
                own = windows if rows is None else windows[rows]
                yield from self._findings(judge, own, *self._judge(judge, own, keep))
        if tick and not self.spec.HasField("forecast"):
            yield from self._watches.withdraw(self.spec, self.windower, batch.now, CAUSE_FORECAST)
        if tick and len(self.judges) > 1:
            self._dismiss_finished_judges()
        if tick and (kept := self.windower.prune()) is not None:
            self._keep(kept)

    def confine(self, *, keeps_counts: bool) -> None:
        """Drop the incidents of groups that are now another shard's. Those fall silent here, and are not judged."""
        others = np.flatnonzero(~self._own_groups())
        for memory in (self._memory, self.companion.unheard) if self.companion else (self._memory,):
            memory.incidents.rows[others[others < len(memory.incidents)]] = 0
        self._watches.forget(others)
        if not keeps_counts:
            self._counts.rows[:] = 0
            for source in self.windower.inputs:
                source.feed.state["late"] = 0
                source.places.leave_out(-source.places.left_out)
            if self.companion:
                self.companion.forget_evidence()

    @property
    def group_count(self) -> int:
        return int(np.count_nonzero(self._own_groups())) if self.shard else len(self.windower.target.keys)

    def open_incidents(self) -> Iterator[tuple[dict[str, str], int, Severity.ValueType]]:
        """Give each one's labels, start and severity."""
        incidents, keys = self._incidents.rows, self.windower.target.keys.keys
        for group in np.flatnonzero(incidents["severity"]).tolist():
            start = self.windower.grid.start(incidents[group]["start"])
            yield labels_of(self.spec.by, keys[group]), start, incidents[group]["severity"]

    def withdraw(self, now: int) -> list[Finding]:
        """End every open incident, as the monitor stops."""
        spec, version = self.spec, self.judges[-1].deployment.version
        troubles = dict.fromkeys(notice for source in self.windower.inputs for notice in source.troubles())
        ended = [findings.about_metric(spec, notice, withdrawn=True) for notice in self._to_tell(troubles)]
        ended += self._watches.withdraw(spec, self.windower, now, CAUSE_SILENCE, CAUSE_FORECAST)
        for labels, start, severity in self.open_incidents():
            ended.append(
                findings.about_group(
                    spec,
                    labels,
                    findings.WITHDRAWN,
                    start=start,
                    time=max(now, start),
                    severity=severity,
                    version=version,
                )
            )
        return ended

    def status(self) -> MonitorStatus:
        feeds = {source.metric: source.feed for source in self.windower.inputs}
        troubles = (notice for source in self.windower.inputs for notice in source.troubles())
        since = self.companion.witness.since if self.companion else None
        return MonitorStatus(
            name=self.spec.name,
            version=self.judges[-1].deployment.version,
            group_count=self.group_count,
            open_incidents=int(np.count_nonzero(self._incidents.rows["severity"])) + self._watches.open_count,
            windows={name: self._counts.rows["windows"][code] for code, name in words(WindowStatus.DESCRIPTOR).items()},
            timezone=self.spec.timezone,
            waiting_groups=int(self.windower.target.feed.state["queue_length"]),
            late_samples=sum(int(feed.state["late"]) for feed in feeds.values()),
            unplaced_samples=sum(source.places.left_out for source in self.windower.inputs),
            stalled_metrics=dict.fromkeys(notice.metric for notice in troubles if notice.cause == CAUSE_STALL),
            accompanied_since=None if since is None else stamp(since),
        )

    def save(self) -> dict[str, Array]:
        saved = self.windower.save() | save_tables("monitor", self._tables)
        for position, judge in enumerate(self.judges):
            saved |= judge.save(f"judge{position}")
        return saved | self.companion.save() if self.companion else saved

    def load(self, saved: Mapping[str, Array]) -> None:
        self.windower.load(saved)
        load_tables("monitor", self._tables, saved)
        for position, judge in enumerate(self.judges):
            judge.load(f"judge{position}", saved)
        if self.companion:
            self.companion.load(saved)

    def _to_tell(self, notices: Iterable[Notice]) -> Iterable[Notice]:
        """Each shard has its own share of late rows, so the first speaks for all."""
        is_quiet = self.shard and self.shard.number
        return [one for one in notices if one.cause != CAUSE_LATENESS] if is_quiet else notices

    def _own_groups(self) -> Flags:
        assert self.shard
        return self._is_own.of(self.windower.target.keys.keys, self.shard.has)

    def _keep(self, groups: Ints) -> None:
        """Follow the windower, which has dropped all other groups and numbered these anew."""
        self._memory.keep(groups)
        self._watches.keep(groups)
        if self.companion:
            self.companion.keep(groups)

    def _closed(self) -> Iterator[Windows]:
        for windows in self.windower.closed():
            if not self.shard or (own := self._own_groups()[windows.groups]).all():
                yield windows
                continue
            self.windower.target.retire(windows.groups[~own])
            if own.any():
                yield windows[own]

    def _hand_over(self, groups: Ints, judge: Judge) -> None:
        """Have a version take these groups' open incidents from whichever is heard for them."""
        keys = self.windower.target.keys.keys
        if self.companion:
            taken = self.companion.takes(keys, groups)
            judge.inherit(self.companion.judge, keys, groups[taken])
            groups = groups[~taken]
        judge.inherit(self.judges[-1], keys, groups)

    def _turns(self, windows: Windows) -> Iterator[tuple[Judge, Flags | None]]:
        """Give each window to the newest version that was not trained on it. None stands for all rows."""
        if len(self.judges) == 1 and len(windows):
            yield self.judges[0], None
            return
        turns = np.searchsorted([judge.first_window for judge in self.judges[1:]], windows.windows, side="right")
        for turn in np.unique(turns):
            yield self.judges[turn], turns == turn

    def _judge_in_company(
        self, companion: Companion, windows: Windows, keep: Callable[[Scores], object], unheard: Unheard | None
    ) -> Iterator[Finding]:
        if len(self.judges) > 1 or companion.deployment.share or windows.windows.min() < companion.judge.first_window:
            yield from self._judge_in_parts(companion, windows, keep, unheard)
            return
        live = Sights(*self._judge(self.judges[0], windows, keep))
        yield from self._findings(self.judges[0], windows, *live)
        own = Sights(*self._judge_unheard(companion, companion.judge, windows, unheard))
        companion.compare(windows, live, own)

    def _judge_in_parts(
        self, companion: Companion, windows: Windows, keep: Callable[[Scores], object], unheard: Unheard | None
    ) -> Iterator[Finding]:
        """The rows differ in which versions may judge them, or in which is heard."""
        own = companion.judge
        # While it finishes windows for the version that replaced it, those come to it in its turn.
        successor = self.judges[self.judges.index(own) + 1] if own in self.judges else own
        shared = windows.windows >= successor.first_window
        taken = shared & companion.takes(self.windower.target.keys.keys, windows.groups)
        sides = [Sights(np.zeros(len(windows), np.int64), np.zeros(len(windows), SIGHT)) for _ in range(2)]
        # Each version with its rows, and those of them for which it is heard.
        parts = [(judge, True if rows is None else rows, ~taken, sides[0]) for judge, rows in self._turns(windows)]
        parts.append((own, shared, taken, sides[1]))
        for is_heard in (True, False):
            for judge, rows, heard, sights in parts:
                if not (chosen := rows & (heard == is_heard)).any():
                    continue
                picked = slice(None) if chosen.all() else chosen
                part = windows[picked]
                if is_heard:
                    members, verdicts = self._judge(judge, part, keep)
                    yield from self._findings(judge, part, members, verdicts)
                else:
                    members, verdicts = self._judge_unheard(companion, judge, part, unheard)
                sights.members[picked] = members
                for field in SIGHT.names or ():
                    sights.verdicts[field][picked] = verdicts[field]
        both = slice(None) if shared.all() else shared
        companion.compare(windows[both], *(Sights(one.members[both], one.verdicts[both]) for one in sides))

    def _judge_unheard(
        self, companion: Companion, judge: Judge, windows: Windows, unheard: Unheard | None
    ) -> tuple[Ints, Records]:
        members, verdicts = companion.unheard.verdicts(judge, self.windower.target.keys.keys, windows)
        if (changes := np.count_nonzero(verdicts["change"])) > _MOST_UNHEARD_AT_ONCE:
            companion.witness.stop_recording(int(windows.windows.min()))
        if changes and unheard and companion.witness.is_recording and not companion.is_standby:
            unheard(self._findings(judge, windows, members, verdicts))
        return members, verdicts

    def _judge(self, judge: Judge, windows: Windows, keep: Callable[[Scores], object]) -> tuple[Ints, Records]:
        keys, grid = self.windower.target.keys.keys, self.windower.grid
        members, verdicts = self._memory.verdicts(judge, keys, windows)
        if windows.reasons is not None:
            unjudged = windows.reasons > 0
            verdicts["status"][unjudged] = windows.reasons[unjudged]
            if windows.withheld is not None:
                verdicts["value"][unjudged] = windows.withheld[unjudged]
        self._counts.rows["windows"] += np.bincount(verdicts["status"], minlength=len(self._counts))
        columns = score_columns(grid, windows, verdicts) | input_columns(self.spec, windows)
        keep(Scores(self.spec.name, self.spec.by, keys, windows.groups, columns))
        return members, verdicts

    def _findings(self, judge: Judge, windows: Windows, members: Ints, verdicts: Records) -> Iterator[Finding]:
        keys, grid = self.windower.target.keys.keys, self.windower.grid
        for row in np.flatnonzero(verdicts["change"]).tolist():
            verdict = verdicts[row]
            yield (
                findings.about_group(
                    judge.spec,
                    labels_of(self.spec.by, keys[windows.groups[row]]),
                    verdict["change"],
                    start=grid.start(verdict["incident_start"]),
                    time=grid.start(windows.windows[row] + 1),
                    severity=verdict["severity"],
                    version=judge.deployment.version,
                    judgement=judge.explain(members[row], windows[row : row + 1], verdict)
                    if np.isfinite(verdict["score"])
                    else None,
                    movers=self._movers(windows, row, verdict),
                )
            )

    def _movers(self, windows: Windows, row: int, verdict: Record) -> list[Mover]:
        if windows.movers is None or verdict["change"] > ESCALATED or self.spec.metrics:
            return []
        # With no model to expect anything, the limit that was crossed gives the side.
        rose = verdict["value"] > np.nan_to_num(
            verdict["expected"], nan=self.spec.below if self.spec.HasField("below") else -np.inf
        )
        notable = self.windower.target.members.standing_out(windows.movers[row], rose=bool(rose))
        return [Mover(labels=labels, move=move) for labels, move in notable]

    def _dismiss_finished_judges(self) -> None:
        groups = self.windower.target.groups.rows
        pending = groups["reported"][groups["awake"] | (groups["cell_count"] > 0)]
        while len(self.judges) > 1 and len(pending) and pending.min() >= self.judges[1].first_window:
            del self.judges[0]

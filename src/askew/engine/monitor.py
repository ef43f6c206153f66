"""One running monitor: its windows, the versions that judge them, and its incidents."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from askew.data.arrays import Array, Record
from askew.data.enums import words
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.engine import findings
from askew.engine.judge import Judge
from askew.engine.scores import Scores, score_columns
from askew.engine.watches import Watches
from askew.scoring.checks import CHECK_STATE
from askew.scoring.online import BASELINE
from askew.scoring.policy import ESCALATED, INCIDENT
from askew.specs.inputs import INPUT_KEYS
from askew.specs.monitors import is_trained
from askew.v1.detector_pb2 import MonitorStatus, WindowStatus
from askew.v1.finding_pb2 import CAUSE_FORECAST, CAUSE_SILENCE, Finding, Mover
from askew.v1.spec_pb2 import MonitorSpec, Severity
from askew.windows import Batch, Windower, Windows
from askew.windows.groups import key_of, labels_of

# Saved windows mean something only under these parts of a spec.
_WINDOW_KEYS = (*INPUT_KEYS, "inputs", "value", "metrics", "by", "window", "drivers", "timezone", "close", "max_lag")
_MOST_JUDGES = 4


def same_windows(one: MonitorSpec, other: MonitorSpec) -> bool:
    return all(getattr(one, key) == getattr(other, key) for key in _WINDOW_KEYS)


class Monitor:
    def __init__(self, judges: Sequence[Judge]) -> None:
        # Oldest first. The last is in force; the others finish the windows that it was trained on.
        self.judges = list(judges)
        self.windower = Windower(self.spec)
        self._incidents = Table(INCIDENT)
        self._checks = Table(CHECK_STATE)
        self._counts = Table(record_type(windows=np.int64), len(WindowStatus.values()))
        self._tables = {"incidents": self._incidents, "checks": self._checks, "counts": self._counts}
        self._baselines, self._watches = Table(BASELINE), Watches()
        self._tables |= {"baselines": self._baselines} | self._watches.tables

    @property
    def spec(self) -> MonitorSpec:
        return self.judges[-1].spec

    def take_over(self, judge: Judge) -> None:
        """Put a version in force whose spec makes the same windows. Open windows and incidents stay."""
        if judge.spec != self.spec:
            saved, self.windower = self.windower.save(), Windower(judge.spec)
            self.windower.load(saved)
        for labels, start, _ in self.open_incidents():
            key = key_of(self.spec.by, labels)
            if judge.accepts(labels, start):
                self._incidents.rows["accepted"][self.windower.target.keys.numbers[key]] = True
            else:
                judge.inherit(self.judges[-1], key)
        earlier = [old for old in self.judges if old.deployment.version and old.first_window < judge.first_window]
        # The oldest is the one that the slowest group still needs.
        self.judges = [*earlier[: _MOST_JUDGES - 1], judge]

    def step(self, batch: Batch, keep: Callable[[Scores], object], *, tick: bool) -> Iterator[Finding]:
        yield from (findings.about_metric(self.spec, notice) for notice in self.windower.step(batch, tick=tick))
        if tick and (self.judges[-1].deployment.version or not is_trained(self.spec)):
            for source in self.windower.inputs:
                source.expect()
        for windows in self.windower.closed():
            self._incidents.grow(len(self.windower.target.keys))
            yield from self._watches.silences(self.spec, self.windower, windows)
            if self.spec.HasField("forecast"):
                yield from self._watches.crossings(self.spec, self.judges[-1], self.windower, windows)
            if len(self.judges) == 1:
                yield from self._judge(self.judges[0], windows, keep)
                continue
            firsts = [judge.first_window for judge in self.judges[1:]]
            turns = np.searchsorted(firsts, windows.windows, side="right")
            for turn in np.unique(turns):
                yield from self._judge(self.judges[turn], windows[turns == turn], keep)
        if tick and not self.spec.HasField("forecast"):
            yield from self._watches.withdraw(self.spec, self.windower, batch.now, CAUSE_FORECAST)
        if tick and len(self.judges) > 1:
            self._dismiss_finished_judges()

    def open_incidents(self) -> Iterator[tuple[dict[str, str], int, Severity.ValueType]]:
        """Give each one's labels, start and severity."""
        incidents, keys = self._incidents.rows, self.windower.target.keys.keys
        for group in np.flatnonzero(incidents["severity"]).tolist():
            start = self.windower.grid.start(incidents[group]["start"])
            yield labels_of(self.spec.by, keys[group]), start, incidents[group]["severity"]

    def withdraw(self, now: int) -> list[Finding]:
        """End every open incident, as the monitor stops."""
        spec, version = self.spec, self.judges[-1].deployment.version
        troubles = dict.fromkeys(notice for source in self.windower.inputs for notice in source.feed.troubles())
        ended = [findings.about_metric(spec, notice, withdrawn=True) for notice in troubles]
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
        return MonitorStatus(
            name=self.spec.name,
            version=self.judges[-1].deployment.version,
            group_count=len(self.windower.target.keys),
            open_incidents=int(np.count_nonzero(self._incidents.rows["severity"])) + self._watches.open_count,
            windows={name: self._counts.rows["windows"][code] for code, name in words(WindowStatus.DESCRIPTOR).items()},
            timezone=self.spec.timezone,
            waiting_groups=int(self.windower.target.feed.state["queue_length"]),
            late_samples=sum(int(feed.state["late"]) for feed in feeds.values()),
            stalled_metrics=dict.fromkeys(one.source.name for one in self.windower.inputs if one.feed.stalled),
        )

    def save(self) -> dict[str, Array]:
        saved = self.windower.save() | save_tables("monitor", self._tables)
        for position, judge in enumerate(self.judges):
            saved |= judge.save(f"judge{position}")
        return saved

    def load(self, saved: Mapping[str, Array]) -> None:
        self.windower.load(saved)
        load_tables("monitor", self._tables, saved)
        for position, judge in enumerate(self.judges):
            judge.load(f"judge{position}", saved)

    def _judge(self, judge: Judge, windows: Windows, keep: Callable[[Scores], object]) -> Iterator[Finding]:
        keys, grid = self.windower.target.keys.keys, self.windower.grid
        members = judge.members_of(keys, windows.groups)
        members[windows.windows < judge.first_window] = -1
        self._checks.grow(len(keys) if judge.spec.checks else 0)
        checks = self._checks.rows if judge.spec.checks else self._checks.rows[:0]
        if len(self._baselines) or members.min() < 0:
            self._baselines.grow(len(keys))
        verdicts = judge.judge(members, windows, self._incidents.rows, checks, self._baselines.rows)
        if windows.reasons is not None:
            unjudged = windows.reasons > 0
            verdicts["status"][unjudged] = windows.reasons[unjudged]
            if windows.withheld is not None:
                verdicts["value"][unjudged] = windows.withheld[unjudged]
        self._counts.rows["windows"] += np.bincount(verdicts["status"], minlength=len(self._counts))
        columns = score_columns(grid, windows, verdicts)
        keep(Scores(self.spec.name, self.spec.by, keys, windows.groups, columns))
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

"""One running monitor: its windows, the versions that judge them, and its incidents."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from askew.data.arrays import Array, Flags
from askew.data.enums import words
from askew.data.state import load_tables, save_tables
from askew.data.time import stamp
from askew.engine import findings
from askew.engine.companion import Companion
from askew.engine.court import Court
from askew.engine.hearing import Hearing, Unheard
from askew.engine.judge import Judge
from askew.engine.scores import Scores
from askew.engine.watches import Watches
from askew.specs.differences import JUDGING_KEYS, differences, same_windows
from askew.specs.monitors import is_trained
from askew.v1.detector_pb2 import MonitorStatus, WindowStatus
from askew.v1.finding_pb2 import CAUSE_FORECAST, CAUSE_LATENESS, CAUSE_SILENCE, CAUSE_STALL, Finding
from askew.v1.spec_pb2 import MonitorSpec, Severity
from askew.windows import Batch, Notice, Windower, Windows
from askew.windows.groups import ByGroup, labels_of
from askew.windows.records import LOWEST

if TYPE_CHECKING:
    from askew.windows.shard import Shard


class Monitor:
    def __init__(self, judges: Sequence[Judge], companion: Companion | None = None) -> None:
        self._court, self._watches = Court(judges), Watches()
        self.windower = Windower(self.spec)
        self._tables = self._court.tables | self._watches.tables
        self.shard: Shard | None = None
        self._is_own = ByGroup(np.bool_)
        # No tick before this changes anything. LOWEST lasts until the next tick, and None is yet to be worked out.
        self._rests_until: int | None = LOWEST
        self.accompany(companion)

    @property
    def spec(self) -> MonitorSpec:
        return self._court.judges[-1].spec

    @property
    def judges(self) -> list[Judge]:
        """Oldest first. The last is in force."""
        return self._court.judges

    @property
    def companion(self) -> Companion | None:
        return self._court.companion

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
        self._court.take_over(judge, self.windower.target.keys.keys, self.windower.grid)
        self._rests_until = LOWEST

    def accompany(self, companion: Companion | None) -> None:
        """Change what runs beside the live version. It starts from the incidents that are open, as if promoted."""
        self._court.accompany(companion, self.windower.target.keys.keys)

    def rests(self, now: int) -> bool:
        """Take a tick that has no rows for this monitor, if it would only move the time. Otherwise it needs `step`."""
        if self._rests_until is None:
            self._rests_until = self.windower.next_change() if len(self.judges) == 1 else LOWEST
        if now >= self._rests_until:
            return False
        self.windower.pass_time(now)
        return True

    def step(
        self, batch: Batch, keep: Callable[[Scores], object], unheard: Unheard | None = None, *, tick: bool
    ) -> Iterator[Finding]:
        if tick or self._rests_until != LOWEST:
            self._rests_until = None
        if shard := self.shard:
            narrowed = {name: shard.narrow(name, self.spec.by, rows) for name, rows in batch.metrics.items()}
            batch = replace(batch, metrics=narrowed)
        windower, judge = self.windower, self._court.judges[-1]
        for notice in self._to_tell(windower.step(batch, tick=tick)):
            yield findings.about_metric(judge.spec, notice)
        if tick and (judge.deployment.version or not is_trained(judge.spec)):
            for source in windower.inputs:
                source.expect()
        for windows in self._own_windows() if shard else windower.closed():
            yield from self._watches.step(judge, windower, windows)
            yield from Hearing(self._court, windower, keep, unheard).judge(windows)
        if tick:
            yield from self._tidy(batch.now)

    def confine(self, *, keeps_counts: bool) -> None:
        """Drop the incidents of groups that are now another shard's. Those fall silent here, and are not judged."""
        others = np.flatnonzero(~self._own_groups())
        self._court.forget_incidents(others)
        self._watches.forget(others)
        if not keeps_counts:
            self._court.forget_counts()
            for source in self.windower.inputs:
                source.feed.state.late = 0
                source.places.forget_count()

    @property
    def group_count(self) -> int:
        return int(np.count_nonzero(self._own_groups())) if self.shard else len(self.windower.target.keys)

    def open_incidents(self) -> Iterator[tuple[dict[str, str], int, Severity.ValueType]]:
        """Give each one's labels, start and severity."""
        incidents, keys = self._court.memory.incidents.rows, self.windower.target.keys.keys
        for group in self._court.troubled_groups.tolist():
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
        counts = self._court.counts.rows["windows"].tolist()
        return MonitorStatus(
            name=self.spec.name,
            version=self.judges[-1].deployment.version,
            group_count=self.group_count,
            open_incidents=len(self._court.troubled_groups) + self._watches.open_count,
            windows={name: counts[code] for code, name in words(WindowStatus.DESCRIPTOR).items()},
            timezone=self.spec.timezone,
            waiting_groups=self.windower.target.feed.state.queue_length,
            late_samples=sum(feed.state.late for feed in feeds.values()),
            unplaced_samples=sum(source.places.left_out for source in self.windower.inputs),
            stalled_metrics=dict.fromkeys(notice.metric for notice in troubles if notice.cause == CAUSE_STALL),
            accompanied_since=None if since is None else stamp(since),
        )

    def save(self) -> dict[str, Array]:
        return self.windower.save() | save_tables("monitor", self._tables) | self._court.save_versions()

    def load(self, saved: Mapping[str, Array]) -> None:
        self.windower.load(saved)
        load_tables("monitor", self._tables, saved)
        self._court.load_versions(saved)

    def _to_tell(self, notices: Iterable[Notice]) -> Iterable[Notice]:
        """Each shard has its own share of late rows, so the first speaks for all."""
        is_quiet = self.shard and self.shard.number
        return [one for one in notices if one.cause != CAUSE_LATENESS] if is_quiet else notices

    def _own_groups(self) -> Flags:
        assert self.shard
        return self._is_own.of(self.windower.target.keys.keys, self.shard.has)

    def _tidy(self, now: int) -> Iterator[Finding]:
        """Let go of the forecasts, versions and groups that are no longer needed."""
        if self._watches.has_outlooks and not self.spec.HasField("forecast"):
            yield from self._watches.withdraw(self.spec, self.windower, now, CAUSE_FORECAST)
        if len(self.judges) > 1 and (first := self.windower.target.first_unreported()) is not None:
            self._court.dismiss_finished(first)
        if (kept := self.windower.prune()) is not None:
            self._court.keep(kept)
            self._watches.keep(kept)

    def _own_windows(self) -> Iterator[Windows]:
        for windows in self.windower.closed():
            if (own := self._own_groups()[windows.groups]).all():
                yield windows
                continue
            self.windower.target.retire(windows.groups[~own])
            if own.any():
                yield windows[own]

"""The versions of one monitor that judge at the same time, and how they hand over to each other."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.state import Table, record_type
from askew.engine.companion import Companion
from askew.engine.judge import Judge
from askew.engine.memory import Memory
from askew.v1.detector_pb2 import WindowStatus
from askew.windows import Grid, Windows
from askew.windows.groups import Key

_MOST_JUDGES = 4


class Court:
    def __init__(self, judges: Sequence[Judge]) -> None:
        # Oldest first. The last is in force; the others finish the windows that it was trained on.
        self.judges = list(judges)
        self.companion: Companion | None = None
        self.memory = Memory()
        self.counts = Table(record_type(windows=np.int64), len(WindowStatus.values()))  # by status
        self.tables = self.memory.tables | {"counts": self.counts}

    @property
    def troubled_groups(self) -> Ints:
        """Those with an open incident."""
        return np.flatnonzero(self.memory.incidents.rows["severity"])

    def take_over(self, judge: Judge, keys: Sequence[Key], grid: Grid) -> None:
        incidents, groups = self.memory.incidents.rows, self.troubled_groups
        levels_began = incidents["start"][groups] + incidents["swung_after"][groups]
        accepted = judge.accepts(keys, groups, grid.starts(levels_began))
        incidents["accepted"][groups[accepted]] = True
        self._hand_over(keys, groups[~accepted], judge)
        earlier = [old for old in self.judges if old.deployment.version and old.first_window < judge.first_window]
        # The oldest is the one that the slowest group still needs.
        self.judges = [*earlier[: _MOST_JUDGES - 1], judge]
        if self.companion and self.companion.judge is judge:
            self.companion = None

    def accompany(self, companion: Companion | None, keys: Sequence[Key]) -> None:
        if companion:
            # A version has one set of tracks, even while it has two jobs.
            same = (judge for judge in self.judges if judge.deployment == companion.judge.deployment)
            companion.judge = next(same, companion.judge)
            companion.unheard.copy_from(self.memory)
        for judge in (self.judges[-1], companion.judge) if companion else self.judges[-1:]:
            self._hand_over(keys, self.troubled_groups, judge)
        self.companion = companion

    def turns(self, windows: Windows) -> Iterator[tuple[Judge, Flags | None]]:
        """Give each window to the newest version that was not trained on it. None stands for all rows."""
        if len(self.judges) == 1:
            yield self.judges[0], None
            return
        turns = np.searchsorted([judge.first_window for judge in self.judges[1:]], windows.windows, side="right")
        for turn in np.unique(turns):
            yield self.judges[turn], turns == turn

    def dismiss_finished(self, first_unjudged: int) -> None:
        while len(self.judges) > 1 and first_unjudged >= self.judges[1].first_window:
            del self.judges[0]

    def forget_incidents(self, groups: Ints) -> None:
        for memory in (self.memory, self.companion.unheard) if self.companion else (self.memory,):
            memory.incidents.rows[groups[groups < len(memory.incidents)]] = 0

    def forget_counts(self) -> None:
        self.counts.rows[:] = 0
        if self.companion:
            self.companion.forget_evidence()

    def keep(self, groups: Ints) -> None:
        self.memory.keep(groups)
        if self.companion:
            self.companion.keep(groups)

    def save_versions(self) -> dict[str, Array]:
        saved: dict[str, Array] = {}
        for position, judge in enumerate(self.judges):
            saved |= judge.save(f"judge{position}")
        return saved | self.companion.save() if self.companion else saved

    def load_versions(self, saved: Mapping[str, Array]) -> None:
        for position, judge in enumerate(self.judges):
            judge.load(f"judge{position}", saved)
        if self.companion:
            self.companion.load(saved)

    def _hand_over(self, keys: Sequence[Key], groups: Ints, judge: Judge) -> None:
        """Have a version take these groups' open incidents from whichever is heard for them."""
        if self.companion:
            taken = self.companion.takes(keys, groups)
            judge.inherit(self.companion.judge, keys, groups[taken])
            groups = groups[~taken]
        judge.inherit(self.judges[-1], keys, groups)

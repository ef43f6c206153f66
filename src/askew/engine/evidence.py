"""Counts what two versions make of the same windows, so that a flood can be told from an outage.

An incident of the newer version is *lone* if the baseline has none in that group, and goes on finding the group's
windows ordinary for a while. Lone incidents add up as *unexplained* until the baseline has trouble in a tenth as many
groups: then something real is going on, and a keener version is bound to see more of it.
"""

from typing import NamedTuple

import numpy as np

from askew.data.arrays import Ints, Records
from askew.data.state import Table, record_type
from askew.data.time import HOUR, MINUTE, stamp
from askew.scoring.policy import CALM_STRANGENESS, OPENED
from askew.v1.rollout_pb2 import Evidence
from askew.windows import Grid
from askew.windows.records import HIGHEST, LOWEST

FLOOD_RATIO = 10
LONGEST_PATIENCE = 15 * MINUTE

# What is kept of a verdict.
SIGHT = record_type(score=np.float64, severity=np.int8, change=np.int8)
_GROUP = record_type(
    # The last windows in which each version had an incident open.
    tried_at=np.int64,
    baseline_at=np.int64,
    # Incidents that will count as lone at the window `due`.
    pending=np.int32,
    due=np.int64,
    lone=np.bool_,
)
_TOTALS = record_type(
    **dict.fromkeys(("first", "last", "windows", "tried", "baseline", "lone_windows"), np.int64),
    **dict.fromkeys(("unexplained", "explained_at", "recorded_until"), np.int64),
)


class Sights(NamedTuple):
    """What a version made of some windows. A member of -1 is a group that it has no fit for."""

    members: Ints
    verdicts: Records  # with at least the fields of SIGHT


def patience_of(width: int) -> int:
    """Give the windows that the baseline has in which to notice what the newer version saw first."""
    return min(max(LONGEST_PATIENCE // width, 2), 10)


class Witness:
    def __init__(self, grid: Grid) -> None:
        self._grid, self.patience = grid, patience_of(grid.width)
        self._recent = max(HOUR // grid.width, 3 * self.patience)
        self._groups = Table(_GROUP, tried_at=LOWEST, baseline_at=LOWEST)
        totals = Table(_TOTALS, 1, first=HIGHEST, last=LOWEST, explained_at=LOWEST, recorded_until=HIGHEST)
        self._totals = totals.rows[0]
        self.tables = {"witness.groups": self._groups, "witness.totals": totals}

    @property
    def since(self) -> int | None:
        return None if self._totals["first"] == HIGHEST else int(self._grid.start(self._totals["first"]))

    @property
    def is_recording(self) -> bool:
        return bool(self._totals["recorded_until"] == HIGHEST)

    def stop_recording(self, window: int) -> None:
        self._totals["recorded_until"] = min(self._totals["recorded_until"], window)

    def keep(self, groups: Ints) -> None:
        self._groups.keep(groups)

    def add(self, groups: Ints, windows: Ints, tried: Sights, baseline: Sights) -> None:
        if not len(groups):
            return
        totals = self._totals
        totals["first"], totals["last"] = min(totals["first"], windows.min()), max(totals["last"], windows.max())
        self._groups.grow(int(groups.max()) + 1)
        # The online baseline sees only gross departures, so it cannot speak against a group's first fit.
        if baseline.members.min() < 0:
            fair = (baseline.members >= 0) | (tried.members < 0)
            self._count(groups[fair], windows[fair], tried.verdicts[fair], baseline.verdicts[fair])
        else:
            self._count(groups, windows, tried.verdicts, baseline.verdicts)

    def _count(self, groups: Ints, windows: Ints, tried: Records, baseline: Records) -> None:
        totals, pending = self._totals, self._groups.rows["pending"]
        totals["windows"] += np.count_nonzero(np.isfinite(tried["score"]))
        troubled = (tried["severity"] | baseline["severity"]) > 0
        if not (troubled.any() or pending[groups].any()):
            return
        opening = groups[tried["change"] == OPENED]
        totals["tried"] += len(opening)
        totals["baseline"] += np.count_nonzero(baseline["change"] == OPENED)
        rows = np.flatnonzero(troubled | (pending[groups] > 0) | np.isin(groups, opening))
        rows = rows[np.argsort(windows[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(windows[rows])) + 1):
            if troubled[own].any() or pending[groups[own]].any():
                self._follow(int(windows[own[0]]), groups[own], tried[own], baseline[own])

    def evidence(self) -> Evidence:
        if self.since is None:
            return Evidence()
        totals, start = self._totals, self._grid.start
        first, last = int(totals["first"]), int(totals["last"])
        return Evidence(
            since=stamp(self.since),
            until=stamp(start(last + 1)),
            windows=int(totals["windows"]),
            tried_incidents=int(totals["tried"]),
            baseline_incidents=int(totals["baseline"]),
            lone_windows=int(totals["lone_windows"]),
            unexplained=int(totals["unexplained"]),
            unexplained_since=stamp(start(max(int(totals["explained_at"]), first))),
            recent_groups=self._troubled_since("tried_at", last - self._recent),
            recent_since=stamp(start(max(last - self._recent, first))),
            recorded_until=None if self.is_recording else stamp(start(totals["recorded_until"])),
        )

    def _follow(self, window: int, groups: Ints, tried: Records, baseline: Records) -> None:
        state, totals = self._groups.rows, self._totals
        pending, lone = state["pending"], state["lone"]
        opens, alarmed, agreed = tried["change"] == OPENED, tried["severity"] > 0, baseline["severity"] > 0
        state["tried_at"][groups[alarmed]] = state["baseline_at"][groups[agreed]] = window
        lone[groups[opens | agreed]] = False
        begun = groups[opens & (state["baseline_at"][groups] < window - self.patience)]
        state["due"][begun[pending[begun] == 0]] = window + self.patience
        pending[begun] += 1
        # A baseline that could not judge the window has no say in it either.
        uneasy = np.isfinite(tried["score"]) & ~(baseline["score"] < CALM_STRANGENESS)
        pending[groups[uneasy | agreed]] = 0
        settled = groups[(pending[groups] > 0) & (state["due"][groups] <= window)]
        totals["unexplained"] += pending[settled].sum()
        pending[settled], lone[settled] = 0, True
        totals["lone_windows"] += np.count_nonzero(lone[groups] & alarmed)
        if len(settled) or (baseline["change"] == OPENED).any():
            ours, theirs = (self._troubled_since(side, window - self._recent) for side in ("tried_at", "baseline_at"))
            if FLOOD_RATIO * theirs >= ours:
                totals["unexplained"], totals["explained_at"] = 0, window

    def _troubled_since(self, side: str, window: int) -> int:
        return int(np.count_nonzero(self._groups.rows[side] >= window))

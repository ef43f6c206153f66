"""Puts closed windows before a monitor's versions, and makes scores and findings of their verdicts."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from askew.data.arrays import Ints, Record, Records
from askew.engine import findings
from askew.engine.companion import Companion
from askew.engine.court import Court
from askew.engine.evidence import SIGHT, Sights
from askew.engine.judge import Judge
from askew.engine.scores import Scores, input_columns
from askew.scoring.policy import RECOVERED
from askew.v1.finding_pb2 import Finding, Mover
from askew.windows import Windower, Windows
from askew.windows.groups import labels_of

# Explaining a finding takes time, and a shadow that floods must not hold up the live version.
_MOST_UNHEARD_AT_ONCE = 500

# Takes the findings that nobody is told.
Unheard = Callable[[Iterable[Finding]], object]


class Hearing:
    """It lasts for one piece of windows, during which neither the versions nor the numbers of the groups change."""

    def __init__(
        self, court: Court, windower: Windower, keep: Callable[[Scores], object], unheard: Unheard | None
    ) -> None:
        self._court, self._keep, self._unheard, self._spec = court, keep, unheard, court.judges[-1].spec
        self._keys, self._member_names, self._grid = windower.target.keys.keys, windower.target.members, windower.grid

    def judge(self, windows: Windows) -> Iterator[Finding]:
        if self._court.companion:
            yield from self._judge_in_company(self._court.companion, windows)
            return
        for judge, rows in self._court.turns(windows):
            own = windows if rows is None else windows[rows]
            yield from self._findings(judge, own, *self._judge(judge, own))

    def _judge_in_company(self, companion: Companion, windows: Windows) -> Iterator[Finding]:
        judges = self._court.judges
        if len(judges) > 1 or companion.deployment.share or windows.windows.min() < companion.judge.first_window:
            yield from self._judge_in_parts(companion, windows)
            return
        live = Sights(*self._judge(judges[0], windows))
        yield from self._findings(judges[0], windows, *live)
        own = Sights(*self._judge_unheard(companion, companion.judge, windows))
        companion.compare(windows, live, own)

    def _judge_in_parts(self, companion: Companion, windows: Windows) -> Iterator[Finding]:
        """The rows differ in which versions may judge them, or in which is heard."""
        own, judges = companion.judge, self._court.judges
        # While it finishes windows for the version that replaced it, those come to it in its turn.
        successor = judges[judges.index(own) + 1] if own in judges else own
        shared = windows.windows >= successor.first_window
        taken = shared & companion.takes(self._keys, windows.groups)
        sides = [Sights(np.zeros(len(windows), np.int64), np.zeros(len(windows), SIGHT)) for _ in range(2)]
        # Each version with its rows, and those of them for which it is heard.
        parts = [
            (judge, True if rows is None else rows, ~taken, sides[0]) for judge, rows in self._court.turns(windows)
        ]
        parts.append((own, shared, taken, sides[1]))
        for is_heard in (True, False):
            for judge, rows, heard, sights in parts:
                if not (chosen := rows & (heard == is_heard)).any():
                    continue
                picked = slice(None) if chosen.all() else chosen
                part = windows[picked]
                if is_heard:
                    members, verdicts = self._judge(judge, part)
                    yield from self._findings(judge, part, members, verdicts)
                else:
                    members, verdicts = self._judge_unheard(companion, judge, part)
                sights.members[picked] = members
                for field in SIGHT.names or ():
                    sights.verdicts[field][picked] = verdicts[field]
        both = slice(None) if shared.all() else shared
        companion.compare(windows[both], *(Sights(one.members[both], one.verdicts[both]) for one in sides))

    def _judge_unheard(self, companion: Companion, judge: Judge, windows: Windows) -> tuple[Ints, Records]:
        members, verdicts = companion.unheard.verdicts(judge, self._keys, windows)
        if (changes := np.count_nonzero(verdicts["change"])) > _MOST_UNHEARD_AT_ONCE:
            companion.witness.stop_recording(int(windows.windows.min()))
        if changes and self._unheard and companion.witness.is_recording and not companion.is_standby:
            self._unheard(self._findings(judge, windows, members, verdicts))
        return members, verdicts

    def _judge(self, judge: Judge, windows: Windows) -> tuple[Ints, Records]:
        members, verdicts = self._court.memory.verdicts(judge, self._keys, windows)
        if windows.reasons is not None:
            unjudged = windows.reasons > 0
            verdicts["status"][unjudged] = windows.reasons[unjudged]
            if windows.withheld is not None:
                verdicts["value"][unjudged] = windows.withheld[unjudged]
        counts = self._court.counts.rows["windows"]
        counts += np.bincount(verdicts["status"], minlength=len(counts))
        # Copies, since these are views with room for every group that still waits.
        groups, numbers = windows.groups.copy(), windows.windows.copy()
        inputs = input_columns(self._spec, windows) if judge.has_drivers else {}
        self._keep(Scores(self._spec.name, judge.by, self._keys, self._grid, groups, numbers, verdicts, inputs))
        return members, verdicts

    def _findings(self, judge: Judge, windows: Windows, members: Ints, verdicts: Records) -> Iterator[Finding]:
        for row in verdicts["change"].nonzero()[0].tolist():
            verdict = verdicts[row]
            yield (
                findings.about_group(
                    judge.spec,
                    labels_of(self._spec.by, self._keys[windows.groups[row]]),
                    verdict["change"],
                    start=self._grid.start(verdict["incident_start"]),
                    time=self._grid.start(windows.windows[row] + 1),
                    severity=verdict["severity"],
                    version=judge.deployment.version,
                    judgement=judge.explain(members[row], windows[row : row + 1], verdict)
                    if np.isfinite(verdict["score"])
                    else None,
                    movers=self._movers(windows, row, verdict),
                )
            )

    def _movers(self, windows: Windows, row: int, verdict: Record) -> list[Mover]:
        if windows.movers is None or verdict["change"] >= RECOVERED or self._spec.metrics:
            return []
        # With no model to expect anything, the limit that was crossed gives the side.
        rose = verdict["value"] > np.nan_to_num(
            verdict["expected"], nan=self._spec.below if self._spec.HasField("below") else -np.inf
        )
        notable = self._member_names.standing_out(windows.movers[row], rose=bool(rose))
        return [Mover(labels=labels, move=move) for labels, move in notable]

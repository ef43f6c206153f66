"""What a monitor remembers of each group, whichever version judges it."""

from askew.data.arrays import Ints, Records
from askew.data.state import Table
from askew.engine.judge import Judge
from askew.scoring.checks import CHECK_STATE
from askew.scoring.online import BASELINE
from askew.scoring.policy import INCIDENT
from askew.windows import Windows
from askew.windows.groups import Key

_NO_CHECKS = Table(CHECK_STATE).rows


class Memory:
    def __init__(self) -> None:
        self.incidents, self._checks, self._baselines = Table(INCIDENT), Table(CHECK_STATE), Table(BASELINE)
        self.tables = {"incidents": self.incidents, "checks": self._checks, "baselines": self._baselines}

    def copy_from(self, other: "Memory") -> None:
        for name, table in self.tables.items():
            table.load(name, other.tables[name].save(name))

    def keep(self, groups: Ints) -> None:
        for table in self.tables.values():
            table.keep(groups)

    def verdicts(self, judge: Judge, keys: list[Key], windows: Windows) -> tuple[Ints, Records]:
        """Have a version judge windows. Return each row's member of that version, and its verdict."""
        members = judge.members_of(keys, windows.groups)
        if judge.members:
            members[windows.windows < judge.first_window] = -1
        self.incidents.grow(len(keys))
        if judge.has_checks:
            self._checks.grow(len(keys))
        checks = self._checks.rows if judge.has_checks else _NO_CHECKS
        if len(self._baselines) or members.min() < 0:
            self._baselines.grow(len(keys))
        return members, judge.judge(members, windows, self.incidents.rows, checks, self._baselines.rows)

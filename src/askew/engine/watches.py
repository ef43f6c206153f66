"""What a monitor looks out for beside anomalies: a group that falls silent, and a limit that will be crossed."""

from collections.abc import Iterator

import numpy as np

from askew.data.arrays import Ints, Record
from askew.data.state import Table
from askew.engine import findings
from askew.engine.judge import Judge
from askew.scoring.outlook import CLIMB, CROSSING, OUTLOOK, step_outlooks
from askew.scoring.silence import SILENCE, step_silences
from askew.v1.detector_pb2 import WINDOW_STATUS_INPUT_MISSING
from askew.v1.finding_pb2 import CAUSE_FORECAST, CAUSE_SILENCE, Cause, Finding
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Windower, Windows
from askew.windows.groups import labels_of


class Watches:
    def __init__(self) -> None:
        self._silences, self._outlooks, self._climbs = Table(SILENCE), Table(OUTLOOK), Table(CLIMB)
        self.tables = {"silences": self._silences, "outlooks": self._outlooks, "climbs": self._climbs}

    @property
    def has_outlooks(self) -> bool:
        return len(self._outlooks) > 0

    def step(self, judge: Judge, windower: Windower, windows: Windows) -> Iterator[Finding]:
        yield from self._find_silences(judge, windower, windows)
        if judge.ahead:
            yield from self._find_crossings(judge, *judge.ahead, windower, windows)

    def withdraw(self, spec: MonitorSpec, windower: Windower, now: int, *causes: Cause.ValueType) -> Iterator[Finding]:
        """End the open incidents of these causes."""
        for cause in causes:
            table, about = {
                CAUSE_SILENCE: (self._silences, findings.about_silence),
                CAUSE_FORECAST: (self._outlooks, findings.about_crossing),
            }[cause]
            for group in table.rows["open"].nonzero()[0].tolist():
                start = windower.grid.start(table.rows["start"][group])
                labels = labels_of(spec.by, windower.target.keys.keys[group])
                yield about(spec, labels, findings.WITHDRAWN, start, max(now, start))
            table.rows[:] = 0

    def keep(self, groups: Ints) -> None:
        self._silences.keep(groups)
        self._outlooks.keep(groups)
        self._climbs.keep(np.column_stack([2 * groups, 2 * groups + 1]).ravel())

    def forget(self, groups: Ints) -> None:
        for table in (self._silences, self._outlooks):
            table.rows[groups[groups < len(table)]] = 0

    @property
    def open_count(self) -> int:
        return sum(int(np.count_nonzero(table.rows["open"])) for table in (self._silences, self._outlooks))

    def _find_silences(self, judge: Judge, windower: Windower, windows: Windows) -> Iterator[Finding]:
        spec, keys, grid = judge.spec, windower.target.keys.keys, windower.grid
        self._silences.grow(len(keys))
        values = np.where(windows.lacks_any(), np.nan, windows.values) if judge.combines else windows.values
        if windows.reasons is not None:
            # Too few samples, or nothing to divide by, is no silence.
            values = np.where((windows.reasons == 0) | (windows.reasons == WINDOW_STATUS_INPUT_MISSING), values, 0.0)
        unseen = np.isnan(values)
        if np.count_nonzero(unseen):
            unseen[unseen] = windower.target.hides(windows.windows[unseen], windows.groups[unseen])
        changes, starts = np.empty(len(values), np.int8), np.empty(len(values), np.int64)
        rows = (windows.groups, windows.windows, values, windows.retires, unseen)
        step_silences(judge.patience, self._silences.rows, *rows, changes, starts)
        for row in changes.nonzero()[0].tolist():
            labels, end = labels_of(spec.by, keys[windows.groups[row]]), grid.start(windows.windows[row] + 1)
            yield findings.about_silence(spec, labels, changes[row], grid.start(starts[row]), end)

    def _find_crossings(
        self, judge: Judge, ahead: Record, steps: Ints, windower: Windower, windows: Windows
    ) -> Iterator[Finding]:
        spec, keys, grid = judge.spec, windower.target.keys.keys, windower.grid
        self._outlooks.grow(len(keys))
        self._climbs.grow(2 * len(keys))
        seasons = judge.seasons(judge.members_of(keys, windows.groups), windows.windows[:, None] + steps)
        crossings = np.zeros(len(windows), CROSSING)
        rows = (windows.groups, windows.windows, windows.values, windows.retires, seasons)
        step_outlooks(ahead, steps, self._outlooks.rows, self._climbs.rows, *rows, crossings)
        for row in crossings["change"].nonzero()[0].tolist():
            start, step, forecast, change = crossings[row].item()
            window, labels = windows.windows[row], labels_of(spec.by, keys[windows.groups[row]])
            crossing = findings.Crossing(windows.values[row], forecast, grid.start(window + step))
            yield findings.about_crossing(spec, labels, change, grid.start(start), grid.start(window + 1), crossing)

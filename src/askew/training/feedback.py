"""Lays what people have said, and the incidents that are open, over a history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from askew.data.arrays import Array, Flags, Floats
from askew.models import robust
from askew.v1.feedback_pb2 import (
    FEEDBACK_KIND_ACCEPT,
    FEEDBACK_KIND_FALSE,
    FEEDBACK_KIND_REAL,
    FEEDBACK_KIND_STRIKE,
    Feedback,
)
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid, Windows
from askew.windows.groups import Key

_LAST_WINDOWS = 3
_OTHER_LEVEL_STEPS = 6.0  # times the usual change from one window to the next


class Marks:
    """The kind of feedback on each of a group's windows, or 0. Where two overlap, the later holds."""

    def __init__(self, spec: MonitorSpec, keys: Sequence[Key], feedback: Sequence[Feedback]) -> None:
        self._grid, self._keys = Grid(spec), keys
        self._spans = [
            (
                one.kind,
                _concerned(spec, keys, one),
                self._grid.window_at(one.start.ToNanoseconds()),
                self._grid.window_at(one.end.ToNanoseconds() - 1),
            )
            for one in feedback
        ]

    def at(self, groups: Array, windows: Array) -> Array:
        kinds = np.zeros(np.broadcast_shapes(groups.shape, windows.shape), np.int8)
        for kind, concerned, first, last in self._spans:
            kinds[concerned[groups] & (windows >= first) & (windows <= last)] = kind
        return kinds

    def strike(self, rows: Windows, open_incidents: Mapping[Key, int]) -> Windows:
        """Blank what was struck, and each open incident unless someone has spoken for it."""
        if not self._spans and not open_incidents:
            return rows
        kinds = self.at(rows.groups, rows.windows)
        starts = np.array(
            [self._grid.window_at(open_incidents[key]) if key in open_incidents else 1 << 62 for key in self._keys]
        )
        spoken_for = np.isin(self.at(np.arange(len(starts)), starts), (FEEDBACK_KIND_FALSE, FEEDBACK_KIND_ACCEPT))
        in_incident = (rows.windows >= starts[rows.groups]) & ~spoken_for[rows.groups]
        struck = in_incident | np.isin(kinds, (FEEDBACK_KIND_STRIKE, FEEDBACK_KIND_REAL))
        return replace(rows, values=np.where(struck, np.nan, rows.values))


def _concerned(spec: MonitorSpec, keys: Sequence[Key], feedback: Feedback) -> Flags:
    if not set(feedback.labels) <= set(spec.by):
        return np.zeros(len(keys), np.bool_)
    wanted = [(list(spec.by).index(name), value) for name, value in feedback.labels.items()]
    return np.array([all(key[position] == value for position, value in wanted) for key in keys], np.bool_)


def at_accepted_levels(values: Floats, outputs: Floats, marks: Array) -> Floats:
    """Blank an accepted incident's windows that are far from where it ended, since that is the level to accept."""
    accepted = (marks == FEEDBACK_KIND_ACCEPT) & np.isfinite(values - outputs)
    if not accepted.any():
        return values
    values = values.copy()
    for group in np.flatnonzero(accepted.any(axis=1)).tolist():
        residuals, windows = values[group] - outputs[group], np.flatnonzero(accepted[group])
        spans = np.cumsum(marks[group] != FEEDBACK_KIND_ACCEPT)[windows]
        for span in np.split(windows, np.flatnonzero(np.diff(spans)) + 1):
            own = residuals[span]
            # A new level may be noisier than the old.
            step = np.fmax(*(robust.median(np.abs(np.diff(some))) for some in (residuals, own)))
            level = np.quantile(own[-_LAST_WINDOWS:], 0.5, method="nearest")
            values[group, span[np.abs(own - level) > _OTHER_LEVEL_STEPS * step]] = np.nan
    return values

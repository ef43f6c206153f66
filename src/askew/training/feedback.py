"""Lays what people have said, and the incidents that are open, over a history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from askew.data.arrays import Array, Flags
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

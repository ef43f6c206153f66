"""Judged windows, as the engine gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from askew.data.arrays import Array, Ints, Records
from askew.scoring.policy import OPENED
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid, Windows
from askew.windows.groups import Key

# Starts the name of a column that holds what a driver, or one of several metrics, read in the window.
INPUT = "input "
_FROM_VERDICTS = (
    "value",
    "expected",
    "lower_bound",
    "upper_bound",
    "score",
    "anomaly_probability",
    "is_anomaly",
    "severity",
    "status",
)


@dataclass(frozen=True, slots=True)
class Scores:
    """Closed windows of one monitor, and the verdict on each."""

    monitor: str
    by: Sequence[str]
    keys: Sequence[Key]  # the engine's own list, which only grows at its end; dropping groups makes another
    groups: Ints
    columns: dict[str, Array]  # named as the fields of ReadScoresResponse, or as an INPUT

    def __getitem__(self, rows: Array) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, groups=self.groups[rows], columns=columns)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """Join pieces that share their `keys`."""
        columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in pieces[0].columns}
        return replace(pieces[0], groups=np.concatenate([piece.groups for piece in pieces]), columns=columns)

    def detached(self) -> Self:
        """Copy the columns, which as views keep the rest of each verdict in memory."""
        return replace(self, columns={name: np.ascontiguousarray(column) for name, column in self.columns.items()})


def score_columns(grid: Grid, windows: Windows, verdicts: Records) -> dict[str, Array]:
    columns = {"start_unix_nano": grid.starts(windows.windows)}
    for name in _FROM_VERDICTS:
        columns[name] = verdicts[name]
    columns["alert"] = verdicts["change"] == OPENED
    return columns


def input_columns(spec: MonitorSpec, windows: Windows) -> dict[str, Array]:
    if not spec.drivers:
        return {}
    own = {INPUT + spec.metric: windows.values} if spec.metrics else {}
    return own | {INPUT + one.metric: windows.drivers[:, place, 0] for place, one in enumerate(spec.drivers)}

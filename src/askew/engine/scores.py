"""Judged windows, as the engine gives them."""

from collections.abc import Sequence
from typing import NamedTuple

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


class Scores(NamedTuple):
    """Closed windows of one monitor, and the verdict on each. Join small pieces before asking for their columns."""

    monitor: str
    by: Sequence[str]
    keys: Sequence[Key]  # the engine's own list, which only grows at its end; dropping groups makes another
    grid: Grid
    groups: Ints
    windows: Ints
    verdicts: Records
    inputs: dict[str, Array]

    def columns(self) -> dict[str, Array]:
        """They are named as the fields of ReadScoresResponse, or as an INPUT."""
        columns = {"start_unix_nano": self.grid.starts(self.windows)}
        columns |= {name: self.verdicts[name] for name in _FROM_VERDICTS}
        return columns | {"alert": self.verdicts["change"] == OPENED} | self.inputs

    @classmethod
    def join(cls, pieces: Sequence["Scores"]) -> "Scores":
        """Join pieces that share their `keys`."""
        # NumPy would compare the records' fields for each piece, and copy them one by one.
        memory = np.concatenate([piece.verdicts.view(np.uint8) for piece in pieces])
        return pieces[0]._replace(
            groups=np.concatenate([piece.groups for piece in pieces]),
            windows=np.concatenate([piece.windows for piece in pieces]),
            verdicts=memory.view(pieces[0].verdicts.dtype),
            inputs={name: np.concatenate([piece.inputs[name] for piece in pieces]) for name in pieces[0].inputs},
        )


def input_columns(spec: MonitorSpec, windows: Windows) -> dict[str, Array]:
    # Copies, since a view would keep all the lags, and the room for other rows, in memory.
    own = {INPUT + spec.metric: windows.values.copy()} if spec.metrics else {}
    return own | {INPUT + one.metric: windows.drivers[:, place, 0].copy() for place, one in enumerate(spec.drivers)}

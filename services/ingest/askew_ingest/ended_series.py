"""Deletes the series that have no sample left."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from askew.data.time import MINUTE
from askew.runtime.database import Database
from askew_ingest.history import History
from askew_ingest.series import SeriesRegistry
from askew_ingest.writer import Writer

# Writes wait for each step, and get their turn before the next.
_HANDLES_PER_STEP, _PAUSE_SECONDS = 8192, 0.01


class Charge(NamedTuple):
    """The metrics whose samples all go through one writer, and a way to the stored series that only its owner has."""

    store: Database
    includes: Callable[[str], bool] = lambda _: True


def delete_ended(
    registry: SeriesRegistry, history: History, writer: Writer, charge: Charge, heard_before: int
) -> Iterator[None]:
    """Only the thread that compacts may take its steps. The log must hold no sample that has left history."""
    with history.watching() as written:
        roster = registry.roster
        ended = ~history.has_chunks(roster)

        def spare_written() -> None:
            for _ in range(len(written)):
                own = roster.rows_of(written.popleft().samples.series)
                ended[own[own < len(ended)]] = False

        spare_written()
        rows = np.flatnonzero(ended)
        included = np.array(list(map(charge.includes, roster.catalog.metrics)), np.bool_)
        rows = rows[roster.seats.values[rows] >= 0]
        rows = rows[included[roster.catalog.metric_by_handle[rows]]]
        for step in np.split(rows, np.flatnonzero(np.diff(roster.handles_at(rows) // _HANDLES_PER_STEP)) + 1):
            with writer.paused():
                spare_written()
                if len(still := step[ended[step] & (roster.heard.values[step] < heard_before // MINUTE)]):
                    registry.delete(roster.handles_at(still), charge.store)
            time.sleep(_PAUSE_SECONDS)
            yield

"""Deletes the series that have no sample left."""

import time
from collections.abc import Callable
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


def delete_ended(registry: SeriesRegistry, history: History, writer: Writer, charge: Charge, heard_before: int) -> None:
    """Only the thread that compacts may call this. The log must hold no sample that has left history."""
    roster, recent = registry.roster, history.recent
    ended = ~history.has_chunks(roster)
    for entry in recent:
        rows = roster.rows_of(entry.samples.series)
        ended[rows[rows < len(ended)]] = False
    rows = np.flatnonzero(ended)
    included = np.array(list(map(charge.includes, roster.catalog.metrics)), np.bool_)
    rows = rows[roster.seats.values[rows] >= 0]
    rows = rows[included[roster.catalog.metric_by_handle[rows]] & (roster.heard.values[rows] < heard_before // MINUTE)]
    handles = roster.handles_at(rows)
    for step in np.split(handles, np.flatnonzero(np.diff(handles // _HANDLES_PER_STEP)) + 1) if len(handles) else ():
        with writer.paused():
            since = [entry.samples.series for entry in history.recent[len(recent) :]]
            if len(still := step[~np.isin(step, np.concatenate(since))] if since else step):
                registry.delete(still, charge.store)
        time.sleep(_PAUSE_SECONDS)

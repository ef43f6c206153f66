"""How far each series and metric reaches in time. It spares nearly every sample a search for an earlier copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Records
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.state import Table, record_type
from askew.data.time import EARLIEST, LATEST
from askew_ingest.history import Recent
from askew_ingest.roster import Roster

_METRIC = record_type(oldest=np.int64, newest=np.int64, count=np.int64, backfilled=np.int64)


class Extents:
    def __init__(self, roster: Roster, blocks: Sequence[Any], recent: Sequence[Recent]) -> None:
        self.roster, catalog, places = roster, roster.catalog, roster.places_among(blocks)
        # By row of the roster. No stored sample is later; a bound that is too late only costs a search.
        self._bounds = Table(record_type(newest=np.int64), len(places), newest=EARLIEST - 1)
        self._bounds.rows["newest"] = np.array([*(block.newest for block in blocks), EARLIEST - 1])[places]
        self._metrics = Table(_METRIC, len(catalog.metrics), oldest=LATEST, newest=EARLIEST)
        for block in blocks:
            metric = self._metrics.rows[catalog.metric_numbers[block.metric]]
            metric["oldest"], metric["newest"] = (
                min(metric["oldest"], block.oldest),
                max(metric["newest"], block.newest),
            )
            metric["count"] += block.row_count
        # With no samples, this still has the kernels compiled before the first write.
        samples = Samples.join([entry.samples for entry in recent])
        self.surely_new(samples)
        self.count(samples)

    def by(self, roster: Roster) -> "Extents":
        """Give the same by the rows of a later roster."""
        if roster is self.roster:
            return self
        moved, old, numbers = Extents(roster, (), ()), self.roster, self.roster.catalog.metric_numbers
        handles = roster.handles_at(np.arange(len(moved._bounds)))
        rows = old.rows_of(handles[handles <= old.last_handle])
        self._bounds.grow(len(old.handles))
        moved._bounds.rows[: len(rows)] = self._bounds.rows[rows]
        for number, name in enumerate(roster.catalog.metrics[: len(moved._metrics)]):
            if numbers.get(name, len(self._metrics)) < len(self._metrics):
                moved._metrics.rows[number] = self._metrics.rows[numbers[name]]
        return moved

    def surely_new(self, samples: Samples) -> Flags:
        """Flag the rows that are later than everything before them in their series, this batch included."""
        self._bounds.grow(len(self.roster.handles))
        flags = np.empty(len(samples), np.bool_)
        _raise_bounds(self._bounds.rows, self.roster.rows_of(samples.series), samples.times, flags)
        return flags

    def count(self, stored: Samples, backfill_time: int = 0) -> None:
        catalog, rows = self.roster.catalog, self.roster.rows_of(stored.series)
        self._metrics.grow(len(catalog.metrics))
        _count(self._metrics.rows, catalog.metric_by_handle, rows, stored.times, backfill_time)

    def of_metrics(self) -> Records:
        """Copy each metric's extent, by its number in the catalog. The newest metrics may have none yet."""
        return self._metrics.rows.copy()

    def newest_of(self, rows: Ints) -> Ints:
        """Give times that no sample of these series is later than."""
        return np.asarray(self._bounds.rows["newest"].take(rows, mode="clip"))


@kernel
def _raise_bounds(bounds: Records, series: Ints, times: Ints, raised: Flags) -> None:
    for row in range(len(times)):
        bound = bounds[series[row]]
        raised[row] = times[row] > bound.newest
        bound.newest = max(bound.newest, times[row])


@kernel
def _count(metrics: Records, numbers: Array, series: Ints, times: Ints, backfill_time: int) -> None:
    row = 0
    # A run of one metric at a time, so that no row waits for what the one before it stored.
    while row < len(times):
        first, number, oldest, newest = row, numbers[series[row]], times[row], times[row]
        while row < len(times) and numbers[series[row]] == number:
            oldest, newest, row = min(oldest, times[row]), max(newest, times[row]), row + 1
        metric = metrics[number]
        metric.oldest, metric.newest = min(metric.oldest, oldest), max(metric.newest, newest)
        metric.count += row - first
        metric.backfilled = max(metric.backfilled, backfill_time)

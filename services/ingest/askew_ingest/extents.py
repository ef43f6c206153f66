"""How far each series and metric reaches in time. It spares nearly every sample a search for an earlier copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askew.data.arrays import Array, Flags, Ints, Records
from askew.data.catalog import Catalog
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.state import Table, record_type
from askew.data.time import EARLIEST, LATEST
from askew_ingest.chunks import SERIES_PER_BLOCK
from askew_ingest.history import Recent

_METRIC = record_type(oldest=np.int64, newest=np.int64, count=np.int64, backfilled=np.int64)


class Extents:
    def __init__(self, catalog: Catalog, blocks: Sequence[Any], recent: Sequence[Recent]) -> None:
        self._catalog = catalog
        # By handle. No stored sample is later; a bound that is too late only costs a search.
        self._bounds = Table(record_type(newest=np.int64), catalog.last_handle + 1, newest=EARLIEST - 1)
        self._metrics = Table(_METRIC, len(catalog.metrics), oldest=LATEST, newest=EARLIEST)
        numbers, _ = catalog.places(np.arange(1, len(self._bounds)))
        handles = np.split(np.argsort(numbers, kind="stable") + 1, np.cumsum(np.bincount(numbers)))
        for block in blocks:
            number, first = catalog.metric_numbers[block.metric], block.block * SERIES_PER_BLOCK
            self._bounds.rows["newest"][handles[number][first : first + SERIES_PER_BLOCK]] = block.newest
            metric = self._metrics.rows[number]
            metric["oldest"], metric["newest"] = (
                min(metric["oldest"], block.oldest),
                max(metric["newest"], block.newest),
            )
            metric["count"] += block.row_count
        # With no samples, this still has the kernels compiled before the first write.
        samples = Samples.join([entry.samples for entry in recent])
        self.surely_new(samples)
        self.count(samples)

    def surely_new(self, samples: Samples) -> Flags:
        """Flag the rows that are later than everything before them in their series, this batch included."""
        self._bounds.grow(self._catalog.last_handle + 1)
        flags = np.empty(len(samples), np.bool_)
        _raise_bounds(self._bounds.rows, samples.series, samples.times, flags)
        return flags

    def count(self, stored: Samples, backfill_time: int = 0) -> None:
        self._metrics.grow(len(self._catalog.metrics))
        _count(self._metrics.rows, self._catalog.metric_by_handle, stored.series, stored.times, backfill_time)

    def of_metrics(self) -> Records:
        """Copy each metric's extent, by its number in the catalog. The newest metrics may have none yet."""
        return self._metrics.rows.copy()

    def newest_of(self, handles: Ints) -> Ints:
        """Give times that no sample of these series is later than."""
        return np.asarray(self._bounds.rows["newest"].take(handles, mode="clip"))


@kernel
def _raise_bounds(bounds: Records, handles: Ints, times: Ints, raised: Flags) -> None:
    for row in range(len(times)):
        bound = bounds[handles[row]]
        raised[row] = times[row] > bound.newest
        bound.newest = max(bound.newest, times[row])


@kernel
def _count(metrics: Records, numbers: Array, handles: Ints, times: Ints, backfill_time: int) -> None:
    for row in range(len(times)):
        metric = metrics[numbers[handles[row]]]
        metric.oldest, metric.newest = min(metric.oldest, times[row]), max(metric.newest, times[row])
        metric.count += 1
        metric.backfilled = max(metric.backfilled, backfill_time)

"""Training windows, made by the code that makes the live ones."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from askew.data.arrays import Ints
from askew.models.base import History
from askew.specs.inputs import sources_of
from askew.v1.spec_pb2 import CLOSE_WRITER, MonitorSpec
from askew.windows import Batch, Grid, Windower, Windows, lag_count
from askew.windows.groups import Key


def at_rest(spec: MonitorSpec) -> MonitorSpec:
    """Adapt a spec to stored samples: none of them is late, and nothing is worth waiting for."""
    adapted = MonitorSpec()
    adapted.CopyFrom(spec)
    adapted.close = CLOSE_WRITER
    adapted.driver_wait.FromNanoseconds(0)
    return adapted


def metrics_of(spec: MonitorSpec) -> list[str]:
    return [source.name for source in sources_of(spec) if not source.is_stream]


def completion(spec: MonitorSpec, until: int) -> Batch:
    """Say that all that a monitor reads is complete up to a time."""
    streams = [source.name for source in sources_of(spec) if source.is_stream]
    return Batch(0, complete_until=until, complete_metrics=metrics_of(spec), complete_streams=streams)


def stored_windows(
    spec: MonitorSpec, batches: Iterable[Batch], until: int, only: Sequence[Key] | None = None
) -> tuple[list[Key], Windows]:
    """Window rows that come in any order. Return the groups, and their windows that end by `until`.

    A `completion` among the batches frees the memory of the windows before it. With `only`, other groups get no rows.
    """
    windower = Windower(at_rest(spec), lags=1)
    for source in windower.inputs:
        if source.reader and only is not None:
            source.reader.confine(only)
    pieces: list[Windows] = []
    for batch in chain(batches, [completion(spec, until)]):
        windower.step(batch)
        if batch.complete_until is not None:
            pieces += windower.closed(with_movers=False)
    no_rows = np.empty(0, np.int64)
    nothing = Windows(no_rows, no_rows, np.empty(0), np.empty(0, np.bool_), np.empty((0, len(spec.drivers), 1)))
    keys, rows = windower.target.keys.keys, Windows.join(pieces or [nothing])
    if only is not None and not (wanted := set(only)).issuperset(keys):
        rows = rows[np.array([key in wanted for key in keys])[rows.groups]]
    return keys, rows


def tabulate(spec: MonitorSpec, rows: Windows, groups: Sequence[int] | Ints) -> History:
    """Lay the rows of these groups, which must be in rising order, out on one time axis."""
    first, span = rows.windows.min(), int(np.ptp(rows.windows)) + 1
    if span <= 4 * len(rows):
        windows, columns = first + np.arange(span), rows.windows - first
    else:
        windows, columns = np.unique(rows.windows, return_inverse=True)
    members = np.searchsorted(groups, rows.groups)
    values = np.full((len(groups), len(windows)), np.nan)
    drivers = np.full((len(groups), len(spec.drivers), len(windows)), np.nan)
    values[members, columns], drivers[members, :, columns] = rows.values, rows.drivers[:, :, 0]
    counts = None
    if rows.counts is not None:
        counts = np.full(values.shape, np.nan, np.float32)
        counts[members, columns] = rows.counts
    grid = Grid(spec)
    return History(spec, windows, grid.local_starts(windows), grid.width, values, drivers, lag_count(spec), counts)

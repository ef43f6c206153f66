"""Training windows, made by the code that makes the live ones."""

from collections.abc import Iterable, Sequence

import numpy as np

from askew.data.arrays import Ints
from askew.models.base import History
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
    return [spec.metric, *(driver.metric for driver in spec.drivers)]


def stored_windows(spec: MonitorSpec, batches: Iterable[Batch], until: int) -> tuple[list[Key], Windows]:
    """Window samples that come in any order. Return the groups, and their windows that end by `until`."""
    windower = Windower(at_rest(spec), lags=1)
    for batch in batches:
        windower.step(batch)
    windower.step(Batch(0, complete_until=until, complete_metrics=metrics_of(spec)))
    no_rows = np.empty(0, np.int64)
    nothing = Windows(no_rows, no_rows, np.empty(0), np.empty(0, np.bool_), np.empty((0, len(spec.drivers), 1)))
    rows = Windows.join([nothing, *windower.closed(with_movers=False)])
    return windower.target.keys.keys, rows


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
    grid = Grid(spec)
    return History(spec, windows, grid.local_starts(windows), grid.width, values, drivers, lag_count(spec))

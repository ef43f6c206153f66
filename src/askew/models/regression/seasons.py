"""The seasonal model, fitted to what the drivers leave."""

from dataclasses import dataclass, replace

import numpy as np

from askew import models
from askew.data.arrays import Flags, Floats
from askew.models import robust
from askew.models.base import Fitted, History
from askew.models.regression.controls import shows_seasons
from askew.v1.regression_pb2 import RegressionParameters

_STRETCHES = 16
_WORTHWHILE_GAIN = 0.02  # of the typical error


@dataclass(frozen=True)
class Seasons:
    tried: Flags  # by group
    kept: Flags
    fitted: Fitted | None  # of the groups that were tried

    def export(self, chosen: Flags, into: RegressionParameters) -> None:
        if self.fitted is not None and (self.kept & chosen).any():
            into.season.CopyFrom(self.fitted.export((self.kept & chosen)[self.tried]).seasonal)


def add_seasons(history: History, held_out: Floats) -> Seasons:
    """Add a season to the held-out outputs of the groups whose errors it makes smaller."""
    tried = np.asarray(~np.isnan(held_out).all(axis=1)) & shows_seasons(history.local_starts, history.width)
    kept = np.zeros_like(tried)
    if not tried.any():
        return Seasons(tried, kept, None)
    left = history.values[tried] - held_out[tried]
    left[np.isinf(left)] = np.nan
    fitted = models.fitter("seasonal")(
        replace(history, values=left, drivers=history.drivers[tried], growth=None, course=None)
    )
    season = np.nan_to_num(fitted.held_out)
    before, after = _error_sizes(left), _error_sizes(left - season)
    # Rounding errors of an exact line may keep time with the driver, and are no season.
    margin = np.fmax(_WORTHWHILE_GAIN * robust.median(before), 1e-9 * robust.mean(np.abs(held_out[tried])))
    kept[tried] = robust.mean(before - after) > margin
    held_out[kept] += season[kept[tried]]
    return Seasons(tried, kept, fitted)


def _error_sizes(errors: Floats) -> Floats:
    """Measure around the median of each stretch, as the level will follow those."""
    stretches = np.array_split(errors, min(_STRETCHES, max(errors.shape[1] // 28, 1)), axis=1)
    return np.abs(np.hstack([stretch - robust.median(stretch)[:, None] for stretch in stretches]))

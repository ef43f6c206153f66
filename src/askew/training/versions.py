"""Fitting a monitor's groups, a share at a time, and joining the shares into one version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from askew import models
from askew.data import robust
from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.time import stamp
from askew.data.wire import fill
from askew.models.base import History
from askew.specs.monitors import FEWEST_WINDOWS
from askew.training.calibrate import calibrate
from askew.training.feedback import Marks
from askew.training.history import tabulate
from askew.v1.feedback_pb2 import Feedback
from askew.v1.model_pb2 import Fit, ModelVersion
from askew.v1.spec_pb2 import MODEL_KIND_AUTO, MODEL_KIND_EXTERNAL, MonitorSpec
from askew.windows import Grid, Windows
from askew.windows.groups import Key

_CELLS_AT_ONCE = 200_000
# Drivers explain what has never been seen, such as a record surge, so they are kept unless they do clearly worse.
_DRIVER_ALLOWANCE = 1.25


def fit_groups(
    spec: MonitorSpec,
    keys: Sequence[Key],
    rows: Windows,
    *,
    until: int,
    open_incidents: Mapping[Key, int],
    feedback: Sequence[Feedback] = (),
    hindsight: bool = False,
) -> ModelVersion:
    """Fit every group that has enough windows, leaving out those from the start of its open incident on."""
    grid = Grid(spec)
    marks = Marks(spec, keys, feedback)
    rows = marks.strike(rows, open_incidents)
    counts = np.bincount(rows.groups[~np.isnan(rows.values)], minlength=len(keys))
    # Beside mature groups, a newcomer waits until it has seen a fair part of what the monitor needed.
    enough = max(FEWEST_WINDOWS, min(grid.windows_in(spec.min_history.ToNanoseconds()), counts.max(initial=0)) // 4)
    shares = (
        _fit_share(
            spec,
            [keys[group] for group in groups],
            history,
            marks.at(groups[:, None], history.windows),
            grid.window_at(until),
            hindsight,
        )
        for groups, history in histories(spec, rows, counts >= enough)
    )
    return join_shares(spec, shares, until)


def join_shares(spec: MonitorSpec, shares: Iterable[ModelVersion], until: int) -> ModelVersion:
    """Every parameter is a column, so merging two messages appends one's groups to the other's."""
    version = ModelVersion(format=models.VERSION_FORMAT, spec=spec, trained_until=stamp(until))
    fits = {kind: Fit() for kind in _kinds(spec)}
    for share in shares:
        for fit in share.fits:
            groups = np.asarray(fit.groups) + version.group_count
            fit.ClearField("groups")
            fill(fits[models.kind_of(fit)], groups=groups).MergeFrom(fit)
        version.group_count += share.group_count
        version.group_labels.extend(share.group_labels)
        fill(version, recent_drivers=np.asarray(share.recent_drivers))
    version.fits.extend(fit for fit in fits.values() if fit.groups)
    return version


def _kinds(spec: MonitorSpec) -> list[str]:
    """The kinds to fit, in the order in which they get to judge. The last needs no drivers and covers every group."""
    driven = "external" if spec.model == MODEL_KIND_EXTERNAL else "regression"
    return [driven, "seasonal"] if spec.drivers else ["seasonal"]


def histories(spec: MonitorSpec, rows: Windows, eligible: Flags) -> Iterator[tuple[Ints, History]]:
    """Split the groups so that no table grows large, even if groups lived at different times."""
    rows = rows[eligible[rows.groups]]
    rows = rows[np.argsort(rows.groups, kind="stable")]
    groups = np.flatnonzero(eligible)
    bounds = np.append(np.searchsorted(rows.groups, groups), len(rows))
    pending = [(0, len(groups))] if len(groups) else []
    while pending:
        first, end = pending.pop()
        share = rows[bounds[first] : bounds[end]]
        cells = (end - first) * min(int(np.ptp(share.windows)) + 1, 4 * len(share))
        if end - first > 1 and cells > min(_CELLS_AT_ONCE, 2 * len(share)):
            pending += [((first + end) // 2, end), (first, (first + end) // 2)]
        else:
            yield groups[first:end], tabulate(spec, share, groups[first:end])


def _fit_share(
    spec: MonitorSpec, keys: list[Key], history: History, marks: Array, end_window: int, hindsight: bool
) -> ModelVersion:
    share = ModelVersion(group_count=len(keys), group_labels=[label for key in keys for label in key])
    baseline_errors: Floats | None = None
    for kind in reversed(_kinds(spec)):
        fitted = models.fitter(kind)(history)
        calibrated = calibrate(history.values, fitted.held_out, marks, spec, hindsight=hindsight)
        errors = np.abs(calibrated.errors)
        chosen = ~np.isnan(robust.mean(errors))
        if baseline_errors is None:
            baseline_errors = errors
        elif spec.model == MODEL_KIND_AUTO:
            chosen &= robust.mean(errors) <= _DRIVER_ALLOWANCE * robust.mean(baseline_errors + 0 * errors)
        if chosen.any():
            fit = fill(fitted.export(chosen), groups=np.flatnonzero(chosen))
            fit.descriptions.extend(fitted.descriptions[group] for group in np.flatnonzero(chosen).tolist())
            calibrated.export(chosen, fit.calibration)
            share.fits.append(fit)
    wanted = np.arange(end_window - history.lags + 1, end_window)
    positions = np.minimum(np.searchsorted(history.windows, wanted), len(history.windows) - 1)
    return fill(
        share, recent_drivers=np.where(history.windows[positions] == wanted, history.drivers[:, :, positions], np.nan)
    )

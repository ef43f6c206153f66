"""Fitting a monitor's groups, a share at a time, and joining the shares into one version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from askew import models
from askew.data.arrays import Array, Flags, Ints
from askew.data.time import stamp
from askew.data.wire import fill
from askew.models import robust
from askew.models.base import History
from askew.specs.monitors import FEWEST_WINDOWS, WINDOWS_PER_METRIC
from askew.training.choice import choose, kinds_for
from askew.training.feedback import Marks
from askew.training.history import tabulate
from askew.v1.feedback_pb2 import Feedback
from askew.v1.model_pb2 import Fit, ModelVersion
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid, Windows
from askew.windows.groups import Key

_CELLS_AT_ONCE = 200_000
# Fits take their stretches and lags from the time axis, so each group on it must span this share of it.
_LEAST_OF_AXIS = 7 / 8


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
    known = ~(rows.lacks_any() if spec.metrics else np.isnan(rows.values))
    counts = np.bincount(rows.groups[known], minlength=len(keys))
    # Beside mature groups, a newcomer waits until it has seen a fair part of what the monitor needed.
    fewest = max(FEWEST_WINDOWS, WINDOWS_PER_METRIC * len(spec.metrics))
    enough = max(fewest, min(grid.windows_in(spec.min_history.ToNanoseconds()), counts.max(initial=0)) // 4)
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
    fits = {kind: Fit() for kind in kinds_for(spec)}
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


def histories(spec: MonitorSpec, rows: Windows, eligible: Flags) -> Iterator[tuple[Ints, History]]:
    """Split the groups so that no table grows large, and only those that lived at much the same time share one."""
    rows = rows if eligible.all() else rows[eligible[rows.groups]]
    births, deaths = (np.full(len(eligible), far) for far in (np.iinfo(np.int64).max, np.iinfo(np.int64).min))
    np.minimum.at(births, rows.groups, rows.windows)
    np.maximum.at(deaths, rows.groups, rows.windows)
    groups = np.flatnonzero(eligible)
    groups = groups[np.lexsort((deaths[groups], births[groups]))]
    places = np.zeros(len(eligible), np.int64)
    places[groups] = np.arange(len(groups))
    rows = rows[np.argsort(places[rows.groups], kind="stable")]
    bounds = np.searchsorted(places[rows.groups], np.arange(len(groups) + 1))
    pending = [(0, len(groups))] if len(groups) else []
    while pending:
        first, end = pending.pop()
        members, share = np.sort(groups[first:end]), rows[bounds[first] : bounds[end]]
        span = int(np.ptp(share.windows)) + 1
        cells = (end - first) * min(span, 4 * len(share))
        unlike = (deaths[members] - births[members] + 1).min() < _LEAST_OF_AXIS * span
        if end - first > 1 and (unlike or cells > min(_CELLS_AT_ONCE, 2 * len(share))):
            pending += [((first + end) // 2, end), (first, (first + end) // 2)]
        else:
            yield members, tabulate(spec, share, members)


def _fit_share(
    spec: MonitorSpec, keys: list[Key], history: History, marks: Array, end_window: int, hindsight: bool
) -> ModelVersion:
    share = ModelVersion(group_count=len(keys), group_labels=[label for key in keys for label in key])
    for candidate in choose(history, marks, hindsight=hindsight):
        if len(groups := np.flatnonzero(candidate.chosen)):
            fit = fill(candidate.fitted.export(candidate.chosen), groups=groups)
            fit.descriptions.extend(candidate.descriptions[group] for group in groups.tolist())
            fill(fit, held_out_errors=robust.mean(np.abs(candidate.calibrated.errors[groups])))
            candidate.calibrated.export(candidate.chosen, fit.calibration)
            share.fits.append(fit)
    wanted = np.arange(end_window - history.lags + 1, end_window)
    positions = np.minimum(np.searchsorted(history.windows, wanted), len(history.windows) - 1)
    return fill(
        share, recent_drivers=np.where(history.windows[positions] == wanted, history.drivers[:, :, positions], np.nan)
    )

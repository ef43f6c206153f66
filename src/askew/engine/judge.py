"""A version made ready to run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askew import models
from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.record import with_attributes
from askew.data.soundness import require_sound
from askew.engine.tracks import Tracks
from askew.engine.wording import pattern_of
from askew.errors import InvalidInput, TooNew
from askew.models.base import Circumstances
from askew.models.multivariate.score import Scorer as CombinationScorer
from askew.models.seasonal.score import Scorer as SeasonalScorer
from askew.scoring.checks import CHECK_STATE
from askew.scoring.online import BASELINE
from askew.scoring.outlook import ahead_for
from askew.scoring.policy import INCIDENT, policy_for
from askew.scoring.scales import Scales, Sizes
from askew.scoring.signals import SIGNAL_COUNT
from askew.scoring.silence import patience_for
from askew.scoring.verdicts import VERDICT, judge
from askew.specs import complete_monitor
from askew.v1.detector_pb2 import WINDOW_STATUS_DRIVER_MISSING
from askew.v1.feedback_pb2 import FEEDBACK_KIND_ACCEPT
from askew.v1.finding_pb2 import Judgement, Part
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MODEL_KIND_ONLINE, MODEL_KIND_THRESHOLD
from askew.windows import Grid, Windows, lag_count
from askew.windows.groups import ByGroup, Key

_MOST_FITS = 64
_NO_SCALES = np.empty((0, 0, 2))


class Judge:
    """A version's groups are its members. Without a version there are none, and every window is warming up."""

    def __init__(self, deployment: Deployment, version: ModelVersion | None = None) -> None:
        version = ModelVersion() if version is None else version
        if version.format > models.VERSION_FORMAT:
            raise TooNew("The version", version.format, models.VERSION_FORMAT)
        self.deployment, self.spec = deployment, complete_monitor(deployment.spec)
        # Each step asks for these, and a message is slow to answer.
        self.by, self.combines = tuple(self.spec.by), bool(self.spec.metrics)
        self.has_drivers, self.has_checks = bool(self.spec.drivers), bool(self.spec.checks)
        self._grid, self._lags = Grid(self.spec), lag_count(self.spec)
        # The first window that this version may judge.
        self.first_window = self._grid.window_at(version.trained_until.ToNanoseconds())
        count, labels, width = version.group_count, list(version.group_labels), len(self.spec.by)
        require_sound(len(labels) == count * width and (width or count <= 1), "groups")
        require_sound(len(version.fits) <= _MOST_FITS, "fits")
        self.members = {tuple(labels[member * width : (member + 1) * width]): member for member in range(count)}
        self._members_by_group = ByGroup(np.int64)
        self._accepted = [
            (dict(one.labels), one.start.ToNanoseconds(), one.end.ToNanoseconds())
            for one in version.feedback
            if one.kind == FEEDBACK_KIND_ACCEPT
        ]
        self._policy, self.patience = map(with_attributes, (policy_for(self.spec, count), patience_for(self.spec)))
        self.ahead = ahead_for(self.spec) if self.spec.HasField("forecast") else None

        self._kinds = [models.KINDS[models.kind_of(fit)] for fit in version.fits]
        self._scorers = [models.scorer(fit, self.spec) for fit in version.fits]
        self.tracks = Tracks(version.fits, count)
        self._places, self.save, self.load = self.tracks.places, self.tracks.save, self.tracks.load
        self._scales = [Scales.decode(fit.calibration, len(fit.groups)) for fit in version.fits]
        self._sizes = [Sizes.decode(fit.calibration, len(fit.groups)) for fit in version.fits]
        self._scaled = any(self._scales) or any(one.days.size for one in self._sizes)
        require_sound(len(version.recent_drivers) == count * len(self.spec.drivers) * (self._lags - 1), "drivers")
        self._recent = np.asarray(version.recent_drivers).reshape(count, len(self.spec.drivers), self._lags - 1)

    def members_of(self, keys: Sequence[Key], groups: Ints) -> Ints:
        members = self._members_by_group.of(keys, lambda new: [self.members.get(key, -1) for key in new])
        return np.asarray(members[groups])

    def judge(self, members: Ints, windows: Windows, *states: Records) -> Records:
        """Give verdicts, moving on the tracks and `states`: the groups' incidents, checks and online baselines."""
        self._recall_drivers(members, windows)
        return self._judge((*self.tracks.arrays, *states), members, members, windows)

    def seasons(self, members: Ints, windows: Ints) -> Floats:
        """Give the part of the output that repeats, by row and for each of the row's windows. 0 until it is known."""
        seasons = np.zeros(windows.shape)
        for scorer, places in zip(self._scorers, self._places[:, members], strict=True):
            if isinstance(scorer, SeasonalScorer):
                known = places >= 0
                starts = self._grid.local_starts(windows[known].ravel())
                repeating = scorer.repeating(np.repeat(places[known], windows.shape[1]), starts)
                seasons[known] = repeating.reshape(-1, windows.shape[1])
        return seasons

    def warm_up(self) -> None:
        """Compile or load the models' kernels now, so that no live window waits for that."""
        drivers = np.zeros((1, len(self.spec.drivers), self._lags))
        circumstances = Circumstances(self._grid.local_starts(np.array([self.first_window])), drivers, np.zeros(1))
        for scorer, places in zip(self._scorers, self._places, strict=True):
            if places.max() >= 0:
                scorer.output(np.zeros(1, np.int64), circumstances)
                scorer.parts(0, circumstances)

    def accepts(self, keys: Sequence[Key], groups: Ints, starts: Ints) -> Flags:
        """Say whether a user has accepted the level of each group's incident, which began at these times."""
        accepted = np.zeros(len(groups), np.bool_)
        for labels, first, end in self._accepted:
            for row in np.flatnonzero((first <= starts) & (starts < end)).tolist():
                accepted[row] |= labels.items() <= set(zip(self.spec.by, keys[groups[row]], strict=True))
        return accepted

    def inherit(self, earlier: "Judge", keys: Sequence[Key], groups: Ints) -> None:
        """Go on learning where these groups' open incidents have settled, in case that becomes their new normal."""
        if earlier is self or not len(groups):
            return
        ours, theirs = self.members_of(keys, groups), earlier.members_of(keys, groups)
        if (known := (ours >= 0) & (theirs >= 0)).any():
            self.tracks.take_held(ours[known], earlier.tracks, theirs[known])

    def appraise(self, member: int, window: int, value: float, drivers: Floats) -> Judgement:
        """Judge one imagined window, and change nothing."""
        first = np.zeros(1, np.int64)
        windows = Windows(first, np.array([window]), np.array([value]), np.zeros(1, np.bool_), drivers[None])
        copies = (one[:, member : member + 1].copy() for one in self.tracks.arrays)
        state = (*copies, np.zeros(1, INCIDENT), np.zeros(0, CHECK_STATE), np.zeros(0, BASELINE))
        # The window is an imagined one, so it has no neighbours to be compared with.
        state[0]["last_value"], state[0]["near"] = np.nan, state[0]["level"]
        verdicts = self._judge(state, np.array([member]), first, windows)
        if verdicts[0]["fit"] < 0:
            if self.spec.metrics and np.isnan(drivers).any():
                raise InvalidInput("Give the first of the metrics as the value, and each of the others as a driver.")
            raise InvalidInput("These numbers are too large to judge.")
        return self.explain(member, windows, verdicts[0])

    def explain(self, member: int, window: Windows, verdict: Record) -> Judgement:
        """Say how the expected value of a single judged window came about."""
        fit = verdict["fit"]
        numbers = ("value", "expected", "lower_bound", "upper_bound", "score", "anomaly_probability", "is_anomaly")
        judgement = Judgement(**{name: verdict[name].item() for name in numbers})
        judgement.pattern = pattern_of(verdict, self.spec, judgement)
        if verdict["online"]:
            judgement.model = MODEL_KIND_ONLINE
            judgement.parts.add(name="level", contribution=judgement.expected)
            return judgement
        if fit < 0:
            judgement.model = MODEL_KIND_THRESHOLD
            return judgement
        scorer, place, circumstances = self._scorers[fit], self._places[fit, member], self._circumstances(window)
        if isinstance(scorer, CombinationScorer):
            judgement.contributors.extend(scorer.contributors(place, circumstances))
        parts = scorer.parts(place, self._sized(fit, circumstances, self._size(fit, place[None], circumstances)))
        level = Part(name="level", contribution=verdict["expected"] - sum(part.contribution for part in parts))
        unknown = np.isnan(window.drivers[0]).any(axis=1) & (verdict["status"] == WINDOW_STATUS_DRIVER_MISSING)
        missing = [self.spec.drivers[position].metric for position in np.flatnonzero(unknown).tolist()]
        judgement.MergeFrom(Judgement(model=self._kinds[fit], parts=[level, *parts], missing_drivers=missing))
        return judgement

    def decompose(self, member: int, windows: Ints, drivers: Floats) -> list[list[Part]]:
        """Split the output for each of a member's windows by cause. It reads nothing that judging changes."""
        rows = Circumstances(self._grid.local_starts(windows), drivers, np.zeros(len(windows)))
        parts: dict[int, list[Part]] = {}
        for scorer, place in zip(self._scorers, self._places[:, member].tolist(), strict=True):
            if place >= 0:
                known = np.isfinite(scorer.output(np.full(len(windows), place), rows))
                for row in set(np.flatnonzero(known).tolist()) - parts.keys():
                    parts[row] = scorer.parts(place, rows[row : row + 1])
        return [parts.get(row, []) for row in range(len(windows))]

    def _circumstances(self, windows: Windows) -> Circumstances:
        return Circumstances(self._grid.local_starts(windows.windows), windows.drivers, windows.values)

    def _size(self, fit: int, places: Ints, circumstances: Circumstances) -> Floats | float:
        return self._sizes[fit].at(places, circumstances.local_starts) if self._sizes[fit].days.size else 1.0

    def _sized(self, fit: int, circumstances: Circumstances, sizes: Floats | float) -> Circumstances:
        """What drivers leave of a season was fitted as it was."""
        grows = isinstance(self._scorers[fit], SeasonalScorer) and self._sizes[fit].days.size
        return replace(circumstances, sizes=sizes) if grows else circumstances

    def _recall_drivers(self, members: Ints, windows: Windows) -> None:
        """Fill in lags that reach back into history that the engine never saw, such as a backfill."""
        if not self._recent.size:
            return
        rows = np.flatnonzero((windows.windows < self.first_window + self._lags - 1) & (members >= 0))
        for lag in range(1, self._lags if len(rows) else 0):
            rows_in_reach = rows[windows.windows[rows] - lag < self.first_window]
            recalled = self._recent[members[rows_in_reach], :, windows.windows[rows_in_reach] - lag - self.first_window]
            seen = windows.drivers[rows_in_reach, :, lag]
            windows.drivers[rows_in_reach, :, lag] = np.where(np.isnan(recalled), seen, recalled)

    def _predict(self, members: Ints, windows: Windows) -> tuple[Floats, Floats, Flags]:
        """Give outputs and scales by fit and row, and flag the rows for which a fit lacked a driver."""
        outputs, lacks_driver = np.empty((len(self._scorers), len(members))), np.zeros(len(members), np.bool_)
        scales = np.empty((*outputs.shape, 2)) if self._scaled else _NO_SCALES
        if not self._scorers:
            return outputs, scales, lacks_driver
        circumstances = self._circumstances(windows)
        for fit, scorer in enumerate(self._scorers):
            places = self._places[fit][members]
            covered, sizes = places >= 0, self._size(fit, places, circumstances)
            sized = self._sized(fit, circumstances, sizes)
            if np.count_nonzero(covered) == len(covered):
                outputs[fit] = scorer.output(places, sized)
            else:
                outputs[fit] = np.nan
                outputs[fit, covered] = scorer.output(places[covered], sized[covered])
            if self._scaled:
                scales[fit, :, 0] = sizes * self._scales[fit].for_hours(places, circumstances.local_starts)
                scales[fit, :, 1] = self._scales[fit].for_rows(places, windows.counts)
            lacks_driver |= covered & np.isnan(outputs[fit])
        return outputs, scales, lacks_driver

    def _judge(self, state: tuple[Records, ...], members: Ints, slots: Ints, windows: Windows) -> Records:
        """`slots` say where each row's member lies in `state`."""
        outputs, scales, lacks_driver = self._predict(members, windows)
        values = windows.values
        if self.combines:
            values, outputs, lacks_driver[:] = _distances(windows, outputs), 0 * outputs, False
        elif self.has_drivers and (len(outputs) < 2 or np.isnan(outputs[0]).any()):
            # A driver that has never been seen is in no fit, and is missing all the same.
            only_baseline = np.count_nonzero(~np.isnan(outputs), axis=0) < 2
            lacks_driver |= only_baseline & np.isnan(windows.drivers[:, :, 0]).any(axis=1)
        verdicts = np.empty(len(members), VERDICT)
        rows_in = (windows.groups, slots, windows.windows, values, windows.retires, outputs, scales, lacks_driver)
        judge(self._policy, *state, *rows_in, np.empty(SIGNAL_COUNT), verdicts)  # type: ignore[call-arg]
        if self.combines:
            verdicts["value"][verdicts["fit"] < 0] = np.nan
        return verdicts


def _distances(windows: Windows, outputs: Floats) -> Floats:
    """What is judged of several metrics is their distance. Zero stands for one that no fit knows how to measure."""
    return np.where(windows.lacks_any(), np.nan, np.fmax.reduce(outputs, axis=0, initial=0))

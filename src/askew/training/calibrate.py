"""Learns, from a model's held-out errors, how far from the expected value a normal window strays.

The tail is fitted to the peaks of whole excursions, not to single windows. Errors that stay high for a while then
count once, as they would alert once, and a past incident is one peak among many however long it lasted.
"""

import math
from dataclasses import dataclass

import numpy as np

from askew.data import robust
from askew.data.arrays import Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.time import DAY
from askew.data.wire import fill
from askew.scoring.level import LEVEL, accept_held, follow
from askew.scoring.tail import LEAST_SHAPE
from askew.v1.model_pb2 import Calibration

_UPPER_QUARTILE = 1.15  # of the absolute value of a standard normal
_HELD_BEYOND = 6.0  # spreads; in training this stands in for an open incident
_FEWEST_PEAKS, _MOST_PEAKS = 5, 30
_STRETCHES = 16
_WINDOWS_FOR_A_SLOPE = 80
_WHOLE_NUMBER_SCALE = 0.4


@dataclass(frozen=True)
class Calibrated:
    levels: dict[str, Floats]
    above: dict[str, Floats]
    below: dict[str, Floats]
    errors: Floats  # by group and window

    def export(self, chosen: Flags, into: Calibration) -> None:
        for message, columns in ((into, self.levels), (into.above, self.above), (into.below, self.below)):
            fill(message, **{name: column[chosen] for name, column in columns.items()})


def calibrate(values: Floats, outputs: Floats, width: int, new_normal_windows: int, *, hindsight: bool) -> Calibrated:
    """In hindsight the level is the one at the start of the history; otherwise it is the one at its end."""
    residuals = values - outputs
    counts = np.count_nonzero(~np.isnan(residuals), axis=1)
    # Below this, a difference is the rounding of 64-bit values or of a model's 32-bit table.
    finest = np.fmax(
        1e-13 * np.fmax.reduce(np.abs(values), axis=1) + 1e-6 * np.fmax.reduce(np.abs(outputs), axis=1), 1e-30
    )

    states = np.zeros(len(values), LEVEL)
    first_level, rough_errors = _stretch_medians(residuals, counts)
    states["level"], states["spread_floor"] = first_level, np.fmax(_spread(rough_errors), finest)
    states["level_gain"] = 1 / np.maximum(np.minimum(counts / 8, DAY / width), 10)
    errors = np.empty_like(residuals)
    _follow_levels(states, residuals, new_normal_windows, errors)

    levels = _spread_line(errors, outputs, counts, finest)
    levels |= {"level": first_level if hindsight else states["level"], "level_gain": states["level_gain"]}
    line = levels["spread_base"][:, None] + levels["spread_slope"][:, None] * outputs
    peaks = np.zeros_like(errors)
    _mark_peaks(errors / np.maximum(levels["spread_floor"][:, None], line), peaks)
    peaks.sort(axis=1)

    # Whole numbers tie at the top, which makes their tail look shorter than it is.
    whole = ~(values % 1 > 0).any(axis=1) & (np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
    least_scale = whole * _WHOLE_NUMBER_SCALE / np.fmax(levels["spread_floor"], levels["spread_base"])
    return Calibrated(levels, _tail(peaks[:, ::-1], counts, least_scale), _tail(-peaks, counts, least_scale), errors)


def _stretch_medians(residuals: Floats, counts: Ints) -> tuple[Floats, Floats]:
    """Return the level at the start, and errors around levels that each hold for one stretch of the history."""
    length = max(residuals.shape[1] // _STRETCHES, 7)
    padded = np.pad(residuals, ((0, 0), (0, -residuals.shape[1] % length)), constant_values=np.nan)
    stretches = padded.reshape(len(residuals), -1, length)
    medians = robust.median(stretches)
    first = robust.pick(medians, np.argmax(~np.isnan(medians), axis=1))
    return np.where(counts > 0, first, 0), (stretches - medians[..., None]).reshape(len(residuals), -1)


def _spread(errors: Floats) -> Floats:
    """Estimate a standard deviation robustly. A series that is nearly always still falls back on its mean error."""
    sizes = np.abs(errors)
    typical, mean = robust.quantile(sizes, 0.75) / _UPPER_QUARTILE, robust.mean(sizes)
    return np.where(typical > 0.01 * mean, typical, np.fmin(mean, np.fmax(robust.quantile(sizes, 0.99), typical)))


def _spread_line(errors: Floats, outputs: Floats, counts: Ints, finest: Floats) -> dict[str, Floats]:
    """Let the spread grow with the model's output where the busiest quarter is clearly noisier than the quietest."""
    overall = np.fmax(_spread(errors), finest)
    low, high = robust.quantile(outputs, 0.25)[:, None], robust.quantile(outputs, 0.75)[:, None]
    (quiet, quiet_at), (busy, busy_at) = (
        (np.fmax(_spread(np.where(part, errors, np.nan)), overall / 4), robust.mean(np.where(part, outputs, np.nan)))
        for part in (outputs <= low, outputs >= high)
    )
    grows = (busy > 1.25 * quiet) & (busy_at - quiet_at > busy - quiet) & (counts >= _WINDOWS_FOR_A_SLOPE)
    slope = np.where(grows, (busy - quiet) / np.where(grows, busy_at - quiet_at, 1), 0)
    return {
        "spread_floor": np.where(grows, quiet, overall),
        "spread_base": np.where(grows, quiet - slope * quiet_at, 0),
        "spread_slope": slope,
    }


def _tail(peaks: Floats, window_counts: Ints, least_scale: Floats) -> dict[str, Floats]:
    """Fit by the median of the highest peaks, which a few incidents cannot move. `peaks` fall along each row."""
    excursions = np.count_nonzero(peaks > 0, axis=1)
    used = np.clip(excursions // 4, _FEWEST_PEAKS, _MOST_PEAKS)
    start = np.maximum(robust.pick(peaks, used), 0.5)
    # Heaviness is log2 of the factor by which a peak must grow to become half as common.
    seen = np.log2(np.maximum(robust.pick(peaks, (used - 1) // 2), start) / start)
    normal = np.log2(1 + math.log(2) / np.log(np.maximum(excursions / used, 2))) / 2
    # No tail is taken to be lighter than the normal law's, and a few peaks are only partly believed.
    extra = np.maximum(seen - normal, 0) * used / (used + 8)
    # The shape is multiplied up far beyond the data, so it must stand out from chance.
    shape = np.clip(2.5 * (extra - normal * 2 / np.sqrt(used)), LEAST_SHAPE, used / 75)
    scale = start * (2 ** (normal + extra) - 1) * shape / np.expm1(shape * math.log(2))
    return {
        "start": start,
        "start_surprise": np.log(np.maximum(window_counts / 2 / used, 2)),
        "scale": np.maximum(scale, least_scale),
        "shape": shape,
    }


@kernel
def _follow_levels(states: Records, residuals: Floats, new_normal_windows: int, errors: Floats) -> None:
    for group in range(len(states)):
        state, held_for = states[group], 0
        for window in range(residuals.shape[1]):
            error = errors[group, window] = residuals[group, window] - state.level
            if np.isnan(error):
                continue
            held_for = held_for + 1 if abs(error) > _HELD_BEYOND * state.spread_floor else 0
            follow(state, residuals[group, window], state.spread_floor, held_for > 0)
            if held_for > new_normal_windows:
                accept_held(state)
                held_for = 0


@kernel
def _mark_peaks(distances: Floats, peaks: Floats) -> None:
    """Write the signed peak of each run of errors on one side into the next free place of its row."""
    for group in range(len(distances)):
        place = 0
        for window in range(distances.shape[1]):
            distance = distances[group, window]
            if np.isnan(distance):
                continue
            place += distance * peaks[group, place] < 0 or (distance == 0 and peaks[group, place] != 0)
            if abs(distance) > abs(peaks[group, place]):
                peaks[group, place] = distance

"""Plays a model's held-out output through the live signals, to learn what they look like when all is normal."""

import math
from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models import robust
from askew.models.base import Course, History
from askew.scoring.limits import KNOT_FIELDS, KNOT_SHARES
from askew.scoring.scales import Scales, Sizes
from askew.scoring.signals import (
    ABOVE,
    BELOW,
    DEPARTURE,
    FALL,
    HEIGHT,
    JUMP,
    SETTINGS,
    SIGNAL_COUNT,
    SWING,
    TRACKER,
    TRACKS,
    accept_held,
    discount,
    follow,
    observe,
    restart,
    spread_at,
)
from askew.training import arima
from askew.training.edges import Peaks, fit_edges
from askew.training.spreads import count_law, hour_factors, spread_line
from askew.training.strays import GROSS_FALL
from askew.v1.feedback_pb2 import FEEDBACK_KIND_ACCEPT, FEEDBACK_KIND_FALSE
from askew.v1.model_pb2 import Calibration
from askew.v1.spec_pb2 import DIRECTION_DOWN, DIRECTION_UP, MonitorSpec

_HELD_BEYOND = 6.0  # spreads; in training this stands in for an open incident
_EXCUSE_MARGIN = 1.25
# A signal that hardly ever changes sides would leave too few peaks to learn from.
_LONGEST_EXCURSION = 128
_ECHO_WINDOWS = 64
_STRETCHES = 16
# The windows by which the level trails. Over ten days, a trend may bend or a level swing by more than the noise.
_LEAST_TRAIL, _TRAIL_OF_DAYS = 10, 5
_MEAN_ERROR = 0.8  # of normal noise, in spreads
_SHARPEST = 0.5
_WINDOWS_SAMPLED = 2000
_ZEROS_TOLERATED = 0.01
_CLEAR_OF_ZERO = 4.0  # spreads
_OUTAGE_MARGIN, _OUTAGES_TOLERATED = 2.0, 3  # nats; and in the history, before they count as routine


@dataclass(frozen=True)
class Calibrated:
    columns: dict[str, Array]  # named as the fields of Calibration
    scales: Scales
    sizes: Sizes
    errors: Floats  # by group and window

    def export(self, chosen: Flags, into: Calibration) -> None:
        fill(into, **{name: column[chosen] for name, column in self.columns.items()})
        self.sizes.export(chosen, into)
        self.scales.export(chosen, into)


def calibrate(history: History, outputs: Floats, marks: Array, *, driven: bool, hindsight: bool) -> Calibrated:
    """`marks` are each window's kind of feedback. In hindsight the tracks are kept as at the start, not the end."""
    spec, values = history.spec, history.values
    counts = np.count_nonzero(~np.isnan(values - outputs), axis=1)
    least, most = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    whole = ~(np.floor(values) < values).any(axis=1) & (most > least)
    course = history.course if history.course and not driven else Course.none(len(values))
    first, scales, factors = _first_states(history, outputs, counts, whole & (least >= 0), course)
    states, stride = first.copy(), -(-values.shape[1] // _WINDOWS_SAMPLED)
    errors = np.full(values.shape, np.nan)
    noted = np.zeros((len(values), SIGNAL_COUNT, 2, values.shape[1] // 2 + 2), np.float32)
    places, excused = np.zeros(noted.shape[:3], np.int64), np.zeros(noted.shape[:3])
    sampled = np.full((len(values), -(-values.shape[1] // stride), SIGNAL_COUNT), np.nan)
    new_normal_windows = spec.new_normal_after.ToNanoseconds() // history.width
    for_rows = np.broadcast_to(scales.for_rows(np.arange(len(values))[:, None], history.counts), values.shape)
    results = errors, noted, places, excused, sampled
    _play(
        states,
        values,
        outputs,
        factors,
        for_rows.astype(np.float32),
        marks,
        new_normal_windows,
        stride,
        np.empty(SIGNAL_COUNT),
        *results,
    )

    peaks = Peaks.among(noted[..., : places.max() + 3])
    grains = (whole & (states["dispersion"] < 0)) / states["spread_floor"]
    sharpness = np.clip(states["usual_noise"] / _MEAN_ERROR, _SHARPEST, 1)
    births, deaths = (history.windows[end] for end in history.ends())
    edges, records, drift_pulls = fit_edges(
        peaks,
        np.maximum(counts, 1),
        deaths - births + 1,
        history.spacings(),
        grains,
        sharpness,
        spec,
        hindsight=hindsight,
    )
    edges = np.maximum(edges, _EXCUSE_MARGIN * excused)
    lawful = states["dispersion"] >= 0
    by_law = math.log(spec.false_alarm_every.ToNanoseconds() / history.width) + _OUTAGE_MARGIN
    routine_falls = _EXCUSE_MARGIN * np.maximum(peaks.at(_OUTAGES_TOLERATED + 1), excused)[:, FALL, BELOW]
    edges[lawful, FALL, BELOW] = np.maximum(by_law, routine_falls[lawful])
    # Evidence grows as the square of a departure, so it takes more of it to make the same score.
    records[lawful, FALL, BELOW] = 3 * edges[lawful, FALL, BELOW]
    # These look at the value itself, which a driver or a steep course may rightly take where it has never been.
    edges[np.flatnonzero(course.steep | driven)[:, None], [JUMP, HEIGHT, SWING]] = np.inf
    # As a value sinks, the same noise makes ever deeper falls.
    sinking = (course.slopes < 0) & ~lawful
    edges[sinking, FALL, BELOW] = np.maximum(edges[sinking, FALL, BELOW], math.log(GROSS_FALL))
    edges[:, FALL, ABOVE] = np.inf
    edges[np.isinf(states["fall_from"]) & ~lawful, FALL] = np.inf

    kept = first if hindsight else states
    columns: dict[str, Array] = {name: kept[name] for name in (*SETTINGS, *TRACKS)}
    columns |= {"edges": edges, "records": records, "drift_pull": drift_pulls, "positive": least >= 0}
    columns |= _knots(sampled, edges, spec)
    return Calibrated(
        columns, scales, Sizes.of(history.growth if hindsight else None, history.local_starts, len(values)), errors
    )


def _first_states(
    history: History, outputs: Floats, counts: Ints, counted: Flags, course: Course
) -> tuple[Records, Scales, Floats]:
    """Also return the scales, and by group and window the factor on the spread."""
    values, residuals = history.values, history.values - outputs
    # Where a group has no value, a curve may run far from any that it had.
    seen = np.where(np.isnan(values), np.nan, outputs)
    # Below this, a difference is the rounding of 64-bit values or of a model's 32-bit table.
    finest = 1e-13 * np.fmax.reduce(np.abs(values), axis=1) + 1e-6 * np.fmax.reduce(np.abs(seen), axis=1)
    states, groups = np.zeros(len(values), TRACKER), np.arange(len(values))[:, None]
    usual_rows = np.empty(0) if history.counts is None else np.nan_to_num(robust.median(history.counts), nan=1)
    growth = 1.0 if history.growth is None else history.growth
    factors = np.ones(values.shape) * (Scales(np.empty(0), usual_rows).for_rows(groups, history.counts) / growth)
    # Where a course starts high, a small share of error there would outweigh all the noise at its end.
    states["level"], errors = _stretch_medians(residuals, counts, course.slopes < 0)
    some = slice(None, None, -(-values.shape[1] // (2 * _WINDOWS_SAMPLED)))
    sized = errors[:, some] / factors[:, some], (seen * growth)[:, some]
    for name, column in spread_line(*sized, counts, np.fmax(finest, 1e-30), course.steep).items():
        states[name] = column
    states["dispersion"], states["noise"], states["middle"] = -1, 1, np.nan_to_num(robust.median(values[:, some]))
    if len(tried := np.flatnonzero(counted & (factors == 1).all(axis=1))):
        holds, dispersions, least = count_law(values[tried, some], (values - errors)[tried, some])
        states["dispersion"][tried[holds]], states["spread_base"][tried[holds]] = dispersions[holds], least[holds]
    states["fall_from"] = _fall_from(values[:, some], (values - errors)[:, some])
    states["fall_from"] = np.fmax(states["fall_from"], (course.slopes < 0) * _CLEAR_OF_ZERO * states["spread_floor"])
    states["drift_pull"] = np.inf
    trail = np.maximum(np.minimum(counts / 8, DAY / history.width), _LEAST_TRAIL)
    states["level_gain"] = 1 / (_TRAIL_OF_DAYS if history.width >= DAY else trail)
    states["near"], states["near_error"], states["last_value"] = states["level"], states["spread_floor"], np.nan
    steps = np.abs(np.diff(residuals[:, : 2 * _WINDOWS_SAMPLED], axis=1))
    states["usual_step"] = np.nan_to_num(robust.median(steps) / states["spread_floor"], nan=1).clip(0, 1e30)

    spreads = np.empty(values.shape)
    _spreads(states, outputs, spreads)
    hours = hour_factors(np.abs(errors) / (spreads * factors), history.local_starts, history.width)
    scales = Scales(hours, usual_rows)
    if (hours > 1).any():
        factors *= scales.for_hours(groups, history.local_starts)
    recent = slice(-arima.WINDOWS_USED, None)
    arima.fit_arima(states, residuals[:, recent], spreads[:, recent] * factors[:, recent])
    return states, scales, factors


def _fall_from(values: Floats, usual: Floats) -> Floats:
    """A fall by a large factor means something only where values are positive: always, or in busy hours."""
    signed = np.fmin.reduce(values, axis=1) < 0
    busy = robust.median(np.where(values > 0, values, np.nan)) / 2
    always, when_busy = (
        robust.mean(np.where(usual + 0 * values > least, values <= 0, np.nan)) <= _ZEROS_TOLERATED
        for least in (-np.inf, busy[:, None])
    )
    return np.select([always, when_busy & ~signed], [0, busy], np.inf)


def _stretch_medians(residuals: Floats, counts: Ints, from_end: Flags) -> tuple[Floats, Floats]:
    """Return the level to start at, and errors around levels that each hold for one stretch of the history."""
    length = max(residuals.shape[1] // _STRETCHES, 7)
    padded = np.pad(residuals, ((0, 0), (0, -residuals.shape[1] % length)), constant_values=np.nan)
    stretches = padded.reshape(len(residuals), -1, length)
    medians = robust.median(stretches)
    in_order = np.where(from_end[:, None], medians[:, ::-1], medians)
    first = robust.pick(in_order, np.argmax(~np.isnan(in_order), axis=1))
    return np.where(counts > 0, first, 0), (stretches - medians[..., None]).reshape(len(residuals), -1)[
        :, : residuals.shape[1]
    ]


def _knots(sampled: Floats, edges: Floats, spec: MonitorSpec) -> dict[str, Floats]:
    """Find how strange normal windows are, now that the edges are known."""
    strangeness = np.empty(sampled.shape[:2])
    _strangest(sampled, edges, strangeness)
    ignored_side = {DIRECTION_UP: -1, DIRECTION_DOWN: 1}.get(spec.direction, 0)
    strangeness[sampled[:, :, DEPARTURE] * ignored_side > 0] = 0
    knots, floor = {}, np.zeros(len(edges))
    found = robust.quantiles(strangeness, *(1 - share for share in KNOT_SHARES))
    for position, (name, knot) in enumerate(zip(KNOT_FIELDS, found, strict=True)):
        floor = np.fmin(np.fmax(knot, floor + 1e-3), 0.97 + 0.01 * position)
        knots[name] = floor
    return knots


@kernel
def _strangest(sampled: Floats, edges: Floats, strangeness: Floats) -> None:
    for group in range(len(edges)):
        for window in range(sampled.shape[1]):
            most = -np.inf
            for signal in range(SIGNAL_COUNT):
                size = sampled[group, window, signal]
                most = np.maximum(most, abs(size) / edges[group, signal, ABOVE if size > 0 else BELOW])
            strangeness[group, window] = most


@kernel
def _spreads(states: Records, outputs: Floats, spreads: Floats) -> None:
    for group in range(len(states)):
        for window in range(outputs.shape[1]):
            spreads[group, window] = spread_at(states[group], outputs[group, window])


@kernel
def _play(
    states: Records,
    values: Floats,
    outputs: Floats,
    factors: Floats,
    for_rows: Array,
    marks: Array,
    new_normal_windows: int,
    stride: int,
    signals: Floats,
    errors: Floats,
    peaks: Array,
    places: Ints,
    excused: Floats,
    sampled: Floats,
) -> None:
    """Note each excursion's peak at the next of its side's `places`, and every so often all the signals."""
    for group in range(len(states)):
        state = states[group]
        for window in range(values.shape[1]):
            value, output = values[group, window], outputs[group, window]
            if np.isnan(value - output):
                continue
            if marks[group, window] == FEEDBACK_KIND_ACCEPT:
                follow(state, value - output, spread_at(state, output), True)
                state.level, state.middle = state.held_level, state.middle + state.held_level - state.level
                restart(state, value, output)
                continue
            errors[group, window] = value - output - state.level
            spread = factors[group, window] * spread_at(state, output)
            observe(state, value, output, spread, np.float64(for_rows[group, window]), signals)
            was_held = state.held > 0
            follow(state, value - output, spread_at(state, output), abs(signals[DEPARTURE]) > _HELD_BEYOND)
            if state.held > new_normal_windows:
                accept_held(state)
                restart(state, value, output)
            elif was_held and not state.held and window >= values.shape[1] - _ECHO_WINDOWS:
                # The version must not take up the echo of an incident that the detector has put behind it.
                restart(state, value, output)
            for signal in range(SIGNAL_COUNT):
                for side in (ABOVE, BELOW):
                    size, place = min(signals[signal] * (1 - 2 * side), 1e30), places[group, signal, side]
                    if marks[group, window] == FEEDBACK_KIND_FALSE:
                        excused[group, signal, side] = max(excused[group, signal, side], size)
                    if size > peaks[group, signal, side, place]:
                        peaks[group, signal, side, place] = size
                    elif (size <= 0 or window % _LONGEST_EXCURSION == 0) and peaks[group, signal, side, place] > 0:
                        places[group, signal, side] = place + 1
            if window % stride == 0:
                discount(signals)
                for signal in range(SIGNAL_COUNT):
                    sampled[group, window // stride, signal] = signals[signal]

"""Plays a model's held-out output through the live signals, to learn what they look like when all is normal."""

from dataclasses import dataclass

import numpy as np

from askew.data import robust
from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.time import DAY
from askew.data.wire import fill
from askew.scoring.limits import KNOT_FIELDS, KNOT_SHARES
from askew.scoring.signals import (
    ABOVE,
    BELOW,
    DEPARTURE,
    FALL,
    SETTINGS,
    SIGNAL_COUNT,
    TRACKER,
    TRACKS,
    accept_held,
    discount,
    follow,
    observe,
    restart,
    spread_at,
)
from askew.training.edges import fit_edges, highest
from askew.v1.feedback_pb2 import FEEDBACK_KIND_ACCEPT, FEEDBACK_KIND_FALSE
from askew.v1.model_pb2 import Calibration
from askew.v1.spec_pb2 import DIRECTION_DOWN, DIRECTION_UP, MonitorSpec

_UPPER_QUARTILE = 1.15  # of the absolute value of a standard normal
_HELD_BEYOND = 6.0  # spreads; in training this stands in for an open incident
_EXCUSE_MARGIN = 1.25
# A signal that hardly ever changes sides would leave too few peaks to learn from.
_LONGEST_EXCURSION = 128
_ECHO_WINDOWS = 64
_STRETCHES = 16
_WINDOWS_FOR_A_SLOPE = 80
_WINDOWS_SAMPLED = 2000
_ZEROS_TOLERATED = 0.01


@dataclass(frozen=True)
class Calibrated:
    columns: dict[str, Array]  # named as the fields of Calibration
    errors: Floats  # by group and window

    def export(self, chosen: Flags, into: Calibration) -> None:
        fill(into, **{name: column[chosen] for name, column in self.columns.items()})


def calibrate(values: Floats, outputs: Floats, marks: Array, spec: MonitorSpec, *, hindsight: bool) -> Calibrated:
    """`marks` are each window's kind of feedback. In hindsight the tracks are kept as at the start, not the end."""
    counts = np.count_nonzero(~np.isnan(values - outputs), axis=1)
    first = _first_states(values, outputs, counts, spec.window.ToNanoseconds())
    states, stride = first.copy(), -(-values.shape[1] // _WINDOWS_SAMPLED)
    errors = np.full(values.shape, np.nan)
    peaks = np.zeros((len(values), SIGNAL_COUNT, 2, values.shape[1] // 2 + 2), np.float32)
    places = np.zeros(peaks.shape[:3], np.int64)
    sampled = np.full((len(values), -(-values.shape[1] // stride), SIGNAL_COUNT), np.nan)
    new_normal_windows = spec.new_normal_after.ToNanoseconds() // spec.window.ToNanoseconds()
    excused = np.zeros(places.shape)
    _play(
        states,
        values,
        outputs,
        marks,
        new_normal_windows,
        stride,
        np.empty(SIGNAL_COUNT),
        errors,
        peaks,
        places,
        excused,
        sampled,
    )

    least, most = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    whole = ~(np.floor(values) < values).any(axis=1) & (most > least)
    edges, records = fit_edges(
        *highest(peaks[..., : places.max() + 2]), np.maximum(counts, 1), whole / states["spread_floor"], spec
    )
    edges = np.maximum(edges, _EXCUSE_MARGIN * excused)
    # A fall by a large factor means something only where values are positive.
    edges[:, FALL, ABOVE] = np.inf
    edges[np.count_nonzero(values <= 0, axis=1) > _ZEROS_TOLERATED * counts, FALL] = np.inf

    kept = first if hindsight else states
    columns: dict[str, Array] = {name: kept[name] for name in (*SETTINGS, *TRACKS)}
    columns |= {"edges": edges, "records": records, "positive": least >= 0} | _knots(sampled, edges, spec)
    return Calibrated(columns, errors)


def _first_states(values: Floats, outputs: Floats, counts: Ints, width: int) -> Records:
    # Below this, a difference is the rounding of 64-bit values or of a model's 32-bit table.
    finest = 1e-13 * np.fmax.reduce(np.abs(values), axis=1) + 1e-6 * np.fmax.reduce(np.abs(outputs), axis=1)
    states = np.zeros(len(values), TRACKER)
    states["level"], rough_errors = _stretch_medians(values - outputs, counts)
    some = slice(None, None, -(-values.shape[1] // (2 * _WINDOWS_SAMPLED)))
    line = _spread_line(rough_errors[:, : values.shape[1]][:, some], outputs[:, some], counts, np.fmax(finest, 1e-30))
    for name, column in line.items():
        states[name] = column
    states["level_gain"] = 1 / np.maximum(np.minimum(counts / 8, DAY / width), 10)
    states["near"], states["near_error"], states["last_value"] = states["level"], states["spread_floor"], np.nan
    steps = np.abs(np.diff((values - outputs)[:, : 2 * _WINDOWS_SAMPLED], axis=1))
    states["usual_step"] = np.nan_to_num(robust.median(steps) / states["spread_floor"], nan=1)
    return states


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
        "spread_floor": overall,
        "spread_base": np.where(grows, quiet - slope * quiet_at, 0),
        "spread_slope": slope,
    }


def _knots(sampled: Floats, edges: Floats, spec: MonitorSpec) -> dict[str, Floats]:
    """Find how strange normal windows are, now that the edges are known."""
    strangeness = np.maximum(sampled / edges[:, None, :, ABOVE], -sampled / edges[:, None, :, BELOW]).max(axis=2)
    ignored_side = {DIRECTION_UP: -1, DIRECTION_DOWN: 1}.get(spec.direction, 0)
    strangeness[sampled[:, :, DEPARTURE] * ignored_side > 0] = 0
    knots, floor = {}, np.zeros(len(edges))
    for position, (name, share) in enumerate(zip(KNOT_FIELDS, KNOT_SHARES, strict=True)):
        floor = np.fmin(np.fmax(robust.quantile(strangeness, 1 - share), floor + 1e-3), 0.97 + 0.01 * position)
        knots[name] = floor
    return knots


@kernel
def _play(
    states: Records,
    values: Floats,
    outputs: Floats,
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
                state.level = state.held_level
                restart(state, value, output)
                continue
            errors[group, window] = value - output - state.level
            observe(state, value, output, signals)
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

"""Proposes periods from the Fourier spectrum of what a fit has left unexplained.

The spectrum is first divided by its own background, so that steps and slow drifts stand out nowhere. A period of whole
windows is then sought in the autocorrelation, which gathers the many weak harmonics of a short job; any other period
is read from the highest peak.
"""

import math

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.kernel import kernel
from askew.models.seasonal.timeline import Timeline

FEWEST_TURNS = 4
_FEWEST_WINDOWS = 32
_LONGEST_SEARCH = 1 << 17  # windows
_CLIPPED_AT = 5.0  # mean absolute errors
_LEAST_ECHO = 8.0  # in standard errors
_PEAK_MARGIN = 8.0  # over the highest peak that noise is expected to reach


def propose_periods(timeline: Timeline, errors: Floats, finest: Floats) -> dict[int, list[int]]:
    """Give periods in nanoseconds for the groups that seem to have one, the likeliest to be exact first."""
    places = (timeline.local_starts - timeline.local_starts[-1] + timeline.width // 2) // timeline.width
    span = min(1 - int(places.min()), _LONGEST_SEARCH, 4 * len(places))
    if span < _FEWEST_WINDOWS:
        return {}
    # Transforms are quick only at lengths with small factors.
    size = min(factor << max(math.ceil(math.log2(span / factor)), 1) for factor in (1, 3, 5, 9, 15))
    signals = np.zeros((len(errors), size), np.float32)
    _lay_out(errors, places + span - 1, finest, signals)
    spectra = np.fft.rfft(signals)
    heights = np.square(spectra.real) + np.square(spectra.imag)
    _whiten(heights)
    echoes = np.zeros((len(errors), span // FEWEST_TURNS + 1))
    _sum_echoes(np.fft.irfft(heights), span, echoes)

    lowest = math.ceil(FEWEST_TURNS * size / span)
    peaks = lowest + np.argmax(heights[:, lowest:-1], axis=1)
    peaked = heights[np.arange(len(errors)), peaks] > math.log(size) + _PEAK_MARGIN
    echoed = echoes.max(axis=1) > _LEAST_ECHO
    proposals: dict[int, list[int]] = {}
    for group in np.flatnonzero(peaked | echoed).tolist():
        lengths: list[float] = [int(np.argmax(echoes[group]))] if echoed[group] else []
        if peaked[group]:
            length = size / _summit(signals[group], int(peaks[group]))
            if drift(length, round(length), span) < 0.3 and round(length) not in lengths:
                lengths.append(round(length))
            if all(drift(length, whole / max(round(whole / length), 1), span) > 0.1 for whole in lengths):
                lengths.append(length)
        proposals[group] = [round(length * timeline.width) for length in lengths]
    return proposals


def drift(length: float, other: float, span: int) -> float:
    """Say by how many turns two periods part over the history."""
    return abs(span / length - span / other)


def _summit(signal: Array, peak: int) -> float:
    """Find a peak's frequency between the bins, from its height at finer steps."""
    times = np.arange(len(signal)) / len(signal)
    # With the peak shifted to frequency zero, sums over a few stretches hold all that is near it.
    starts = np.linspace(0, len(signal), 32, endpoint=False).astype(np.int64)
    angles = (2 * np.pi * (peak * times % 1)).astype(np.float32)
    sums = np.add.reduceat(signal * np.cos(angles), starts) - 1j * np.add.reduceat(signal * np.sin(angles), starts)
    shifts = np.linspace(-1, 1, 201)
    heights = np.abs((np.exp(-2j * np.pi * np.outer(shifts, times[starts])) * sums).sum(axis=1))
    return float(peak + shifts[np.argmax(heights)])


@kernel
def _lay_out(errors: Floats, places: Ints, finest: Floats, signals: Array) -> None:
    """Clip and scale the errors, so that neither incidents nor units matter. Rounding errors are left out."""
    for group in range(len(errors)):
        limit = np.inf
        for _ in range(2):
            total, count = 0.0, 0
            for window in range(len(places)):
                if not np.isnan(errors[group, window]):
                    total += min(abs(errors[group, window]), limit)
                    count += 1
            limit = _CLIPPED_AT * total / max(count, 1)
        if limit > finest[group]:
            for window in range(len(places)):
                if 0 <= places[window] < signals.shape[1] and not np.isnan(errors[group, window]):
                    signals[group, places[window]] = min(max(errors[group, window] / limit, -1.0), 1.0)


@kernel
def _whiten(powers: Array) -> None:
    """Divide each band by its mean, taken with the peaks cut off. Bands widen with the frequency."""
    count = powers.shape[1]
    for group in range(len(powers)):
        powers[group, 0], first = 0, 1
        while first < count:
            end = first + max(12, first // 3)
            end = count if end + 12 > count else end
            mean, floor = np.inf, 0.0
            for _ in range(3):
                total = 0.0
                for position in range(first, end):
                    total += min(powers[group, position], 3 * mean)
                mean = total / (end - first)
                floor = max(floor, mean / 100, 1e-9)
            for position in range(first, end):
                powers[group, position] /= max(mean, floor)
            first = end


@kernel
def _sum_echoes(correlations: Array, span: int, echoes: Floats) -> None:
    """Score each period by the autocorrelation at all its multiples, in standard errors."""
    for group in range(len(echoes)):
        for period in range(2, echoes.shape[1]):
            total, count = 0.0, 0
            for lag in range(period, span // 2 + 1, period):
                total += correlations[group, lag]
                count += 1
            echoes[group, period] = total * math.sqrt(span / count)

"""Where each signal's edge lies, from the peaks that it reached on held-out time.

Peaks are those of whole excursions. A signal that stays high for a while then counts once, as it would alert once,
and a past incident is one peak however long it lasted. The highest peaks are often incidents, so the tail is
extrapolated from lower ones. docs/quality.md says how the margins were chosen.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.time import DAY, WEEK
from askew.models import robust
from askew.scoring.signals import ABOVE, BELOW, DEPARTURE, FALL, HEIGHT, JUMP, SIGNAL_COUNT, SPIKE, SUDDEN_COUNT
from askew.specs.monitors import usual_false_alarm_every
from askew.training.strays import assumed_sizes, clear_of, measured_sizes
from askew.v1.spec_pb2 import DIRECTION_BOTH, MonitorSpec

# By signal: spike, departure, fall, jump, height, swing, drift, roughness.
# Three of them make too few excursions to show a tail, and go by their record alone.
_TAIL_MARGINS = np.array([0.7, 0.6, 1.1, 0.36, np.inf, np.inf, np.inf, 4.5])[:, None]
# However heavy the tail, beating the record by this factor is news.
_RECORD_MARGINS = np.array([2.0, 1.85, 2.8, 6.0, 1.25, 1.4, 1.15, 1.05])[:, None]
_DEEPER_FALL = 8.0  # and so is falling this many times further than ever
# A side on which nothing has ever happened still needs room. The fall is a logarithm, and the rest are in spreads.
_LEAST_EDGES = np.array([3.3, 3.3, 0.05, 3.6, 3.3, 1.65, 1.45, 1.75])[:, None]
# A short history widens those by this, and the record's margins by the second, over the root of its windows.
_LEAST_YOUTH, _RECORD_YOUTH = np.array([3.0, 3.0, 7.0, 5.2, 7.0, 5.3, 8.0, 7.0])[:, None], 0.8
_SIGNALS = np.arange(SIGNAL_COUNT)[:, None]
# Whole numbers tie at the top, which makes their tail look shorter than it is.
_WHOLE_NUMBER_EDGES = np.where(_SIGNALS < SUDDEN_COUNT, 4.0, 1.6)

_MOST_PEAKS, _PEAK_SHARE = 512, 0.54
_NORMAL_MARGIN = 0.83
_HEAVINESS_GAIN, _MOST_HEAVINESS = 1.65, 0.42
# Incidents that come daily make a tail look heavier than any noise. Seen from the median peak, it is cut to this.
_HEAVIEST, _HEAVIEST_MARGIN = 0.43, 2.8
# What happens about this often is routine, and an edge must clear it well.
_ROUTINE_PER_DAY, _ROUTINE_MARGIN, _FEWEST_ROUTINE = 2.3, 2.6, 6
_SEASONAL_JUMPS, _SEASONAL_JUMP_MARGIN = 0.03, 1.55
# So is a peak that comes every other day at much the same height, as a scheduled job's does.
_JOBS_PER_DAY, _JOBS_ALIKE, _JOB_MARGIN, _FEWEST_JOBS = 0.5, 0.82, 1.2, 3.0
# Noise whose records are within this factor of the normal law's needs next to no margin, if there is enough of it.
_CLEAN, _CLEAN_MARGIN, _CLEAN_SHARE_OF_BUDGET = 1.2, 1.05, 0.15
# A side on which little has happened borrows from the other.
_OTHER_SIDE = 0.9
# A record counts as at most this many times the runner-up, where no tail keeps an incident from blinding the signal.
_LONELIEST = 4.0
# A score is measured against a blend of the record and the peak of this rank.
_RUNNER_UP, _RUNNER_UP_SHARE = 3.75, 0.62
_LEAST = 1e-3
# A young version allows for nothing rarer than one window in this many, or it would miss even a gross spike.
_RAREST_WHEN_YOUNG = 10_000
# Between these shares of the budget, a history grows long enough for its records to speak for its tail.
_SHORT_HISTORY = (0.1, 0.25)


@dataclass(frozen=True)
class Peaks:
    """By group, signal and side."""

    highest: Array  # falling along a further axis, and padded with zeros
    counts: Array

    @classmethod
    def among(cls, peaks: Array) -> Self:
        """Take peaks that are padded with zeros, and keep those that the edges need."""
        kept = min(_MOST_PEAKS + 2, peaks.shape[-1])
        top = np.partition(peaks, -kept, axis=-1)[..., -kept:] if kept < peaks.shape[-1] else peaks
        return cls(np.sort(top, axis=-1)[..., ::-1], np.count_nonzero(peaks, axis=-1))

    def without_records(self) -> Self:
        return type(self)(self.highest[..., 1:], np.maximum(self.counts - 1, 0))

    def at(self, ranks: Array | float) -> Floats:
        place = np.broadcast_to(np.maximum(ranks, 1) - 1, self.counts.shape)
        higher, lower = (robust.pick(self.highest, place.astype(np.int64) + step).astype(np.float64) for step in (0, 1))
        return np.asarray(np.maximum(higher + (lower - higher) * (place % 1), _LEAST))

    def of_either_side(self, rank: float) -> Floats:
        own = self.at(rank)
        return np.maximum(own, _OTHER_SIDE * own[..., ::-1])

    def reach(self, ranks: Array) -> Flags:
        return np.asarray(ranks < np.minimum(self.counts, _MOST_PEAKS))


def fit_edges(
    peaks: Peaks,
    window_counts: Ints,
    spans: Ints,
    spacings: Floats,
    grains: Floats,
    sharpness: Floats,
    spec: MonitorSpec,
    *,
    hindsight: bool,
) -> tuple[Floats, Floats, Floats]:
    """Return edges and records by group, signal and side; and by group, the most that a window may pull the drift.

    `spans` are the windows from a group's first value to its last, with the empty ones.
    `spacings` are the usual number of windows from one value to the next.
    `grains` is the step between whole numbers, or 0; `sharpness` is the noise one window ahead. Both are in spreads.
    """
    if hindsight:
        # The strangest window is among those to judge, and must not be its own precedent.
        peaks = peaks.without_records()
    width, budget = spec.window.ToNanoseconds(), spec.false_alarm_every.ToNanoseconds()
    windows, steps = window_counts[:, None, None], width * spacings[:, None, None]
    allowed = windows * (steps / budget) / (2 if spec.direction == DIRECTION_BOTH else 1)
    tail, normal_tail, normal_records = _tails(peaks, allowed)

    records = peaks.of_either_side(1)
    bounded = np.isinf(_TAIL_MARGINS) & peaks.reach(np.array(5))
    to_beat = np.where(bounded, np.minimum(records, _LONELIEST * peaks.of_either_side(2)), records)
    strictness = max(budget / usual_false_alarm_every(width), 1)
    caution = strictness**_HEAVIEST * (1 + _RECORD_YOUTH / np.sqrt(windows))
    edges = np.minimum(_TAIL_MARGINS * tail, _RECORD_MARGINS * caution * to_beat)
    edges[:, FALL] = np.minimum(edges[:, FALL], caution[:, 0] * (records[:, FALL] + math.log(_DEEPER_FALL)))
    # A young record is soon beaten, even by normal noise.
    edges = np.maximum(edges, _NORMAL_MARGIN * normal_tail)
    edges = np.maximum(edges, _routine(peaks, windows * (steps / DAY), allowed))

    band = np.isin(_SIGNALS, (SPIKE, DEPARTURE))
    clean = ((records < _CLEAN * normal_records) | ~band).all(axis=(1, 2), keepdims=True)
    edges = np.where(
        clean & band & (allowed > _CLEAN_SHARE_OF_BUDGET), np.minimum(edges, _CLEAN_MARGIN * normal_tail), edges
    )

    looseness = min(math.log(budget / width) / math.log(1000), 1) ** 0.65  # as the normal law's quantiles go
    least = _LEAST_EDGES * looseness * (1 + _LEAST_YOUTH / np.sqrt(windows))
    least[:, SPIKE] *= sharpness[:, None]
    least = np.maximum(least, _WHOLE_NUMBER_EDGES * grains[:, None, None])
    yardsticks = records ** (1 - _RUNNER_UP_SHARE) * peaks.of_either_side(_RUNNER_UP) ** _RUNNER_UP_SHARE

    strays = measured_sizes(peaks.highest[:, SPIKE], peaks.counts[:, SPIKE], allowed[:, 0])
    strays *= np.interp(window_counts * spacings * (width / budget), _SHORT_HISTORY, (1, 0))[:, None]
    if not hindsight:
        # An empty window is no chance to alarm.
        rarity = np.minimum(budget / width * (window_counts / spans), strictness * _RAREST_WHEN_YOUNG)
        strays = np.maximum(strays, _young(peaks, window_counts, np.asarray(spans * (width / WEEK)), rarity))
    usual = peaks.at(np.minimum(peaks.counts / 2, _MOST_PEAKS))[..., BELOW]
    edges, pulls = clear_of(strays, np.maximum(edges, least), usual[:, FALL] / usual[:, DEPARTURE], sharpness)
    return edges, np.maximum(yardsticks, least / 2), pulls


def _young(peaks: Peaks, window_counts: Ints, weeks: Floats, rarity: Floats) -> Floats:
    runners_up = np.sort(peaks.highest[:, DEPARTURE, :, :2].reshape(-1, 4))[:, -2].astype(np.float64)
    return assumed_sizes(runners_up, window_counts, weeks, rarity)[:, None]


def _tails(peaks: Peaks, allowed: Floats) -> tuple[Floats, Floats, Floats]:
    """Return what `allowed` peaks would pass by their own tail; and by the normal law, with its record."""
    used = np.clip(peaks.counts * _PEAK_SHARE, 4, _MOST_PEAKS)
    base, depth = peaks.at(used), np.log(np.maximum(peaks.counts / used, 2))
    reach = np.log(np.maximum(used / allowed, 1))
    # The peaks of normal noise have a Rayleigh tail. Anything heavier is carried on as a power law.
    normal_tail = base * np.sqrt(1 + reach / depth)
    heaviness = (np.log(peaks.at(np.maximum(used / 3, 1.5)) / base) - np.log1p(math.log(3) / depth) / 2) / math.log(3)
    tail = normal_tail * np.exp(np.clip(_HEAVINESS_GAIN * heaviness, 0, _MOST_HEAVINESS) * reach)
    middle = np.clip(peaks.counts / 2, 1, _MOST_PEAKS)
    heaviest = _HEAVIEST_MARGIN * peaks.at(middle) * np.maximum(middle / allowed, 1) ** _HEAVIEST
    return np.minimum(tail, heaviest), normal_tail, base * np.sqrt(1 + np.log(used) / depth)


def _routine(peaks: Peaks, days: Floats, allowed: Floats) -> Floats:
    """Return the edges that clear what happens all the time."""
    often = np.maximum(days * _ROUTINE_PER_DAY, np.maximum(16 * allowed, _FEWEST_ROUTINE))
    everyday = peaks.reach(often) * (_SIGNALS != HEIGHT) * _ROUTINE_MARGIN * peaks.at(often)
    # The value's own jumps include those of its season.
    seasonal = _SEASONAL_JUMP_MARGIN * peaks.at(np.maximum(_SEASONAL_JUMPS * peaks.counts, np.maximum(16 * allowed, 3)))
    everyday[:, JUMP] = np.maximum(everyday, seasonal)[:, JUMP]
    jobs = np.maximum(days * _JOBS_PER_DAY, _FEWEST_JOBS)
    lowest, usual = peaks.at(jobs), peaks.at(jobs / 3)
    alike = peaks.reach(jobs) & (lowest > _JOBS_ALIKE * usual) & (lowest > 1.5 * peaks.at(4 * jobs)) & (days >= 2)
    # Outages are all alike, since nothing falls below zero, and are routine for nobody.
    return np.asarray(np.maximum(everyday, (alike & (np.arange(2) == ABOVE)) * _JOB_MARGIN * usual))

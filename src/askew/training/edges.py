"""Where each signal's edge lies, from the peaks that it reached on held-out time.

Peaks are those of whole excursions. A signal that stays high for a while then counts once, as it would alert once,
and a past incident is one peak however long it lasted. The highest peaks are often incidents, so the tail is
extrapolated from lower ones.
"""

import math

import numpy as np

from askew.data import robust
from askew.data.arrays import Array, Floats
from askew.data.time import DAY
from askew.scoring.signals import SUDDEN_COUNT
from askew.specs.monitors import usual_false_alarm_every
from askew.v1.spec_pb2 import DIRECTION_BOTH, MonitorSpec

# By signal: spike, departure, fall, jump, swing, drift, roughness. The first two spend most of the budget of
# false alarms; the others are set back so that they add little to it. docs/quality.md says how these were chosen.
_TAIL_MARGINS = np.array([1.15, 0.81, 1.6, 1.15, 13.0, 14.0, 0.72])[:, None]
# However heavy the tail, beating the record by this factor is news.
_RECORD_MARGINS = np.array([1.5, 1.7, 2.9, 7.3, 1.05, 1.45, 1.05])[:, None]

# A side on which nothing has ever happened still needs room. The fall is a logarithm, and the rest are in spreads.
_LEAST_EDGES = np.array([3.3, 3.3, 0.05, 3.3, 1.5, 1.2, 1.9])[:, None]

_MOST_PEAKS, _PEAK_SHARE = 512, 0.47
_NORMAL_MARGIN = 0.8
_HEAVINESS_GAIN, _MOST_HEAVINESS = 1.2, 0.36
# Incidents that come daily make a tail look heavier than any noise. Seen from the median peak, it is cut to this.
_HEAVIEST, _HEAVIEST_MARGIN = 0.4, 1.8
# What happens about this often is routine, and an edge must clear it well.
_ROUTINE_PER_DAY, _ROUTINE_MARGIN = 2.9, 2.8
_FEWEST_ROUTINE = 6
# Whole numbers tie at the top, which makes their tail look shorter than it is.
_WHOLE_NUMBER_EDGES = np.where(np.arange(len(_TAIL_MARGINS)) < SUDDEN_COUNT, 4.0, 1.6)[:, None]
# A side on which little has happened borrows from the other.
_OTHER_SIDE = 0.55
_LEAST = 1e-3


def highest(peaks: Array) -> tuple[Array, Array]:
    """Take peaks that are padded with zeros. Return those that the edges need, falling, and how many there were."""
    kept = min(_MOST_PEAKS + 2, peaks.shape[-1])
    top = np.partition(peaks, -kept, axis=-1)[..., -kept:]
    return np.sort(top, axis=-1)[..., ::-1], np.count_nonzero(peaks, axis=-1)


def fit_edges(
    peaks: Array, counts: Array, window_counts: Array, grains: Floats, spec: MonitorSpec
) -> tuple[Floats, Floats]:
    """Return edges and records by group, signal and side. `peaks` and `counts` are likewise, from `highest`.

    `grains` is a group's step between whole numbers in spreads, or 0.
    """
    width, budget = spec.window.ToNanoseconds(), spec.false_alarm_every.ToNanoseconds()
    windows = window_counts[:, None, None]
    allowed = windows * width / budget / (2 if spec.direction == DIRECTION_BOTH else 1)

    def at(ranks: Array) -> Floats:
        place = np.broadcast_to(np.maximum(ranks, 1) - 1, counts.shape)
        higher, lower = (robust.pick(peaks, place.astype(np.int64) + step).astype(np.float64) for step in (0, 1))
        return np.asarray(np.maximum(higher + (lower - higher) * (place % 1), _LEAST))

    used = np.clip(counts * _PEAK_SHARE, 4, _MOST_PEAKS)
    depth, reach = np.log(np.maximum(counts / used, 2)), np.log(np.maximum(used / allowed, 1))
    # The peaks of normal noise have a Rayleigh tail. Anything heavier is carried on as a power law.
    normal_heaviness = np.log1p(math.log(3) / depth) / 2 / math.log(3)
    heaviness = np.log(at(np.maximum(used / 3, 1.5)) / at(used)) / math.log(3) - normal_heaviness
    normal_tail = at(used) * np.sqrt(1 + reach / depth)
    tail = normal_tail * np.exp(np.clip(_HEAVINESS_GAIN * heaviness, 0, _MOST_HEAVINESS) * reach)
    middle = np.clip(counts / 2, 1, _MOST_PEAKS)
    tail = np.minimum(tail, _HEAVIEST_MARGIN * at(middle) * np.maximum(middle / allowed, 1) ** _HEAVIEST)

    records = np.maximum(peaks[..., 0], _LEAST).astype(np.float64)
    records = np.maximum(records, _OTHER_SIDE * records[..., ::-1])
    strictness = max(budget / usual_false_alarm_every(width), 1) ** _HEAVIEST
    edges = np.minimum(_TAIL_MARGINS * tail, _RECORD_MARGINS * records * strictness)
    # A young record is soon beaten, even by normal noise.
    edges = np.maximum(edges, _NORMAL_MARGIN * normal_tail)
    routine = np.maximum(windows * width / DAY * _ROUTINE_PER_DAY, np.maximum(16 * allowed, _FEWEST_ROUTINE))
    routine_edges = np.where(routine < np.minimum(counts, _MOST_PEAKS), _ROUTINE_MARGIN * at(routine), 0)
    looseness = min(math.log(budget / width) / math.log(1000), 1) ** 0.65  # as the normal law's quantiles go
    least = np.maximum(
        _LEAST_EDGES * looseness * (1 + 2 / np.sqrt(windows)),
        _WHOLE_NUMBER_EDGES * grains[:, None, None],
    )
    return np.maximum(np.maximum(edges, routine_edges), least), np.maximum(records, least / 2)

"""How far one stray window of noise may go, where the history is too short to have seen the likes of it.

A few dozen windows of heavy-tailed noise often look normal. So a young version takes the tail to be that of Student's t
with three degrees of freedom, except so far as the history speaks against it. A few hundred windows show how heavy
the tail is, and then it is measured. Sizes are in spreads.
"""

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.models import robust
from askew.scoring.signals import BELOW, DRIFT, FALL, SWING

# One window in (size ** 2 + _CORE) ** 1.5 / _TAIL of Student's noise strays further than `size` spreads.
_TAIL, _CORE = 1.16, 1.7
_ASSUMED_MARGIN, _SPREAD_DOUBT = 1.2, 6.0
# Youth fades between these numbers of windows. Nobody can wait for so many days, so it fades with the weeks too.
_YOUNG_WINDOWS, _YOUNG_WEEKS = (300, 400), (4, 8)

# The tail is the peaks between these shares of the highest. Those above it may be incidents.
_INCIDENT_SHARE, _TAIL_SHARE = 0.02, 0.4
_ANCHOR_SHARE, _FIRST_ANCHOR = 0.03, 4
# Heaviness is the power of rarity by which peaks outgrow those of normal noise. Student's has about the usual one.
_HEAVY, _USUAL, _HEAVIEST = 0.18, 0.22, 0.28
_USUAL_WEIGHT = 60  # in peaks
# The odds, before any history, of one heavy side and of two, against none.
_ONE_SIDE, _BOTH_SIDES = 0.12, 0.2
# Far out, a tail is this many times as heavy: less for skewed noise, such as a latency's, than for two heavy sides.
_GOES_ON = (0.66, 1.16)
_MEASURED_MARGIN = 1.15

# How far one stray window moves each signal, as a share of its size.
_RESPONSES = np.array([1, 1, 0, 1, 1, 0.16, 0.08, 0.33])
_LINGERING = 0.3  # is added to the averages' shares, for noise that the last window foretells in full
_DRIFT_PULL = 2.5  # times the drift's edge
GROSS_FALL = 8.0  # a fall by this factor is news, whatever the noise


def assumed_sizes(runners_up: Floats, window_counts: Ints, weeks: Floats, rarity: Floats) -> Floats:
    """Give by group the size that one value in `rarity` would pass, or 0 if it is no longer young.

    `runners_up` are the second largest departures, since the largest may be an incident.
    """
    expected = window_counts * _TAIL / (runners_up**2 + _CORE) ** 1.5
    # The chance that such noise would have stayed so calm. It is uniform if the tail is heavy, so a rate of false
    # alarms that goes as its inverse root has a finite mean, which the margin allows for.
    chance = np.exp(-expected) * (1 + expected)
    sizes = np.sqrt(np.maximum((_TAIL * rarity) ** (2 / 3) - _CORE, 0)) * chance ** (1 / 6)
    sizes *= _ASSUMED_MARGIN * (1 + _SPREAD_DOUBT / window_counts)
    sizes *= np.interp(window_counts, _YOUNG_WINDOWS, (1, 0))
    return np.asarray(sizes * np.interp(weeks, _YOUNG_WEEKS, (1, 0)))


def measured_sizes(spikes: Array, counts: Ints, allowed: Floats) -> Floats:
    """Give by group and side the size that `allowed` peaks would pass, or next to 0 if the tail is light.

    `spikes` are the highest of `counts` peaks, falling along a further axis. Autocorrelation would make the tail of any
    other signal look heavy.
    """
    heaviness, belief = _heaviness(spikes, counts)
    anchors = np.clip(_ANCHOR_SHARE * counts, _FIRST_ANCHOR, spikes.shape[-1]).astype(np.int64)
    depth, reach = np.log(np.maximum(counts / anchors, 2)), np.log(np.maximum(anchors / allowed, 1))
    normal = robust.pick(spikes, anchors - 1) * np.sqrt(1 + reach / depth)
    return np.asarray(_MEASURED_MARGIN * belief * normal * np.exp(heaviness * reach))


def _heaviness(spikes: Array, counts: Ints) -> tuple[Floats, Floats]:
    """Return how heavy each tail is if it is heavy at all, and the probability of that.

    This is Hill's estimator: a gap between the logarithms of two neighbours, times their rank, is exponentially
    distributed, and its mean is the power of rarity by which peaks grow there.
    """
    ranks = np.arange(1, spikes.shape[-1])
    shares = ranks / np.maximum(counts, 1)[..., None]
    used = (ranks > 1) & (shares >= _INCIDENT_SHARE) & (shares < _TAIL_SHARE)
    gaps = ranks * -np.diff(np.log(np.maximum(spikes, 1e-3)))
    normal = -0.5 / np.log(np.minimum(shares, _TAIL_SHARE))
    heavy = normal + _HEAVY
    evidence = np.sum(gaps / normal - gaps / heavy - np.log(heavy / normal), axis=-1, where=used)
    own = np.exp(np.clip(evidence, -50, 50))
    odds = own * (_ONE_SIDE + _BOTH_SIDES * own[:, ::-1]) / (1 + _ONE_SIDE * own[:, ::-1])
    belief = odds / (1 + odds) * used.any(axis=-1)
    excess = np.sum(gaps - normal, axis=-1, where=used)
    heaviness = (excess + _USUAL_WEIGHT * _USUAL) / (used.sum(axis=-1) + _USUAL_WEIGHT)
    return np.minimum(heaviness * np.interp(belief[:, ::-1], (0, 1), _GOES_ON), _HEAVIEST), belief


def clear_of(sizes: Floats, edges: Floats, relative_spreads: Floats, sharpness: Floats) -> tuple[Floats, Floats]:
    """Widen `edges` so that no stray window of these sizes passes them. Also give each group's drift pull."""
    reached = sizes[:, None] * _RESPONSES[:, None]
    # Where one window foretells the next, a stray one lingers, and adds up in the averages.
    lingering = _LINGERING * (1 - sharpness[:, None] ** 2) * sizes
    reached[:, SWING] += lingering
    reached[:, FALL, BELOW] = -np.log1p(-np.minimum(sizes[:, BELOW] * relative_spreads, 1 - 1 / GROSS_FALL))
    # The drift takes less from the window itself instead, so that a modest shift that lasts is still found.
    swayed = (reached[:, DRIFT] + lingering > edges[:, DRIFT]).any(axis=1)
    reached[:, DRIFT] = lingering
    edges = np.maximum(edges, reached)
    return edges, np.where(swayed, _DRIFT_PULL * edges[:, DRIFT].max(axis=1), np.inf)

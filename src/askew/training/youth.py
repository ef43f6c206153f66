"""The least edges of a version that has seen too few windows to know its tails.

A few dozen windows of heavy-tailed noise often look normal. So the tail is taken to be that of Student's t with three
degrees of freedom, except so far as the history speaks against it.
"""

import numpy as np

from askew.data.arrays import Floats, Ints
from askew.scoring.signals import FALL

# One window in (size ** 2 + _CORE) ** 1.5 / _TAIL of such noise strays further than `size` spreads.
_TAIL, _CORE = 1.16, 1.7
# How far one stray window moves each signal, as a share of its size.
_RESPONSES = np.array([1, 1, 0, 1, 1, 0.16, 0.08, 0.33])
_MARGIN, _SPREAD_DOUBT = 1.2, 6.0
# Youth fades between these numbers of windows. Nobody can wait for so many days, so it fades with the weeks too.
_YOUNG_WINDOWS, _YOUNG_WEEKS = (300, 400), (4, 8)
GROSS_FALL = 8.0  # a fall by this factor is news, whatever the noise


def young_edges(
    runners_up: Floats, window_counts: Ints, relative_spreads: Floats, weeks: Floats, rarity: Floats
) -> Floats:
    """Give edges by group and signal that one value in `rarity` would pass.

    `runners_up` are the second largest departures, in spreads, since the largest may be an incident.
    """
    expected = window_counts * _TAIL / (runners_up**2 + _CORE) ** 1.5
    # The chance that such noise would have stayed so calm. It is uniform if the tail is heavy, so a rate of false
    # alarms that goes as its inverse root has a finite mean, which the margin allows for.
    chance = np.exp(-expected) * (1 + expected)
    sizes = np.sqrt(np.maximum((_TAIL * rarity) ** (2 / 3) - _CORE, 0)) * chance ** (1 / 6)
    sizes *= _MARGIN * (1 + _SPREAD_DOUBT / window_counts)
    sizes *= np.interp(window_counts, _YOUNG_WINDOWS, (1, 0))
    sizes *= np.interp(weeks, _YOUNG_WEEKS, (1, 0))
    edges = sizes[:, None] * _RESPONSES
    edges[:, FALL] = -np.log1p(-np.minimum(sizes * relative_spreads, 1 - 1 / GROSS_FALL))
    return np.asarray(edges)

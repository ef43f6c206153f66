import numpy as np
import pytest

from askew.data.time import DAY, HOUR, MINUTE, WEEK
from askew.sources.coupling import cycle_for, links_of, surprises

COUNT = 1000


def wander(random, memory=0.9):
    return np.convolve(random.normal(size=COUNT), memory ** np.arange(200))[:COUNT]


def shared(window):
    """Growth, a smooth day, office hours, a quiet weekend, an hourly job and one outage."""
    times = np.arange(COUNT) * window
    week = np.where(times % WEEK < 5 * DAY, 1, 0.6)
    level = (100 + 40 * np.sin(2 * np.pi * times / DAY) + 50 * (times % DAY // HOUR // 9 == 1)) * week
    level = (level + 60 * (times % HOUR == 0)) * np.linspace(1, 2, COUNT)
    level[600:605] = 0
    return level


def links(window, target, **candidates):
    cycle = cycle_for(window, COUNT)
    return links_of(surprises(target, cycle), {name: surprises(one, cycle) for name, one in candidates.items()}, cycle)


@pytest.mark.parametrize("noise", [0, 0.05, 1, 10])
@pytest.mark.parametrize("window", [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, DAY])
def test_a_shared_cycle_trend_and_outage_make_no_driver(window, noise):
    random, level = np.random.default_rng(1), shared(window)
    target, *others = (level * random.uniform(0.5, 2) + noise * wander(random) for _ in range(100))
    assert np.corrcoef(target, others[0])[0, 1] > 0.5
    assert links(window, target, **{str(number): one for number, one in enumerate(others)}) == []


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("window", [MINUTE, 5 * MINUTE, HOUR, DAY])
def test_real_drivers_are_found_among_look_alikes_and_a_copy_adds_nothing(window, lag):
    random, level = np.random.default_rng(2), shared(window)
    orders, cold, *others = (level + 5 * wander(random) for _ in range(100))
    target = 0.5 * np.roll(orders, lag) - 0.4 * cold + level + random.normal(size=COUNT)
    orders[random.integers(COUNT, size=10)] = np.nan
    copy = orders + 3 * random.normal(size=COUNT)
    found = links(window, target, orders=orders, cold=cold, copy=copy, **{str(n): one for n, one in enumerate(others)})
    assert sorted((one.name, one.lag, one.correlation > 0) for one in found) == [
        ("cold", 0, False),
        ("orders", lag, True),
    ]


def test_what_follows_the_target_and_what_barely_moves_are_no_drivers():
    target = wander(np.random.default_rng(3))
    blip = np.where(np.arange(COUNT) % 400 == 7, 1.0, 0)
    assert links(MINUTE, target, echo=np.roll(target, 8), flat=np.ones(COUNT), empty=np.full(COUNT, np.nan)) == []
    assert links(MINUTE, blip, twin=blip) == []


@pytest.mark.parametrize("smoothing", [1, 30])
def test_series_that_wander_each_on_its_own_are_no_drivers(smoothing):
    random = np.random.default_rng(4)
    target, *others = (np.convolve(wander(random), np.ones(smoothing), "same").cumsum() for _ in range(200))
    assert links(HOUR, target, **{str(number): one for number, one in enumerate(others)}) == []

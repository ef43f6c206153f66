import math

import numpy as np
import pytest

from askew.data.wire import pack_columns, unpack_columns
from askew.errors import InvalidInput
from askew.training.history import at_rest
from askew.windows import Windower
from tests.support.timeline import Log, make_spec, stored

BOUNDS = [0.1, 0.5, 2.5, math.inf]


def spec_for(aggregate="p50", **keys):
    return make_spec(metric="wait_bucket", aggregate=aggregate, **keys)


def scrape(second, counts, labels="", bounds=BOUNDS):
    return [(f"wait_bucket le={le} {labels}", second, count) for le, count in zip(bounds, counts, strict=True)]


def values(spec, rows, until):
    return list(stored(spec, [Log().batch(rows)], until).values())


def slow_percentile(waits, share):
    """As PromQL's histogram_quantile defines it."""
    rank, counts = share * len(waits), [sum(wait <= le for wait in waits) for le in BOUNDS]
    at = next(place for place, count in enumerate(counts) if count >= rank)
    low, below = (BOUNDS[at - 1], counts[at - 1]) if at else (0, 0)
    return low if at == len(BOUNDS) - 1 else low + (BOUNDS[at] - low) * (rank - below) / (counts[at] - below)


@pytest.mark.parametrize(("aggregate", "share"), [("p05", 0.05), ("p50", 0.5), ("p90", 0.9), ("p999", 0.999)])
def test_hosts_are_pooled_in_any_order_and_across_restarts(aggregate, share):
    random, rows, waits = np.random.default_rng(1), [], {}
    for host in "ab":
        # Old counters, whose first reading is no increase.
        totals = np.array([10, 20, 30, 40]) * 10**6
        rows += scrape(-15, totals, f"host={host}")
        for second in range(0, 180, 15):
            new = random.lognormal(-1, 1.2, 31)
            totals = totals * (second != 90 or host == "a") + (new[:, None] <= BOUNDS).sum(axis=0)
            waits.setdefault(second // 60, []).extend(new)
            rows += scrape(second, totals, f"host={host}")
    spec, log = at_rest(spec_for(aggregate)), Log()
    windower, found = Windower(spec), []
    parts = [[rows[row] for row in part] for part in np.array_split(random.permutation(len(rows)), 5)]
    for batch in [*map(log.batch, parts), *(log.batch(complete=end) for end in (60, 180))]:
        windower.step(batch)
        found += [pair for closed in windower.closed() for pair in zip(closed.values, closed.counts, strict=True)]
        saved, windower = windower.save(), Windower(spec)
        windower.load(unpack_columns(pack_columns(saved)))
    assert math.isnan(found[0][0])
    assert found[1:] == [(pytest.approx(slow_percentile(waits[window], share)), 248) for window in range(3)]


def test_deltas_and_histograms_with_other_bounds_mix():
    rows = [("wait_bucket gt=1 le=3 host=a", second, 5) for second in (10, 20)]
    rows += scrape(0, [0, 0, 0], "host=b", [2, 4, math.inf]) + scrape(30, [0, 10, 10], "host=b", [2, 4, math.inf])
    rows += [("wait_bucket host=c", 0, 99), ("wait_bucket le=soon host=b", 0, 99)]
    assert values(spec_for(), rows, 60) == [pytest.approx(2.5)]
    assert values(spec_for(by=["host"]), rows, 60) == [pytest.approx(2), pytest.approx(3), None]


def test_a_bound_that_comes_or_goes_within_a_window_is_passed_over():
    rows = scrape(0, [0, 0, 0, 0], bounds=[1, 2, 5, math.inf]) + scrape(20, [0, 0, 4, 4], bounds=[1, 2, 5, math.inf])
    rows += scrape(40, [0, 8, 8, 8], bounds=[1, 4, 5, math.inf]) + scrape(60, [0, 9, 9, 9], bounds=[1, 4, 5, math.inf])
    rows += scrape(120, [0, 9, 9, 9], bounds=[1, 4, 5, math.inf])
    assert values(spec_for(), rows, 180) == [pytest.approx(3), pytest.approx(2.5), None]


def test_a_percentile_cannot_be_taken_by_bucket():
    with pytest.raises(InvalidInput, match="bounds"):
        spec_for(by=["le"])

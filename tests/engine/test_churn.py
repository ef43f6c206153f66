"""Findings and scores are the same whether or not retired groups are dropped."""

import numpy as np
import pytest

from askew.windows import places, windower
from tests.support.timeline import Watching

LASTING = ("a", "b")


def rows(first, end):
    """Each pod lives for twelve minutes, and half of the pods go wrong towards their end."""
    noise = np.random.default_rng(first).normal(size=(end - first, 20))
    return [
        (f"cpu host={host}", minute * 60, level + noise[minute - first, place] + 500 * is_wrong)
        for minute in range(first, end)
        for place, (host, level, is_wrong) in enumerate(
            [(f"p{pod}", pod, pod % 2 and minute > pod + 8) for pod in range(minute - 11, minute + 1) if pod >= 200]
            + [(host, 50 * number, minute % 40 == 7 * number > 0) for number, host in enumerate(LASTING)]
            * (minute < 200 or minute > 203)
        )
    ]


@pytest.mark.parametrize("keys", [{}, {"above": "600", "forecast": {"within": "30m", "above": "900"}}])
def test_dropping_retired_groups_changes_nothing_that_is_told(keys, monkeypatch):
    def play(fewest):
        for module in (places, windower):
            monkeypatch.setattr(module, "FEWEST_WORTH_DROPPING", fewest)
        watching = Watching(by=["host"], forget_after="10m", idle="1m", no_data_after="3m", warm_up="5", **keys)
        watching.train(rows(0, 200), 200 * 60)
        for minute in range(200, 330):
            watching.write(rows(minute, minute + 1))
            if minute % 17 == 0:
                watching.restart()
        return watching

    whole, pruned = play(10**9), play(2)
    assert pruned.findings == whole.findings
    assert {kind for _, kind, *_ in whole.timeline()} >= {"opened", "resolved", "no_data"}
    np.testing.assert_equal(pruned.scores, whole.scores)
    assert pruned.engine.monitor("watch").group_count < 40 < 130 < whole.engine.monitor("watch").group_count


def test_the_samples_of_groups_that_find_no_place_are_counted():
    watching = Watching(by=["host"], max_groups="2")
    watching.write([(f"cpu host={host}", 60, 1) for host in "abcde"])
    (status,) = watching.engine.monitor_statuses()
    assert (status.group_count, status.unplaced_samples) == (2, 3)

"""Groups and series that come and go."""

import random

import numpy as np
import pytest

from askew.windows import places, windower
from tests.support.timeline import SelectingLog, Windowing

SPECS = {
    "mean": {"by": ["service"]},
    "by_pod": {"by": ["pod"], "aggregate": "sum", "drivers": ["load"], "max_lag": "2m"},
    "rate": {"by": ["service"], "aggregate": "rate"},
    "percentile": {"by": ["pod"], "aggregate": "p95"},
    "histogram": {"metric": "wait_bucket", "by": ["service"], "aggregate": "p95"},
    "names": {"metric": "cpu|load", "by": ["pod"]},
    "events": {"events": "requests", "by": ["pod"]},
    "formula": {"inputs": {"a": {"metric": "cpu"}, "b": {"metric": "load"}}, "value": "a / b", "by": ["pod"]},
}


class Pruning(Windowing):
    def write(self, rows=(), **options):
        closed = super().write(rows, **options)
        self.windower.prune()
        return closed


def rows_of(minute, pods):
    rows = []
    for pod, second in ((pod, minute * 60 + offset) for offset in (0, 30) for pod in pods):
        labels = f"pod=p{pod} service=s{0 if pod % 2 else pod // 12}"
        rows += [(f"cpu {labels}", second, pod + second), (f"load {labels}", second, 1 + pod + minute)]
        rows += [(f"wait_bucket {labels} le={le}", second, second * share) for le, share in (("1", pod), ("+Inf", 99))]
        rows.append(("requests", second, {"pod": f"p{pod}"}))
    return rows


@pytest.mark.parametrize("keys", SPECS.values(), ids=SPECS)
def test_dropping_what_has_ended_changes_no_window_and_holds_the_state_down(keys, monkeypatch):
    for module in (places, windower):
        monkeypatch.setattr(module, "FEWEST_WORTH_DROPPING", 2)
    whole, pruned = (kind(**keys, forget_after="3m", idle="1m") for kind in (Windowing, Pruning))
    for one in (whole, pruned):
        one.log = SelectingLog(*(source.source.name for source in one.windower.inputs))
    chance, sizes = random.Random(1), []
    for minute in range(80):
        rows = rows_of(minute, [1, *range(minute + 2, minute + 6)])
        for one in (whole, pruned):
            one.write(rows)
        if chance.random() < 0.2:
            pruned.restart()
        sizes += [one.size for one in pruned.windower.inputs]
    assert pruned.values == whole.values
    assert np.count_nonzero(list(whole.values.values())) > 100
    assert (pruned.drivers, sorted(pruned.retired)) == (whole.drivers, sorted(whole.retired))
    assert max(sizes) < max(one.size for one in whole.windower.inputs) / 3


@pytest.mark.parametrize("name", ["by_pod", "percentile", "events", "formula"])
def test_idle_groups_give_their_place_and_busy_ones_keep_it(name):
    windowing = Pruning(**SPECS[name], max_groups="8", idle="1m")
    for minute in range(30):
        windowing.write(rows_of(minute, range(10)))
    assert {group for group, _ in windowing.values} == {f"p{pod}" for pod in range(8)}
    assert (windowing.windower.inputs[0].places.left_out, windowing.retired) == (2 * 2 * 30, [])
    windowing.restart()
    for minute in range(30, 45):
        windowing.write(rows_of(minute, range(5, 10)))
        assert max(len(one.keys) for one in windowing.windower.inputs) <= 8
    filled = {group for (group, start), value in windowing.values.items() if start == 43 * 60 and value}
    assert filled == {f"p{pod}" for pod in range(5, 10)}
    assert 2 <= len(windowing.retired) <= 5
    assert {group for group, _ in windowing.retired} <= {f"p{pod}" for pod in range(5)}


def test_a_silent_group_keeps_its_place_while_nobody_wants_it():
    windowing = Pruning(by=["pod"], max_groups="8", idle="1m")
    for minute in range(20):
        windowing.write(rows_of(minute, range(8 if minute < 5 else 4)))
    assert (windowing.retired, len(windowing.windower.target.keys)) == ([], 8)

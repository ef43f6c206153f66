"""Groups and series that come and go."""

import random
from dataclasses import replace

import numpy as np
import pytest

from askew.data.catalog import Catalog
from askew.data.samples import Samples
from askew.windows import places, windower
from tests.support.timeline import SelectingLog, Windowing, at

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


class ForgetfulLog(SelectingLog):
    """Like the detector, it holds only the series that have lately sent, and in an order of its own."""

    def __init__(self, *wanted):
        super().__init__(*wanted)
        self.forget()

    def forget(self):
        self._held, self._numbers = Catalog(), {}

    def batch(self, rows=(), **options):
        batch, rows = super().batch(rows, **options), [row for row in rows if row[0] in self._handles]
        handles = [self._handles[row[0]] for row in rows]
        new = sorted(set(handles) - set(self._numbers), reverse=True)
        self._numbers |= {handle: len(self._numbers) + place for place, handle in enumerate(new, 1)}
        self._held.extend_spelt(list(self._catalog.spellings(np.array(new, int))), new)
        times, values = np.array([at(row[1]) for row in rows]), np.array([row[2] for row in rows], float)
        samples = Samples(np.array([self._numbers[handle] for handle in handles]), times, values)
        metrics = self._held.split(samples[np.argsort(handles, kind="stable")], self._wanted)
        return replace(batch, metrics=metrics)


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


@pytest.mark.parametrize("keys", [*SPECS.values(), {"aggregate": "p95"}], ids=[*SPECS, "one_pool"])
def test_the_state_stays_flat_and_does_not_depend_on_how_the_series_are_listed(keys, monkeypatch):
    for module in (places, windower):
        monkeypatch.setattr(module, "FEWEST_WORTH_DROPPING", 2)
    steady, forgetful = (Pruning(**keys, forget_after="3m", idle="1m") for _ in range(2))
    for one in (steady, forgetful):
        one.log = ForgetfulLog(*(source.source.name for source in one.windower.inputs))
    chance, sizes = random.Random(2), []
    for minute in range(100):
        for one in (steady, forgetful):
            one.write(rows_of(minute, [1, *range(minute + 2, minute + 6)]))
        if chance.random() < 0.3:
            forgetful.log.forget()
        if chance.random() < 0.2:
            forgetful.restart()
        sizes.append(sum(column.nbytes for column in forgetful.windower.save().values()))
    assert (forgetful.rows, forgetful.drivers) == (steady.rows, steady.drivers)
    assert np.count_nonzero(list(steady.values.values())) > 90
    assert max(sizes[70:]) < 1.1 * max(sizes[10:40])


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

import random

import numpy as np
import pytest

from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine, Judge
from askew.engine.companion import Companion, lot_of
from askew.engine.monitor import Monitor
from askew.training.history import stored_windows
from askew.training.versions import fit_groups
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, FINDING_KIND_RESOLVED
from askew.v1.modeler_pb2 import CompanionDeployment, Deployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_CANARY, COMPANION_ROLE_SHADOW, COMPANION_ROLE_STANDBY
from tests.support.minutes import PAST, minutes, noise
from tests.support.timeline import Log, at, make_spec, seconds_of

HOSTS = "abcdefgh"
SPEC = make_spec(by=["host"], resolve_after="3m")
GOOD, LATER, BAD = 1, 2, 3


def rows_of(values_of, first):
    rows = [row for seed, host in enumerate(HOSTS) for row in minutes(f"cpu host={host}", values_of(seed), first)]
    return sorted(rows, key=lambda row: row[1])


@pytest.fixture(scope="module")
def versions():
    """The later one has seen five more minutes, and the bad one has learned half the true level."""

    def fit(level, count):
        rows = rows_of(lambda seed: level + noise(count, seed), 0)
        keys, windows = stored_windows(SPEC, [Log().batch(rows)], at(60 * count))
        return fit_groups(SPEC, keys, windows, until=at(60 * count), open_incidents={})

    return {GOOD: fit(100, PAST), LATER: fit(100, PAST + 5), BAD: fit(50, PAST)}


class Run:
    """With a `chance`, rows come in batches of any size, with restarts between them."""

    def __init__(self, versions, chance=None):
        self._versions, self._chance, self._log, self._minute = versions, chance, Log(), PAST
        self.engine, self.heard, self.unheard, self.scores = Engine(), [], [], {}
        self.deploy(GOOD)

    def _judge(self, number, *, warm=True):
        deployment = Deployment(spec=SPEC, version=number)
        return (warm and self.engine.running_judge(deployment)) or Judge(deployment, self._versions[number])

    def deploy(self, number, *, keep_warm=None):
        standby = keep_warm and self._companion(keep_warm, COMPANION_ROLE_STANDBY)
        self.engine.deploy(self._judge(number))
        self.engine.monitor("watch").accompany(standby)

    def _companion(self, number, role, share=0):
        judge = self._judge(number)
        return Companion(CompanionDeployment(deployment=judge.deployment, role=role, share=share), judge)

    def try_out(self, number, share=0):
        role = COMPANION_ROLE_CANARY if share else COMPANION_ROLE_SHADOW
        self.engine.monitor("watch").accompany(self._companion(number, role, share))

    def play(self, levels):
        rows = rows_of(lambda _: levels, self._minute)
        self._minute += len(levels)
        while rows:
            size = self._chance.randint(1, 20) if self._chance else len(rows)
            self._step(self._log.batch(rows[:size]))
            del rows[:size]
            if self._chance and self._chance.random() < 0.4:
                self._restart()
        self._step(self._log.batch(complete=60 * self._minute))

    def _step(self, batch):
        pieces = []
        self.heard += self.engine.step(batch, pieces.append, unheard=self.unheard.extend)
        for piece in pieces:
            columns = piece.columns()
            for row, group in enumerate(piece.groups):
                key = (*piece.keys[group], seconds_of(columns["start_unix_nano"][row]) // 60 - PAST)
                assert key not in self.scores, "a window was judged twice"
                self.scores[key] = (columns["expected"][row], columns["score"][row])

    def _restart(self):
        old = self.engine.monitor("watch")
        judges = [self._judge(one.deployment.version, warm=False) for one in old.judges]
        companion = old.companion and Companion(
            old.companion.deployment, self._judge(old.companion.judge.deployment.version, warm=False)
        )
        new = Monitor(judges, companion)
        new.load(unpack_columns(pack_columns(old.save())))
        self.engine = Engine(self.engine.now, {"watch": new})


def opened(findings):
    return sorted((one.labels["host"], one.version) for one in findings if one.kind == FINDING_KIND_OPENED)


def test_a_shadow_finds_what_it_would_if_live_and_changes_nothing(versions):
    alone, shadowed, promoted = Run(versions), Run(versions), Run(versions)
    shadowed.try_out(BAD)
    promoted.deploy(BAD)
    for run in (alone, shadowed, promoted):
        run.play([100, 100, 150, 150, 100, 100, 100, 100])
    assert (shadowed.heard, shadowed.scores) == (alone.heard, alone.scores)
    assert opened(shadowed.unheard) == [(host, BAD) for host in HOSTS]
    assert shadowed.unheard == promoted.heard


def test_a_canary_is_heard_for_its_share_and_a_wider_one_keeps_those_groups(versions):
    taken = []
    for share in (0.4, 0.8):
        run = Run(versions)
        run.try_out(BAD, share)
        run.play([100] * 3)
        taken.append({host for host, _ in opened(run.heard)})
        assert opened(run.heard + run.unheard) == [(host, BAD) for host in HOSTS]
        run.deploy(GOOD)
        run.play([100] * 4)
        ended = {(one.labels["host"], one.version) for one in run.heard if one.kind == FINDING_KIND_RESOLVED}
        assert ended == {(host, GOOD) for host in taken[-1]}
    assert set() < taken[0] < taken[1]


def test_lots_are_even():
    lots = [lot_of("cpu", (f"web-{number}",)) for number in range(10_000)]
    assert np.histogram(lots, 10, (0, 1))[0] == pytest.approx([1000] * 10, rel=0.1)


def test_a_warm_version_comes_back_as_if_it_had_never_left(versions):
    stayed, returned = Run(versions), Run(versions)
    returned.deploy(LATER, keep_warm=GOOD)
    for run in (stayed, returned):
        run.play(np.linspace(100, 101, 30))
        run.deploy(GOOD)
        run.play([101] * 3)
    alike = {minute for (host, minute), score in stayed.scores.items() if returned.scores[host, minute] == score}
    assert alike == {0, 1, 2, 3, 4, 30, 31, 32}
    assert returned.unheard == []


def test_any_batches_and_restarts_give_the_same_rollout(versions):
    whole, pieces = Run(versions), Run(versions, random.Random(1))
    for run in (whole, pieces):
        run.deploy(LATER, keep_warm=GOOD)
        run.play([100, 100, 150])
        run.try_out(GOOD, 0.5)
        run.play([150, 150, 150, 100, 100, 100, 100])
        run.try_out(BAD, 0.5)
        run.play([100] * 3)
        run.deploy(BAD, keep_warm=LATER)
        run.play([100] * 3)
        run.deploy(LATER)
        run.play([100] * 5)
    assert pieces.scores == whole.scores
    assert len(whole.scores) == 21 * len(HOSTS)
    assert np.isfinite(list(whole.scores.values())).all()
    for name in ("heard", "unheard"):
        in_order = [sorted(getattr(run, name), key=lambda one: one.id) for run in (whole, pieces)]
        assert in_order[0] == in_order[1] != []
    assert list(whole.engine.monitor("watch").open_incidents()) == []


def test_a_shadow_that_floods_is_only_counted_so_that_it_cannot_hold_up_scoring(versions, monkeypatch):
    monkeypatch.setattr("askew.engine.hearing._MOST_UNHEARD_AT_ONCE", len(HOSTS) - 1)
    run = Run(versions)
    run.try_out(BAD)
    run.play([100] * 3)
    evidence = run.engine.evidence()["watch"]
    assert (run.unheard, evidence.tried_incidents, evidence.recorded_until) == ([], len(HOSTS), evidence.since)

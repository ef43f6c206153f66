"""Any spec that is accepted, over any rows that ingest would store, with restarts between the batches.

Under NUMBA_BOUNDSCHECK=1 an index outside an array fails these. Without it, only a crash or an error does.
"""

import math
import os
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from askew.data.time import EARLIEST
from askew.engine import Engine, Judge
from askew.errors import AskewError, NotReady
from askew.rules.rule import Rule
from askew.specs import complete_monitor, complete_rules
from askew.v1.modeler_pb2 import Deployment
from askew.v1.rule_pb2 import RuleDeployment
from askew_ingest.protocols.spans import field_at
from tests.support.events import Player, config_of
from tests.support.fuzzing import CHANCE, TEXTS, altered, fuzz
from tests.support.timeline import Log, SelectingLog, Watching, make_spec, seconds_of

VALUES = [0.0, -0.0, -1.0, 5e-324, 1e-300, 1e9, 2.0**53, 1e154, 1.7e308, -1.7e308]
STEPS = [0, 0.001, 59.999, 3600, 86_400, 400 * 86_400]
BOUNDS = ["0.1", "1", "+Inf", "-Inf", "NaN", "-1", "1e308", "5e-324", "1.0", "x"]
OLDEST = math.ceil(seconds_of(EARLIEST))
MOST_WINDOWS = 20_000

MONITORS = [
    *({"aggregate": one} for one in ("mean", "last", "count", "rate", "p99", "distinct")),
    *({"metric": "wait_bucket", "aggregate": one} for one in ("p50", "p999")),
    *({"events": "s", "field": "n", "aggregate": one} for one in ("sum", "p50", "distinct")),
    {"events": "s", "where": "t = 'a'", "min_samples": "2"},
    {"metric": "cpu|orders", "by": ["metric", "host"], "max_groups": "4"},
    {"by": [], "across": "max", "window": "1d", "timezone": "Pacific/Apia", "forget_after": "3d"},
    {"drivers": ["orders", {"events": "s", "missing": "zero"}], "max_lag": "3m"},
    {"drivers": ["orders"], "max_groups": "4"},
    {"inputs": {"a": {"metric": "cpu"}, "b": {"events": "s"}}, "value": "if(a > 1, a / b, ln(a))"},
    {"model": "online", "warm_up": "5", "no_data_after": "2m"},
    {"model": "seasonal", "checks": ["nelson", "stuck", "shape"], "forecast": {"within": "30m", "above": "60"}},
    {"above": "55", "below": "45", "close": "writer"},
    {"metrics": ["cpu", "orders"], "model": "pca"},
]
A, B = "t = 'a'", "t = 'b'"
RULES = [
    {"sequence": [{"where": A, "times": 2}, B, {"absent": A}], "within": "5m", "cancel": "n < 0", "max_partials": 2},
    {"sequence": [{"name": "x", "where": A, "or_more": True}, "n > x.n"], "order": "strict", "after_match": "keep"},
    {"sequence": [{"all_of": [{"where": A}, {"where": B}]}, {"absent": B, "for": "1m"}, A], "cooldown": "1m"},
    {"when": A, "clock_by": "t", "lateness": "1h", "max_waiting": 8, "max_actors": 2},
    {"stat": {"of": "n", "over": "10m", "fallback": "global", "min_count": 2}, "when": "zscore > 1 or max > min"},
    {"stat": {"of": "n", "over": "1h", "scope": "global"}, "when": "sum > count * stddev", "close": "writer"},
    {"stat": {"of": "t", "over": "10m"}, "when": "is_new or distinct_count > 2", "max_actors": 3},
    {"stat": {"of": "timestamp", "over": "7d", "min_count": 2}, "when": "time_share < time_oddness"},
]


class Enough(Exception):
    """Short windows that are never forgotten, over a long gap, are much work and no fault."""


def rows_at(second, chance, wildness):
    """A reading of each kind for some hosts. `wildness` is the share of times, labels and values that are extreme."""

    def either(usual, extremes):
        return chance.choice(extremes) if chance.random() < wildness else usual

    for host in range(either(2, [0, 1, 40])):
        time = either(second, [OLDEST, second + 600, *(second - step for step in STEPS)])
        name = either(str(host), ["", str(chance.random())])
        for metric in ("cpu", "orders", *(f"wait_bucket le={either(le, BOUNDS)}" for le in BOUNDS[:3])):
            value = second % 10**6 if " " in metric else chance.gauss(50, 3)
            yield f"{metric} host={name}", time, either(value, VALUES)
        fields = {"host": name, "n": either(chance.gauss(50, 3), [*VALUES, None, math.inf, math.nan, "x"])}
        yield "s", time, fields | {"t": either(chance.choice("ab"), [None, *TEXTS])}


def batches(log, chance):
    """Yield the rows and options of each write."""
    wildness = chance.choice([0.02, 0.2, 0.6])
    for _ in range(chance.randint(2, 8)):
        first = log.now + (chance.choice(STEPS) if chance.random() < wildness else 60)
        seconds = [first + 30 * turn for turn in range(chance.choice([1, 2, 12]))]
        rows = sorted((row for one in seconds for row in rows_at(one, chance, wildness)), key=lambda row: row[1])
        complete = chance.choice([None, None, seconds[-1], seconds[-1], OLDEST])
        yield rows, {"now": seconds[-1], "complete": complete, "after_downtime": chance.random() < 0.1}


def watch(spec, chance):
    watching, count = Watching(), 0
    watching.spec, watching.engine = spec, Engine()
    watching.engine.deploy(Judge(Deployment(spec=spec)))
    watching.log = SelectingLog(*watching.engine.readers)

    def keep(scores):
        nonlocal count
        if (count := count + len(scores.groups)) > MOST_WINDOWS:
            raise Enough

    if chance.random() < 0.5 and spec.window.seconds >= 60:
        wildness, watching.log.now = chance.choice([0, 0.01]), 60 * 200
        history = [row for minute in range(200) for row in rows_at(60 * minute, chance, wildness) if row[1] >= 0]
        with suppress(NotReady):
            watching.train(sorted(history, key=lambda row: row[1]), watching.log.now)
    with suppress(Enough):
        for rows, options in batches(watching.log, chance):
            watching.engine.step(watching.log.batch(rows, **options), keep)
            if chance.random() < 0.3:
                watching.restart()
    watching.engine.monitor_statuses()
    return count


def match(spec, chance):
    player, log, found = Player(), Log(), []
    player.engine.change_rules([Rule(RuleDeployment(spec=spec, version=1))])
    for rows, options in batches(log, chance):
        found += player.engine.step(log.batch([row for row in rows if row[0] == "s"], **options), lambda _: None)
        if chance.random() < 0.3:
            player.restart()
        if chance.random() < 0.3:
            player.engine.rules[spec.name].clear_out()
    player.status(spec.name)
    return found


@pytest.fixture(scope="module")
def monitors():
    return [make_spec(**{"by": ["host"], "forget_after": "10m"} | keys) for keys in MONITORS]


@pytest.fixture(scope="module")
def rules():
    return [config_of({"by": ["host"]} | keys).rules[0] for keys in RULES]


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="only the long form checks every kernel's bounds")
def test_the_kernels_did_not_come_unchecked_from_a_cache():
    with pytest.raises(IndexError):
        field_at(np.full(16, 0x80, np.uint8)[:1], 0, 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_rows_reach_every_monitor_and_rule(monitors, rules):
    for run, specs in ((watch, monitors), (match, rules)):
        for spec in specs:
            assert any(run(spec, Random(seed)) for seed in range(20)), spec


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@fuzz(15, allowed=(), chance=CHANCE)
def test_monitors(monitors, chance):
    spec = chance.choice(monitors)
    with suppress(AskewError):
        spec = complete_monitor(altered(spec, chance))
    spec.name = "watch"
    watch(spec, chance)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@fuzz(15, allowed=(), chance=CHANCE)
def test_rules(rules, chance):
    spec = chance.choice(rules)
    with suppress(AskewError):
        (spec,) = complete_rules([altered(spec, chance)], [])
    match(spec, chance)

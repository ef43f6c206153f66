from random import Random

import pytest

from tests.support.timeline import Watching

SPECS = {
    "plain": {},
    "totals": {"aggregate": "sum", "idle": "25s", "lateness": "7s", "forget_after": "3m"},
    "driven": {"drivers": ["orders"], "idle": "40s", "driver_wait": "20s"},
    "formula": {"inputs": {"a": {"metric": "cpu"}, "b": {"metric": "orders"}}, "value": "a / b", "idle": "40s"},
    "writer": {"close": "writer"},
    "days": {"window": "1d", "resolve_after": "1d", "timezone": "Europe/London", "lateness": "0s", "idle": "30s"},
}


def state_of(watching):
    return {name: column.tobytes() for name, column in watching.engine.monitor("watch").save().items()}


@pytest.mark.parametrize("name", SPECS)
def test_a_monitor_that_rests_through_ticks_is_the_same_as_one_that_takes_them_all(name):
    keys = {"by": ["host"], "model": "online", "window": "20s", "stall_hold": "1m"} | SPECS[name]
    if "drivers" in keys:
        del keys["model"]
    resting, restless, random = Watching(**keys), Watching(**keys), Random(5)
    restless.engine.monitor("watch").rests = lambda now: False
    monitor, rested = resting.engine.monitor("watch"), []
    rests = monitor.rests
    monitor.rests = lambda now: rested.append(rests(now)) or rested[-1]

    for now in range(-200, 1000, 2):
        # Host b falls silent, and later everything does.
        senders = ["cpu host=a", "orders host=a", "orders host=c"] + ["cpu host=b"] * (now < 50)
        heard = [one for one in senders if random.random() < 0.06 and not 400 < now < 700]
        rows = [(one, now - random.choice([0, 3, 45, -5]), random.uniform(1, 2)) for one in heard]
        complete = now - 10 if name == "writer" and rows else None
        for watching in (resting, restless):
            watching.write(rows, now=now, complete=complete, after_downtime=now == 300)
        assert state_of(resting) == state_of(restless)

    assert resting.findings == restless.findings
    assert resting.scores.keys() == restless.scores.keys()
    assert resting.scores
    assert sum(rested) > len(rested) / 4

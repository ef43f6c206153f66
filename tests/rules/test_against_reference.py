"""Random rules on random events, in random batches, out of order and with restarts."""

from math import inf

import numpy as np
import pytest

from askew.rules import matcher
from askew.rules.warming import Stored, warm
from askew.specs.rules import Source
from tests.rules import reference
from tests.support.events import Player, events_of, seconds_of

LATENESS, END = 4, 70
OWN = {
    "k = 'a'": lambda e, _: e["k"] == "a",
    "k = 'b'": lambda e, _: e["k"] == "b",
    "k in ('b', 'c')": lambda e, _: e["k"] in "bc",
    "k <> 'c' and x > 1": lambda e, _: e["k"] != "c" and e["x"] > 1,
}
SHARED = {
    "x > first.x": lambda e, taken: e["x"] > taken[0][1]["x"],
    "k = 'b' and x = previous.x": lambda e, taken: e["k"] == "b" and e["x"] == taken[-1][1]["x"],
    "k <> previous.k or x = 3": lambda e, taken: e["x"] == 3 or e["k"] != taken[-1][1]["k"],
}
RARE = {
    "k = 'd'": lambda e, _: e["k"] == "d",
    "k = 'c' and x = first.x": lambda e, taken: e["k"] == "c" and bool(taken) and e["x"] == taken[0][1]["x"],
}


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    """Have the kernels run out of room, and the garbage cleared out, all the time."""
    monkeypatch.setattr(matcher, "_SPARE_ROWS", 4)
    monkeypatch.setattr(matcher, "_LEAST_GARBAGE", -(1 << 40))


def random_rule(random):
    def pick(conditions):
        text = str(random.choice(list(conditions)))
        return text, conditions[text]

    within = int(random.integers(3, 25)) if random.random() < 0.8 else inf
    count, sequence, steps, usable = int(random.integers(1, 4)), [], [], dict(OWN)
    for position in range(count):
        name = f"s{position}"
        if random.random() < 0.2:
            members = [pick(usable) for _ in range(2)]
            sequence.append({"all_of": [text for text, _ in members]})
            steps.append(("take", [("", condition) for _, condition in members]))
        else:
            (text, condition), times = pick(usable), int(random.choice([1, 1, 2]))
            sequence.append({"name": name, "where": text, "times": times})
            steps += [("take", [(name, condition)])] * times
            usable[f"x < {name}.x"] = lambda e, taken, name=name: e["x"] < dict(taken)[name]["x"]
        usable |= SHARED
        if random.random() < 0.35:
            text, condition = pick(RARE)
            endless = within == inf and position == count - 1
            duration = 2 if endless or random.random() < 0.5 else None
            sequence.append({"absent": text} | ({"for": f"{duration}s"} if duration else {}))
            steps.append(("absent", condition, duration))
    cancels = [pick(RARE)] if random.random() < 0.25 else []
    strict, keep, cooldown = random.random() < 0.2, random.random() < 0.3, int(random.choice([0, 0, 0, 6]))
    rule = {
        "by": "u",
        "sequence": sequence,
        "within": None if within == inf else f"{within}s",
        "cancel": [text for text, _ in cancels],
        "order": "strict" if strict else "relaxed",
        "after_match": "keep" if keep else "drop",
        "cooldown": f"{cooldown}s",
    }
    return rule, reference.Pattern(steps, within, strict, keep, cooldown, [condition for _, condition in cancels])


def random_events(random, count, actors, **fields):
    times = np.sort(random.integers(0, END, count)).tolist()
    return [
        {"n": n, "t": t, "u": f"u{random.integers(actors)}", **{name: make() for name, make in fields.items()}}
        for n, t in enumerate(times)
    ]


def play(rule, events, random):
    """Each event is delayed by up to the lateness, and those of one time keep their order."""
    player = Player(rule | {"lateness": f"{LATENESS}s", "idle": "never"})
    delays = random.uniform(0, LATENESS, END)
    arriving = sorted(events, key=lambda event: event["t"] + delays[event["t"]])
    size = int(random.choice([3, 10, 1000]))
    while arriving:
        count = int(random.integers(1, size))
        player.send(arriving[:count], now=END)
        del arriving[:count]
        if random.random() < 0.1:
            player.restart()
    return player.send(until=END, now=END)


@pytest.mark.parametrize("seed", range(150))
def test_sequences(seed):
    random = np.random.default_rng(seed)
    rule, pattern = random_rule(random)
    events = random_events(random, 60, 3, k=lambda: "aaabbbccd"[random.integers(9)], x=lambda: int(random.integers(4)))
    player = play(rule, events, random)
    for actor in ("u0", "u1", "u2"):
        expected = reference.matches(pattern, [event for event in events if event["u"] == actor], END)
        assert [(time, start) for user, start, time in player.spans() if user == actor] == expected, rule
    assert not player.status().counts["late"]
    at_once = Player(rule).send(events, now=END, until=END).findings
    assert player.findings == at_once
    assert len({one.id for one in at_once}) == len(at_once)
    for finding in at_once:
        carried = [events[int(event.fields["n"])] for event in finding.match.events]
        assert [event["t"] for event in carried] == [seconds_of(event.time) for event in finding.match.events]
        assert len(carried) == sum(len(step[1]) for step in pattern.steps if step[0] == "take")
        assert any(reference.ways(pattern, carried, pattern.steps, [], 0))


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("seed", range(12))
def test_statistics(seed, offset):
    random = np.random.default_rng(seed)
    over, scope, fallback = int(random.integers(2, 40)), ["actor", "actor", "global"][seed % 3], seed % 3 == 1
    stat = {"of": "x", "over": f"{over}s", "min_count": 3, "scope": scope, "fallback": "global" if fallback else None}
    when = "coalesce(sum + min + max + zscore + distinct_count, 0) is not null or is_new"
    events = random_events(
        random, 200, 4, x=lambda: None if random.random() < 0.05 else offset + random.integers(9) / 10
    )
    player = play({"by": "u", "stat": stat, "when": when}, events, random)
    for n, (event, finding) in enumerate(zip(events, player.findings, strict=True)):
        earlier = [one for one in events[:n] if scope == "global" or one["u"] == event["u"]]
        expected = reference.measures(earlier, events[:n], event, over, 3, fallback)
        assert dict(finding.match.events[0].stats) == pytest.approx(expected, rel=1e-14, abs=5e-5)


@pytest.mark.parametrize("seed", range(40))
def test_reading_history_again_loses_and_repeats_no_match(seed):
    random = np.random.default_rng([seed, 1])
    rule, _ = random_rule(random)
    rule |= {"lateness": f"{random.choice([0, 3])}s", "idle": "never"}
    events = random_events(random, 80, 3, k=lambda: "aaabbbccd"[random.integers(9)], x=lambda: int(random.integers(4)))
    player, offsets = Player(rule), np.arange(80) // 4 + 1

    def finish_warming():
        running = player.engine.rules["r"]
        count = 4 * running.progress.warming_through
        stored = Stored(events_of(events[:count]), offsets[:count], np.zeros(count, np.bool_))
        running.finish_warming(warm(running.plan, running.progress, {Source("s"): iter([stored])}))

    for offset in range(1, 21):
        backfilled = ["s"] if random.random() < 0.25 else []
        player.send(events[4 * offset - 4 : 4 * offset], now=END, offset=offset, backfilled_streams=backfilled)
        if random.random() < 0.2:
            player.restart()
        if player.status().warming and (offset == 20 or random.random() < 0.5):
            finish_warming()
    assert player.send(until=END, now=END).findings == Player(rule).send(events, now=END, until=END).findings

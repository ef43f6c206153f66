"""Rules in the running services."""

import time

import numpy as np
import pytest

from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.errors import InvalidInput
from askew.v1.detector_pb2 import ListFindingsRequest
from tests.support.stack import eventually

START = (time.time_ns() // SECOND - 7200) * SECOND
PAIR = """
rules:
  - {name: pair, events: s, by: u, within: 10m, sequence: ["k = 'a'", "k = 'b'"]}
"""
SPIKE = """
rules:
  - {name: spike, events: s, by: u, stat: {of: x, over: 1h}, when: "zscore > LIMIT"}
"""


def write(stack, seconds, until=None, backfill=False, **fields):
    rows = {"timestamp": time_column(START + np.array(seconds, np.int64) * SECOND), "u": "u1", **fields}
    until = None if until is None else to_datetime(START + until * SECOND)
    stack.client.write_events("s", rows, complete_until=until, backfill=backfill)


def settled(stack):
    """Give the matches as (actor, time, version), once every write has been judged."""
    stack.catch_up()
    eventually(lambda: not any(rule.warming for rule in stack.detector_status().rules))
    offset = stack.detector_status().offset
    stack.clock.ahead += SECOND
    eventually(lambda: stack.detector_status().offset > offset)
    matches = [one for one in stack.client.findings() if one.kind == "match"]
    return [(one.labels["u"], one.time.timestamp() - START // SECOND, one.version) for one in matches]


def test_a_match_reaches_slack_with_its_events(stack, slack):
    routing = (
        f"receivers: [{{name: chat, slack: {{webhook_url: '{slack.url}'}}}}]\nroutes: [{{to: chat, group_wait: 0s}}]"
    )
    assert stack.start().apply(PAIR + routing)["added"] == ["pair"]
    watched = stack.client.watch_findings("pair")
    write(stack, [0, 1, 2], until=3, k=["a", "x", "b"], amount=[1.5, 2, 3])
    match = next(watched)
    assert (match.kind, match.severity, match.cause, match.labels) == ("match", "critical", "rule", {"u": "u1"})
    assert match.summary == "pair matched for u=u1: k = 'a', then k = 'b', in 2s."
    assert [event.fields for event in match.events] == [
        {"amount": "1.5", "k": "a", "u": "u1"},
        {"amount": "3", "k": "b", "u": "u1"},
    ]
    eventually(lambda: any("pair matched" in str(message) for message in slack.messages))
    with pytest.raises(InvalidInput, match="match of a rule"):
        stack.client.mark(match.incident, "accept")


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_crash_loses_no_partial_match_and_repeats_no_match(stack, checkpoint):
    stack.start().apply(PAIR)
    write(stack, [0, 1, 2], until=3, k=["a", "b", "a"])
    write(stack, [5], k="a", u="u2")
    assert settled(stack) == [("u1", 1, 1)]
    if checkpoint:
        stack.servicers["detector"].pipeline.checkpoint()
    stack.restart("ingest", "detector")
    write(stack, [6, 7], until=8, k="b", u=["u1", "u2"])
    assert settled(stack) == [("u1", 1, 1), ("u1", 6, 1), ("u2", 7, 1)]
    assert stack.detector_status().rules[0].counts == {"events": 6, "matches": 3}


def test_a_new_rule_learns_from_history_and_says_nothing_of_it(stack):
    stack.start()
    write(stack, range(20), x=[10, 11] * 9 + [50, 10])
    stack.catch_up()
    stack.apply(SPIKE.replace("LIMIT", "3"))
    write(stack, [30, 31], until=40, x=[12, 90])
    assert settled(stack) == [("u1", 31, 1)]
    [match] = stack.client.findings("spike")
    assert match.events[0].stats["count"] == 21
    # History has grown since, and a replay must not notice.
    stack.stop("detector")
    write(stack, range(20), backfill=True, x=500)
    stack.start("detector")
    assert settled(stack) == [("u1", 31, 1)]


def test_a_backfill_after_the_rule_began_is_learned_before_the_next_event_is_judged(stack):
    stack.start().apply(SPIKE.replace("LIMIT", "3"))
    for first in range(0, 40, 10):
        write(stack, range(first, first + 10), backfill=True, x=[10, 11] * 4 + [10, 30 if first == 10 else 11])
    write(stack, [50], until=60, x=90)
    assert settled(stack) == [("u1", 50, 1)]
    write(stack, [61], x=900)
    write(stack, range(-10, 0), backfill=True, x=10)
    write(stack, [], until=70)
    assert settled(stack) == [("u1", 50, 1), ("u1", 61, 1)]
    assert [match.events[0].stats["count"] for match in stack.client.findings()] == [40, 51]


def test_a_changed_rule_goes_on_where_the_old_one_stopped(stack):
    rule = "rules: [{name: r, events: s, by: u, sequence: [\"k = 'a'\", {absent: \"k = 'b'\", for: WAIT}]}]"
    stack.start().apply(rule.replace("WAIT", "10s"))
    write(stack, [0, 15], until=20, k="a", u=["u1", "u2"])
    write(stack, [21], k="a", u="u3")
    assert settled(stack) == [("u1", 10, 1)]
    assert stack.apply(rule.replace("WAIT", "12s"))["changed"] == ["r"]
    write(stack, [], until=60)
    assert settled(stack) == [("u1", 10, 1), ("u2", 27, 2), ("u3", 33, 2)]
    assert [(one.version, one.state) for one in stack.client.versions("r")] == [(1, "retired"), (2, "live")]
    assert stack.apply(rule.replace("WAIT", "12s"))["unchanged"] == ["r"]
    assert stack.apply("rules: []")["removed"] == ["r"]
    eventually(lambda: not stack.detector_status().rules)
    assert len(list(stack.client.findings("r"))) == 3


def test_an_absence_fires_from_the_ticks_of_the_log(stack, monkeypatch):
    # Otherwise a new stream is taken to be minutes behind, which tests/rules covers.
    monkeypatch.setattr("askew.rules.clocks._TURNS_TO_TRUST", 0)
    stack.start().apply(
        "rules: [{name: r, events: s, by: u, sequence: [\"k = 'a'\", {absent: \"k = 'b'\", for: 20s}]}]"
    )
    stack.client.write_events("s", {"timestamp": to_datetime(stack.clock()), "u": ["u1", "u2"], "k": "a"})

    def later():
        stack.clock.ahead += SECOND // 2
        return len(list(stack.client.findings())) == 2

    eventually(later)
    assert all(one.time < to_datetime(stack.clock() - 5 * SECOND) for one in stack.client.findings())


def test_a_changed_rule_remembers_the_findings_that_it_read(stack):
    rules = """
monitors: [{name: hot, metric: heat, by: u, window: 10s, model: threshold, above: 5, close: writer}]
rules:
  - {name: r, by: u, within: WITHIN, sequence: [{findings: hot, where: "kind = 'opened'"}, {events: s}]}
"""
    stack.start().apply(rules.replace("WITHIN", "5m"))
    eventually(lambda: stack.detector_status().monitors)

    def heat(seconds, value):
        times = time_column(START + np.array(seconds) * SECOND)
        rows = {"timestamp": times, "metric": "heat", "value": value, "u": "u1"}
        stack.client.write_samples(rows, complete_until=times[-1])

    heat(range(0, 60, 10), 9)
    write(stack, [], until=50)
    assert settled(stack) == []
    stack.apply(rules.replace("WITHIN", "6m"))
    write(stack, [70], until=100)
    heat(range(60, 120, 10), 9)
    assert settled(stack) == [("u1", 70, 2)]


def test_a_block_of_matches_is_read_in_pages_and_from_any_cursor(stack):
    stack.start().apply("rules: [{name: r, events: s, by: u, when: 'x > 0'}]")
    write(stack, range(2500), until=3000, x=1)
    assert [time for _, time, _ in settled(stack)] == list(range(2500))
    page = stack.call("detector", "ListFindings", ListFindingsRequest(page_size=2, page_token="1200"))
    assert [one.time.seconds - START // SECOND for one in page.findings] == [1200, 1201]
    assert len(list(stack.client.findings("r", since=to_datetime(START + 2400 * SECOND)))) == 100
    first = next(stack.client.watch_findings(after="start"))
    assert (next(stack.client.watch_findings(after=first.cursor)).time - first.time).seconds == 1


def test_a_monitor_counts_a_streams_events_and_a_rule_reads_its_findings(stack):
    stack.start().apply(
        "monitors: [{name: busy, events: s, field: x, aggregate: sum, by: u, window: 10s, "
        "model: threshold, above: 5}]\n"
        "rules: [{name: r, findings: busy, by: u, when: \"kind = 'opened' and value = 8\"}]"
    )
    write(stack, [0, 10, 10, 10], until=60, x=["1", "4", "4", "many"])
    [(actor, time, _)] = settled(stack)
    assert (actor, 10 < time <= 20) == ("u1", True)
    assert stack.detector_status().monitors[0].mistyped == {"x": 1}

"""When a rule's clock moves, and what is late."""

import numpy as np
import pytest

from askew.data.enums import word
from askew.data.samples import MetricSamples, Samples
from askew.engine import Judge
from askew.v1.finding_pb2 import FindingKind
from askew.v1.modeler_pb2 import Deployment
from tests.support.events import Player, at, seconds_of

NO_B = {"by": "u", "sequence": ["k = 'a'", {"absent": "k = 'b'"}], "within": "10m"}
PAIR = {"by": "u", "sequence": ["k = 'a'", "k = 'b'"], "within": "10m"}


def event(t, k, u="u1", **fields):
    return {"t": t, "k": k, "u": u, **fields}


def prompt(rule):
    """Give a player whose stream has shown that its events come at once."""
    player = Player(rule)
    for now in range(-50, 0, 10):
        player.send([event(now, "x")], now=now)
    return player


def kinds(player):
    return [word(FindingKind, finding.kind) for finding in player.findings]


def test_an_absence_does_not_fire_before_its_window_has_ended():
    player = Player(NO_B).send([event(0, "a")]).wait(180)
    assert player.spans() == []
    assert player.wait(360).send([event(360, "b")]).wait(1200, step=5).spans() == []


def test_an_absence_fires_once_for_each_actor_from_the_clock_alone():
    player = prompt(NO_B).send([event(0, "a"), event(0, "a", "u2")]).wait(605).restart()
    assert player.spans() == []
    assert player.wait(606).spans() == [("u1", 0, 600), ("u2", 0, 600)]
    assert len(player.wait(2000, step=5).findings) == 2


def test_an_event_at_the_very_deadline_still_counts():
    player = Player(NO_B).send([event(0, "a"), event(0, "a", "u2")], now=600, until=600)
    assert player.send([event(600, "b")], now=601, until=601).spans() == [("u2", 0, 600)]


def test_a_match_on_a_quiet_stream_waits_for_no_further_event():
    player = Player(PAIR).send([event(0, "a")]).send([event(1, "b")])
    assert (player.wait(11).spans(), player.status().waiting_events) == ([], 2)
    assert player.wait(12).spans() == [("u1", 0, 1)]


def test_a_late_event_is_counted_and_not_judged():
    player = Player(PAIR).send([event(0, "a"), event(0, "a", "u2"), event(20, "x")])
    player.send([event(14, "b"), event(15, "b", "u2")], until=20)
    assert (player.spans(), player.status().counts["late"]) == ([("u2", 0, 15)], 1)


def test_lateness_that_goes_on_is_an_incident():
    player = Player(PAIR)
    for second in range(100, 400, 5):
        player.send([event(second - 60, "x"), event(second, "x")])
    assert kinds(player) == ["opened"]
    assert "events are stored but not judged" in player.findings[0].summary


def test_a_producer_that_flushes_every_five_minutes_loses_nothing():
    player = Player(NO_B)
    for end in range(300, 3000, 300):
        rows = [event(t, "ab"[t // 150 % 2]) for t in range(end - 300, end, 50)]
        player.wait(end, step=5).send(rows, now=end)
    assert (player.findings, player.status().counts["late"]) == ([], 0)


@pytest.mark.parametrize("seed", range(8))
def test_nor_does_one_whose_flushes_hold_an_event_or_two(seed):
    random = np.random.default_rng(seed)
    # The first event is flushed at once, and so gives no hint of the delay.
    starts = [299, *(np.arange(1, 12) * 600 - random.integers(1, 30, 11))]
    rows = [
        event(int(start) + wait, k) for start in starts for wait, k in ((0, "a"), (int(random.integers(30, 60)), "b"))
    ]
    player = Player(NO_B | {"within": "1m"})
    for end in range(300, 7200, 300):
        player.wait(end, step=10).send([row for row in rows if end - 300 <= row["t"] < end], now=end)
    assert (player.findings, player.status().counts["late"]) == ([], 0)


def test_nor_does_one_whose_flush_is_many_requests():
    player = Player(NO_B | {"within": "1m"})
    for end in (300, 600, 900):
        player.wait(end, step=5)
        for part in range(30):
            player.send([event(end - 300 + 10 * part + 9, "ba"[part % 2])], now=end + part * 0.6)
    assert (player.findings, player.status().counts["late"]) == ([], 0)


def test_an_absence_on_a_new_stream_waits_for_one_flush_unless_idle_is_set():
    player = Player(NO_B).send([event(0, "a")])
    assert (player.wait(965, step=5).spans(), player.wait(966).spans()) == ([], [("u1", 0, 600)])
    assert Player(NO_B | {"idle": "10s"}).send([event(0, "a")]).wait(620, step=5).spans() == [("u1", 0, 600)]


def test_a_short_idle_does_not_make_a_sparse_stream_stall():
    player = Player(PAIR | {"idle": "10s"})
    for now in range(0, 7000, 100):
        player.wait(now, step=20).send([event(now, "x")])
    assert kinds(player) == []


def test_a_feed_that_never_paused_is_broken_when_it_stops():
    player = Player(NO_B)
    for fifth in range(350):
        player.send([event(fifth / 5, "a", f"u{fifth}")])
    assert kinds(player.wait(2000, step=10)) == ["no_data"]


def test_with_clock_by_a_fast_producer_does_not_make_a_slow_one_late():
    late = []
    for rule in (PAIR, PAIR | {"clock_by": "host"}):
        player = Player(rule).send([event(40, "x", host="slow"), event(100, "x", host="fast")])
        for now in range(101, 200):
            player.send([event(now, "x", host="fast")]).send([event(now - 60, "x", host="slow")], now=now)
        late.append(player.restart().status().counts["late"])
    assert late == [99, 0]


def test_a_dead_producer_does_not_hold_the_others_up():
    player = Player(PAIR | {"clock_by": "host"}).send([event(0, "x", host="dead")])
    for now in range(1, 20):
        player.send([event(now, "ab"[now == 2] if now < 3 else "x", host="live")])
    assert player.spans() == [("u1", 1, 2)]


def test_a_broken_feed_is_one_finding_and_not_an_absence_for_every_actor():
    def play(rule):
        player = Player(rule)
        for now in range(100):
            player.send([event(now, "a", f"u{now}")])
        return player.wait(1500, step=5)

    player = play(NO_B)
    assert (kinds(player), player.status().stalled_streams) == (["no_data"], ["s"])
    player.restart().send([event(200, "b", f"u{number}") for number in range(100)], now=1500, until=1500)
    assert kinds(player) == ["no_data", "resolved"]
    assert kinds(play(NO_B | {"sparse": True})) == ["match"] * 100
    assert kinds(play(NO_B | {"stall_hold": "1m"})) == ["no_data"] + ["match"] * 100


def test_ingests_own_downtime_proves_no_absence():
    player = Player(NO_B).send([event(0, "a")]).wait(5).send(now=5000, after_downtime=True).wait(5003)
    assert player.send([event(300, "b")], now=5003).wait(9000, step=9).findings == []


def test_with_close_writer_only_the_writer_moves_the_clock():
    player = Player(PAIR | {"close": "writer"}).send([event(50, "b")], now=100).wait(9000, step=9)
    assert player.send([event(0, "a")], now=9000, until=60).spans() == [("u1", 0, 50)]


def test_events_wait_for_the_clock_only_up_to_a_cap():
    player = Player(PAIR | {"close": "writer", "max_waiting": 16})
    for first in range(0, 100, 4):
        player.send([event(t, "ab"[t % 2]) for t in range(first, first + 4)]).restart()
        assert player.status().waiting_events <= 16
    assert player.status().counts["hurried"] == 100 - player.status().waiting_events
    assert player.send(until=100).spans() == [("u1", t, t + 1) for t in range(0, 100, 2)]


def test_events_that_are_due_do_not_count_towards_that_cap():
    player = Player(PAIR | {"max_waiting": 16}).send([event(t, "a") for t in range(100)])
    assert (player.status().counts["hurried"], player.status().waiting_events) == (0, 5)


def test_the_slowest_stream_sets_the_clock():
    rule = {"by": "u", "sequence": ["k = 'a'", {"events": "other", "absent": "true", "for": "1m"}], "idle": "1h"}
    player = Player(rule).send([event(0, "x", "u9")], "other").send([event(0, "a"), event(500, "x")])
    assert (player.spans(), player.status().slowest_input) == ([], "other")
    player.send([event(30, "x"), event(400, "x", "u9")], "other")
    assert (player.spans(), player.status().counts["late"]) == ([], 0)


def test_a_stream_that_has_never_sent_anything_is_waited_for_as_long_as_a_flush():
    rule = {"by": "u", "sequence": ["k = 'a'", {"events": "other", "absent": "true", "for": "1m"}]}
    assert prompt(rule).send([event(0, "a")]).wait(430, step=5).spans() == [("u1", 0, 60)]
    player = prompt(rule).send([event(0, "a")]).wait(300, step=5).send([event(30, "x")], "other", now=300)
    assert (player.wait(3000, step=10).spans(), player.status().counts["late"]) == ([], 0)


def test_a_deploy_then_errors_then_no_rollback_and_a_rule_on_that_rule():
    monitor = {"name": "errors", "metric": "errors", "by": "u", "window": "1m", "model": "threshold", "above": 5}
    opened = {"findings": "errors", "where": "kind = 'opened' and value > 5"}
    deploy = {"by": "u", "sequence": ["k = 'deploy'", opened, {"absent": "k = 'rollback'", "for": "10m"}]}
    widespread = {"name": "a_second", "findings": "r", "sequence": ["kind = 'match'", "u <> first.u"]}
    player = Player(deploy, widespread, monitors=[monitor])
    player.engine.deploy(Judge(Deployment(spec=player.config.monitors[0])))
    labels = [{"u": name} for name in ("u1", "u2", "u3")]
    happenings = {30: [event(30, "deploy", name) for name in ("u1", "u2", "u3")], 400: [event(400, "rollback", "u2")]}
    for now in range(0, 1200, 10):
        # The samples lag, so the finding is made well after its own time.
        samples = Samples(np.arange(3), np.full(3, at(now - 40)), np.full(3, 9.0 if now - 40 >= 120 else 1.0))
        player.send(happenings.get(now, ()), now=now, metrics={"errors": MetricSamples(labels, samples)})
    assert sorted(player.spans()) == [("u1", 30, 780), ("u3", 30, 780)]
    assert player.spans("a_second") == [(780, 780)]
    [match, _] = [finding for finding in player.findings if finding.name == "r"]
    assert [(one.stream, seconds_of(one.time)) for one in match.match.events] == [("s", 30), ("errors", 180)]


def test_an_overdue_upload_is_a_finding_only_if_idle_says_when():
    def play(rule):
        return kinds(Player(rule | {"close": "writer"}).send([event(0, "a")], now=10, until=10).wait(4000, step=9))

    assert (play(PAIR), play(PAIR | {"idle": "1h"})) == ([], ["no_data"])


def test_streams_may_interleave_in_any_way():
    rule = {"by": "u", "sequence": ["k = 'a'", {"events": "other", "absent": "true"}, "k = 'b'"], "idle": "never"}
    random = np.random.default_rng(5)
    rows = [event(t, "ab"[random.integers(2)], f"u{random.integers(3)}") for t in range(300)]
    results = []
    for bias in (0.1, 0.5, 0.9):
        player, left = Player(rule), {"s": [row for row in rows if row["t"] % 4], "other": rows[::4]}
        while any(left.values()):
            stream = "s" if left["s"] and (not left["other"] or random.random() < bias) else "other"
            player.send(left[stream][:7], stream, now=300)
            del left[stream][:7]
        results.append(player.send(until=300).send(stream="other", until=300).spans())
    assert results[0] == results[1] == results[2] != []

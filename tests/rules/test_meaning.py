"""What rules do at their edges and limits."""

import statistics

import numpy as np
import pytest

from askew.rules import distinct, moments
from tests.support.events import Player

DAY = 86_400


def judged(rule, rows):
    end = max(rows["t"]) + 30 * DAY
    return Player(rule).send(rows, now=end, until=end)


def stats_of(player):
    return [dict(finding.match.events[-1].stats) for finding in player.findings]


def test_bad_fields_are_counted_and_do_not_stop_the_rule():
    rows = {"t": range(5), "u": ["u1", "u1", "u1", "", None], "x": ["lots", None, "12", "12", "12"]}
    player = judged({"by": "u", "when": "x > 10"}, rows)
    status = player.restart().status()
    assert player.spans() == [("u1", 2, 2)]
    assert (status.missing, status.mistyped, status.counts["no_actor"]) == ({"x": 1}, {"x": 1}, 2)


def test_an_actor_is_the_same_whatever_the_type_of_its_column():
    player = Player({"by": ["u", "v"], "sequence": [{"where": "true", "times": 3}]})
    for second, (u, v) in enumerate([(7, "a"), (7.0, "a"), ("7a", ""), ("7", "a")]):
        player.send([{"t": second, "u": u, "v": v}])
    assert player.send(until=3.5, now=4).spans() == [("7", "a", 0, 3)]


def test_a_match_carries_its_fields_as_they_were_written():
    rows = {"t": [0], "u": ['é"\n'], "n": [2**60], "x": [-0.25], "long": ["é" * 500], "none": [None]}
    [match] = judged({"by": "u", "fields": {"big": "n > 5", "half": "x / 2"}, "when": "big"}, rows).findings
    expected = {"u": 'é"\n', "n": str(2**60), "x": "-0.25", "long": "é" * 200, "big": "true", "half": "-0.125"}
    assert (match.match.events[0].fields, match.labels) == (expected, {"u": 'é"\n'})


def test_a_vast_match_is_cut_down_to_its_first_events_and_its_last():
    rows = {"t": range(200), **{f"f{number}": ["x" * 200] * 200 for number in range(100)}}
    [match] = judged({"sequence": [{"where": "true", "times": 200}]}, rows).findings
    assert match.ByteSize() < 400_000
    assert len(match.match.events) + match.match.omitted_events == 200
    assert match.match.events[-1].time == match.time


@pytest.mark.parametrize(("kinds", "times"), [("abc", []), ("abbc", [3]), ("abbbbbc", [6]), ("abbxc", [])])
def test_in_strict_order_a_step_may_repeat(kinds, times):
    steps = ["k = 'a'", {"where": "k = 'b'", "times": 2, "or_more": True}, "k = 'c' and previous.n = n - 1"]
    rows = {"t": range(len(kinds)), "n": range(len(kinds)), "k": list(kinds)}
    assert [time for _, time in judged({"order": "strict", "sequence": steps}, rows).spans()] == times


def test_absences_in_a_row_may_watch_different_streams():
    steps = ["k = 'a'", {"absent": "k = 'b'", "for": "9s"}, {"absent": "true", "events": "other", "for": "9s"}]
    player = Player({"by": "u", "sequence": steps, "close": "writer"})
    player.send({"t": [0, 0, 0, 1], "u": ["u1", "u2", "u3", "u1"], "k": list("aaab")}, now=20, until=20)
    assert player.send({"t": [2], "u": ["u2"]}, "other", until=20).spans() == [("u3", 0, 9)]


def test_state_expires():
    rule = {"by": "u", "sequence": ["x > 0", "count > 5"], "within": "1m", "stat": {"over": "1h"}}
    player = Player(rule).send({"t": range(50), "u": range(50), "x": 1}, now=50, until=50)
    assert (player.status().actors, player.status().partial_matches) == (50, 50)
    player.send(now=3700, until=3700)
    assert (player.status().actors, player.status().partial_matches) == (0, 0)


def test_without_a_time_limit_the_longest_silent_actor_makes_room():
    rows = {"t": np.arange(7) * 300 * DAY, "u": list("1213123"), "k": list("aaaabbb")}
    player = judged({"by": "u", "sequence": ["k = 'a'", "k = 'b'"], "max_actors": 2}, rows)
    assert ([actor for actor, _, _ in player.spans()], player.status().counts["evicted_actors"]) == (["1", "3"], 1)


def test_a_flood_keeps_few_partial_matches_and_hides_no_match():
    rows = {"t": np.arange(20_001) / 100, "k": ["a"] * 20_000 + ["b"], "x": range(20_001)}
    plain = Player({"sequence": [{"where": "k = 'a'", "times": 3}, "k = 'z'"]}).send(rows, now=201, until=201)
    assert (plain.status().partial_matches, plain.status().counts["dropped_partials"]) == (3, 0)
    steps = ["k = 'a'", "k = 'a' and x > previous.x", "k = 'b' and x > first.x + previous.x - 30000"]
    capped = judged({"sequence": steps, "max_partials": 20}, rows)
    assert (len(capped.findings), capped.status().counts["dropped_partials"] > 0) == (1, True)
    waiting = judged({"sequence": ["k = 'a'", {"absent": "k = 'z'", "for": "1h"}], "max_partials": 20}, rows)
    assert waiting.spans() == [(0, 3600)]


def test_the_event_is_not_in_its_own_baseline_and_the_share_judged_is_counted():
    rows = {"t": range(8), "x": [10, 11, 9, 10, 11, 9, 10, 1000]}
    player = judged({"stat": {"of": "x", "over": "1h"}, "when": "zscore > 3"}, rows)
    assert player.findings[0].summary == (
        "r matched: zscore > 3. "
        "x is 1,000, 1,212.5 standard deviations above the mean of 10 over 7 earlier events in 1h."
    )
    assert (player.status().counts["judged"], player.status().counts["unjudged"]) == (3, 5)


@pytest.mark.parametrize(("floor", "matches"), [(0, 0), (0.5, 1), (5, 0)])
def test_equal_values_give_no_z_score_unless_there_is_a_floor(floor, matches):
    rule = {"stat": {"of": "x", "over": "1h", "min_stddev": floor}, "when": "zscore > 3"}
    assert len(judged(rule, {"t": range(11), "x": [1e9 + 0.1] * 10 + [1e9 + 5]}).findings) == matches


def test_a_vast_value_leaves_no_trace_once_it_is_out_of_the_window():
    values = [1e300, -1e18, *([1, 2, 3] * 10)]
    player = judged({"stat": {"of": "x", "over": "3s"}, "when": "stddev > 0 or sum = 0"}, {"t": range(32), "x": values})
    assert stats_of(player)[-1] == pytest.approx({"count": 3, "sum": 6, "stddev": 1})


def test_a_crowded_window_is_off_by_no_more_than_one_slice():
    over, count = 25_600, 60_000
    values = np.random.default_rng(0).normal(size=count)
    rule = {"stat": {"of": "x", "over": f"{over}s"}, "when": "n % 5000 = 4950 and mean < 9"}
    found = stats_of(judged(rule, {"t": range(count), "n": range(count), "x": values}))
    for end, stats in zip(range(4950, count, 5000), found, strict=True):
        assert 0 <= stats["count"] - min(end, over) <= over // moments.SLICES_WHEN_CROWDED
        assert stats["mean"] == pytest.approx(statistics.fmean(values[end - int(stats["count"]) : end]))
    assert max(stats["count"] for stats in found) > over


def test_a_distinct_count_stops_at_its_cap():
    count = distinct.DISTINCT_FOR_ACTOR + 500
    rule = {"stat": {"of": "x", "over": "1d"}, "when": f"x = {count - 1} and distinct_count > 0"}
    [stats] = stats_of(judged(rule, {"t": range(count), "x": range(count)}))
    assert stats["distinct_count"] == distinct.DISTINCT_FOR_ACTOR


def test_the_time_of_day_agrees_with_a_count_on_the_circle():
    random = np.random.default_rng(4)
    quarters = np.sort(random.integers(0, 20, 150) * 96 + random.choice([-2, -1, 0, 1, 30, 34, 38, 70], 150) + 96)
    rule = {"stat": {"over": "7d", "min_count": 1}, "when": "time_share + time_oddness >= 0"}
    found = stats_of(judged(rule, {"t": quarters * 900}))

    def company(quarter, others):
        return sum(min((quarter - other) % 96, (other - quarter) % 96) <= 4 for other in others)

    for n, stats in enumerate(found, start=1):
        earlier = [quarter for quarter in quarters[:n] if quarters[n] - quarter <= 7 * 96]
        own = company(quarters[n], earlier)
        oddness = np.mean([company(quarter, earlier) - 1 > own for quarter in earlier])
        assert (stats["time_share"], stats["time_oddness"]) == pytest.approx((own / len(earlier), oddness))
    assert len(found) == 149


def test_habits_follow_the_local_clock_when_it_changes():
    # START is 27 days before Berlin's clocks go forward. 09:00 there is then 07:00 UTC, and was 08:00.
    times = [day * DAY + 8 * 3600 for day in range(27)] + [28 * DAY + 7 * 3600]
    rule = {"stat": {"over": "90d", "near": "15m"}, "when": "time_share = 0"}
    assert [len(judged(rule | {"timezone": zone}, {"t": times}).findings) for zone in ("Europe/Berlin", "UTC")] == [
        0,
        1,
    ]

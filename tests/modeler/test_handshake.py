"""What the detector runs when versions, specs and series change under it."""

import numpy as np
import polars as pl
import pytest

from askew.errors import NotReady
from askew.v1 import modeler_pb2 as pb
from askew.v1.rule_pb2 import RuleSpec
from tests.support.stack import Story, eventually


def test_saved_state_is_bound_to_its_spec_and_runs_with_the_modeler_down(stack):
    story = Story()
    monitor = (
        "monitors: [{name: cpu, metric: m, by: host, window: 10s, close: writer, model: threshold, above: 99, %s}]"
    )

    def run(keys):
        stack.apply(monitor % keys)
        spec = stack.monitor().spec
        eventually(lambda: [one.spec for one in stack.servicers["detector"].pipeline.report().running] == [spec])

    def write(window, second, value, *, ends=False):
        time = story.time(window).replace(microsecond=second)
        row = {"timestamp": [time], "metric": "m", "value": value, "host": "a"}
        stack.client.write_samples(row, complete_until=story.time(window + 1) if ends else None)
        stack.catch_up()

    stack.start()
    run("aggregate: sum")
    write(0, 1, 30)
    # Another limit makes the same windows, so the open one stays.
    run("aggregate: sum, below: 0")
    write(0, 2, 5, ends=True)
    write(1, 1, 40)
    stack.servicers["detector"].pipeline.checkpoint()
    run("aggregate: max")
    stack.stop("modeler")
    stack.restart("detector")
    write(1, 2, 7)
    write(1, 3, 6, ends=True)
    assert stack.scores()["value"].to_list() == [35, 7]


def test_a_rule_with_keys_that_the_detector_does_not_know_is_refused_and_the_old_one_goes_on(stack):
    stack.start().apply("rules: [{name: r, events: s, when: 'x > 1'}]")
    newer = RuleSpec(name="r", events="s", when="x > 2")
    newer.MergeFromString(b"\xf8\x3e\x01")  # Field 1007.
    number = stack.call("modeler", "ProposeRule", pb.ProposeRuleRequest(rule=newer)).version.version
    for step in (stack.client.shadow, stack.client.promote):
        with pytest.raises(NotReady, match="refused version 2 of r: The rule has keys that this detector does not"):
            step("r", number)
    assert [one.state for one in stack.client.versions("r")] == ["live", "refused"]
    eventually(lambda: not stack.client.rollout("r").pending)
    assert (stack.detector_status().rules[0].version, stack.client.rollout("r").companion) == (1, None)


def test_a_new_series_has_the_online_baseline_and_then_its_own_parameters(stack):
    story = Story(700)
    story.train(stack.start())

    def play(first, end, spike):
        rows = story.rows(first, end)
        own = rows.filter(host="web-a").with_columns(host=pl.lit("new"))
        own = own.with_columns(pl.col("value") + 100 + 200 * (np.arange(first, end) == spike))
        stack.client.write_samples(pl.concat([rows, own]), complete_until=story.time(end))
        stack.catch_up()

    play(400, 650, spike=600)
    stack.client.promote("cpu", stack.client.train("cpu").version)
    play(650, 700, spike=680)
    opened = [one for one in stack.client.findings() if one.kind == "opened" and one.labels["host"] == "new"]
    assert [(one.start, one.version, one.judgement.model) for one in opened] == [
        (story.time(600), 1, "online"),
        (story.time(680), 2, "regression"),
    ]
    assert stack.scores().filter(host="new")["status"].to_list() == ["warming_up"] * 30 + ["scored"] * 270

import pytest
from polars.testing import assert_frame_equal

import askew
from askew.cli.advice import advice
from askew.errors import InvalidInput, NotFound, NotReady
from askew.v1 import modeler_pb2 as pb
from askew.v1.spec_pb2 import MODEL_KIND_SEASONAL, MonitorSpec
from tests.support.stack import Story, eventually


def test_a_new_monitor_says_what_it_lacks_and_then_trains_by_itself(stack):
    story = Story(1100)
    stack.start().apply(f"monitors: [{story.MONITOR}]")
    assert "No samples of 'cpu_usage'" in stack.monitor().note
    stack.client.write_samples(story.rows(0, 360).filter(metric="cpu_usage"), backfill=True)
    assert "No samples of 'openCount'" in stack.monitor().note
    stack.client.write_samples(story.rows(0, 360), backfill=True)
    assert "needs 2h46m of cpu_usage and has 1h." in stack.monitor().note
    stack.client.write_samples(story.rows(360, 1100), backfill=True)
    eventually(lambda: stack.monitor().live_version == 1)
    (version,) = stack.client.versions("cpu")
    assert version.summary == "regression on openCount 10s earlier (better than seasonal on held-out time)"
    assert version.trained_until == story.time(1100)
    assert stack.monitor().note == ""


def test_a_monitor_trains_again_as_its_history_grows(stack):
    story = Story()
    stack.start().apply(f"monitors: [{story.MONITOR.replace('}', ', min_history: 10m}')}]")
    for version, (first, end) in enumerate([(0, 100), (100, 200)], start=1):
        story.play(stack, first, end)
        eventually(lambda version=version: len(stack.client.versions("cpu")) == version)
    # Its shadow takes a quarter of what it was trained on.
    eventually(lambda: not stack.client.rollout("cpu").pending)
    story.play(stack, 200, 250)
    eventually(lambda: stack.monitor().live_version == 2)
    assert [version.state for version in stack.client.versions("cpu")] == ["retired", "live"]


def test_training_is_acknowledged_at_once_and_survives_a_restart(stack):
    story = Story()
    stack.start("ingest", "modeler", "alerter").apply(f"monitors: [{story.MONITOR}]")
    stack.client.write_samples(story.rows(0, 400), backfill=True)
    stack.stop("ingest")
    job = stack.call("modeler", "Train", pb.TrainRequest(monitor="cpu")).job
    assert job.state == pb.JOB_STATE_QUEUED
    stack.restart("modeler")
    stack.start("ingest")
    eventually(lambda: stack.call("modeler", "GetJob", pb.GetJobRequest(id=job.id)).job.version == 1)
    assert stack.monitor().note == "Version 1 is waiting for the detector."


def test_training_names_what_is_wrong(stack):
    story = Story()
    stack.start().apply(f"monitors: [{story.MONITOR}]")
    with pytest.raises(NotFound, match="Did you mean 'cpu'"):
        stack.client.train("cpus")
    with pytest.raises(NotReady, match="No samples of 'cpu_usage'"):
        stack.client.train("cpu")
    stack.client.write_samples(story.rows(0, 5))
    with pytest.raises(NotReady, match="14 complete windows of 10s"):
        stack.client.train("cpu")


def test_fixed_limits_replace_a_trained_version_and_are_never_trained(stack):
    story = Story()
    story.train(stack.start())
    stack.apply("monitors: [{name: cpu, metric: cpu_usage, by: [host], window: 10s, model: threshold, above: 45}]")
    eventually(lambda: stack.detector_status().monitors[0].version == 0)
    story.play(stack, 400, 430)
    eventually(lambda: sorted(stack.timeline()) == [("opened", "web-a", 0), ("opened", "web-b", 0)])
    with pytest.raises(InvalidInput, match="fixed limits"):
        stack.client.train("cpu")


def test_a_monitors_forecast_is_that_of_a_file(stack):
    story = Story()
    stack.start().apply(f"monitors: [{story.MONITOR}]")
    stack.client.write_samples(story.rows(0, 400), backfill=True)
    live = stack.client.forecast("cpu", 6, probability=0.8)
    rows = story.rows(0, 400).filter(metric="cpu_usage")
    assert_frame_equal(live.sort("host"), askew.forecast(rows, horizon=6, id="host", probability=0.8))
    assert stack.client.forecast("cpu", 2, {"host": "web-b"})["timestamp"].to_list() == [
        story.time(400),
        story.time(401),
    ]
    with pytest.raises(NotFound, match="No group of cpu"):
        stack.client.forecast("cpu", 2, {"host": "web-z"})


def test_a_label_that_no_series_has_is_named(stack):
    story = Story()
    stack.start().apply(f"monitors: [{story.MONITOR.replace('[host]', '[hots]')}]")
    stack.client.write_samples(story.rows(0, 100), backfill=True)
    with pytest.raises(NotReady, match=r"'hots'\. Did you mean 'host'"):
        stack.client.train("cpu")


def test_the_server_checks_specs_too_and_keeps_the_old_ones(stack):
    stack.start("ingest", "modeler", "alerter").apply(f"monitors: [{Story.MONITOR}]")
    with pytest.raises(InvalidInput, match=r"monitors\[0\].window: is missing"):
        stack.call("modeler", "ApplyMonitors", pb.ApplyMonitorsRequest(monitors=[MonitorSpec(name="a", metric="b")]))
    assert stack.monitor().spec.name == "cpu"


def test_a_changed_monitor_goes_on_until_its_new_spec_is_trained(stack):
    story = Story()
    story.train(stack.start())
    assert stack.apply(f"monitors: [{story.MONITOR.replace('}', ', aggregate: max}')}]")["changed"] == ["cpu"]
    assert "version 1 runs until the new one is trained" in stack.monitor().note
    assert stack.detector_status().monitors[0].version == 1
    assert stack.client.train("cpu").version == stack.detector_status().monitors[0].version == 2


def test_a_detector_is_offered_only_what_it_can_run(stack):
    story = Story()
    stack.start("ingest", "modeler", "alerter").apply(f"monitors: [{story.MONITOR}]")
    stack.client.write_samples(story.rows(0, 400), backfill=True)
    stack.call("modeler", "Train", pb.TrainRequest(monitor="cpu"))
    eventually(lambda: stack.client.versions("cpu"))
    request = pb.SyncDeploymentsRequest(newest_format=99, model_kinds=[MODEL_KIND_SEASONAL])
    assert [one.version for one in stack.call("modeler", "SyncDeployments", request).deployments] == [0]
    assert "too old" in stack.client.versions("cpu")[0].refusal


def test_an_online_monitor_is_never_trained_and_retires_the_version_before_it(stack):
    story = Story()
    story.train(stack.start())
    stack.apply("monitors: [{name: cpu, metric: cpu_usage, by: [host], window: 10s, model: online, min_history: 10m}]")
    assert stack.monitor().note == "It needs none, because it learns as it goes."
    assert [version.state for version in stack.client.versions("cpu")] == ["retired"]
    assert list(advice(stack.client, ())) == []
    with pytest.raises(InvalidInput, match="not trained, because it learns as it goes"):
        stack.client.train("cpu")

import pytest

import askew
from askew.data.time import DAY, HOUR
from askew.errors import InvalidInput, NotFound, NotReady
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1 import modeler_pb2 as pb
from askew.v1.rollout_pb2 import CHANGE_KIND_ROLLBACK
from askew_modeler.rollouts import KEPT_NEWEST
from tests.support.hosts import altered
from tests.support.stack import Story, eventually


@pytest.fixture
def story(stack):
    story = Story()
    story.train(stack.start())
    return story


def states(stack):
    return [version.state for version in stack.client.versions("cpu")]


def with_keys(keys):
    return f"monitors: [{Story.MONITOR.replace('}', f', {keys}}}')}]"


def test_a_rollout_keeps_the_incident_and_is_told_in_the_history(stack, story, monkeypatch):
    client = stack.client
    monkeypatch.setenv("ASKEW_USER", "on-call")
    story.play(stack, 400, 440)
    assert client.train("cpu").state == "candidate"
    assert client.promote("cpu", 2).role == "standby"
    assert states(stack) == ["retired", "live"]
    story.play(stack, 440, 470)
    stack.catch_up()
    stack.restart("modeler")
    assert client.rollback("cpu").version == 1
    story.play(stack, 470, 500)
    stack.catch_up()
    assert states(stack) == ["live", "retired"]
    assert stack.timeline() == [("opened", "web-b", 2), ("resolved", "web-b", 1)]
    assert stack.scores()["status"].to_list() == ["scored"] * 200
    assert [(one.actor, one.kind, one.version) for one in client.history("cpu")[2:]] == [
        ("askew", "promote", 1),
        ("on-call", "train", 2),
        ("on-call", "promote", 2),
        ("on-call", "rollback", 1),
    ]
    with pytest.raises(NotReady, match="no earlier version"):
        client.rollback("cpu")


def test_a_shadow_is_compared_through_restarts_and_tells_nobody(stack, story):
    client = stack.client
    stack.apply(with_keys("direction: down, above: 45"))
    client.train("cpu")
    client.rollback("cpu")
    client.shadow("cpu", 2)
    assert client.compare("cpu").since is None
    story.play(stack, 400, 430)
    stack.catch_up()
    stack.restart("detector")
    stack.catch_up()
    stack.servicers["detector"].pipeline.checkpoint()
    story.play(stack, 430, 500)
    stack.restart("detector")
    stack.catch_up()
    assert stack.timeline() == [("opened", "web-b", 1), ("resolved", "web-b", 1)]
    found = client.compare("cpu")
    assert found.since == story.time(400)
    assert [(one.labels["host"], one.start) for one in found.gained] == [
        ("web-a", story.time(421)),
        ("web-b", story.time(421)),
    ]
    assert (found.lost, {one.labels["host"] for one in found.same}) == ([], {"web-b"})
    assert (client.rollback("cpu").version, states(stack)) == (1, ["live", "candidate"])


def test_a_rollback_holds_for_a_day_and_then_training_goes_live_again(stack):
    story = Story()
    stack.start().apply(with_keys("min_history: 10m, rollout: {shadow: 0s}"))
    for version, (first, end) in enumerate([(0, 100), (100, 200)], start=1):
        story.play(stack, first, end)
        eventually(lambda version=version: stack.monitor().live_version == version)
    stack.client.rollback("cpu")
    stack.clock.ahead = DAY - HOUR
    assert stack.monitor().note.startswith("Scheduled training is on hold until")
    # As if it had been queued before the rollback.
    stack.servicers["modeler"]._jobs.submit("cpu", pb.JOB_CAUSE_SCHEDULE)
    eventually(lambda: states(stack) == ["live", "retired", "candidate"])
    stack.clock.ahead = DAY + HOUR
    eventually(lambda: stack.monitor().live_version == 4)


def test_steps_that_cannot_be_taken_say_why(stack, story):
    client = stack.client
    with pytest.raises(NotFound, match=r"no version 7\. It has 1\."):
        client.promote("cpu", 7)
    with pytest.raises(InvalidInput, match="is the live one"):
        client.shadow("cpu", 1)
    with pytest.raises(NotReady, match="no shadow or canary"):
        client.compare("cpu")
    client.train("cpu")
    for share in (0, 10, float("nan")):
        with pytest.raises(InvalidInput, match="above 0 and up to 1"):
            client.canary("cpu", 2, share)
    client.canary("cpu", 2)
    stack.apply(with_keys("aggregate: max"))
    client.train("cpu")
    assert states(stack) == ["retired", "candidate", "live"]
    for step in (lambda: client.rollback("cpu"), lambda: client.shadow("cpu", 2), lambda: client.promote("cpu", 2)):
        with pytest.raises(InvalidInput, match="other windows"):
            step()
    assert client.rollout("cpu").earlier == [1]


def test_steps_wait_for_the_detector_and_a_repeated_rollback_counts_once(stack, story):
    stack.stop("detector")
    with askew.Client(stack.address, retry_seconds=0) as hasty:
        for _ in range(2):
            assert hasty.promote("cpu", hasty.train("cpu").version).pending
    request = pb.RollOutRequest(monitor="cpu", kind=CHANGE_KIND_ROLLBACK, request_id="once")
    assert [stack.call("modeler", "RollOut", request).rollout.version for _ in range(2)] == [2, 2]
    stack.start("detector")
    eventually(lambda: states(stack) == ["retired", "live", "retired"])
    stack.client.promote("cpu", 3)
    stack.clock.ahead = DAY + HOUR
    stack.apply(f"monitors: [{story.MONITOR}]")
    eventually(lambda: not stack.servicers["detector"].pipeline.report().running_companions)


def test_an_exported_version_runs_under_another_name_and_a_bad_one_is_refused(stack, story, tmp_path):
    client, path = stack.client, tmp_path / "cpu.askew"
    client.export_version("cpu", 1, path)
    assert client.import_version("cpu", path).version == 1
    stack.apply(f"monitors: [{story.MONITOR}, {story.MONITOR.replace('name: cpu', 'name: twin')}]")
    twin = client.import_version("twin", path)
    assert (twin.state, twin.trained_from, twin.trained_until) == ("candidate", story.time(0), story.time(400))
    assert {"askew", "numpy", "python"} <= twin.libraries.keys()
    # The noise has a standard deviation of 1, and so a mean size of 0.8.
    assert twin.validation == pytest.approx({"median_error": 0.8, "p90_error": 0.8}, rel=0.15)
    client.promote("twin", twin.version)
    story.play(stack, 400, 500)
    stack.catch_up()
    assert stack.scores("twin").equals(stack.scores("cpu"))

    for cause, change in {
        "format 99": lambda version: setattr(version, "format", 99),
        "calibrations are damaged": lambda version: version.fits[0].calibration.level.pop(),
        "differ in metric": lambda version: setattr(version.spec, "metric", "memory"),
        "in the future": lambda version: version.trained_until.FromSeconds(4_000_000_000),
        "range is damaged": lambda version: setattr(version.trained_until, "seconds", 1 << 60),
    }.items():
        with pytest.raises(InvalidInput, match=cause):
            client.import_version("cpu", altered(path, change))
    with pytest.raises(InvalidInput, match="do not match its hash"):
        client.import_version("cpu", altered(path, lambda version: version.fits.pop(), rehash=False))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InvalidInput, match="cut short"):
        client.import_version("cpu", path)
    assert states(stack) == ["live"]


def test_pruning_keeps_what_runs_and_what_a_rollback_needs(stack, story, tmp_path):
    client, path = stack.client, tmp_path / "cpu.askew"
    client.export_version("cpu", 1, path)
    for number in range(2, KEPT_NEWEST + 6):
        client.import_version("cpu", altered(path, lambda version, id=number: version.feedback.add(id=id)))
        if step := {3: client.promote, 4: client.shadow}.get(number):
            step("cpu", number)
    assert [one.version for one in client.versions("cpu")] == [1, 3, 4, *range(6, KEPT_NEWEST + 6)]
    assert [client.rollback("cpu").version for _ in range(2)] == [3, 1]


def test_a_version_larger_than_a_message_is_imported_and_runs(stack, story, tmp_path, monkeypatch):
    client, path = stack.client, tmp_path / "cpu.askew"
    client.export_version("cpu", 1, path)
    large = altered(path, lambda version: version.fits[0].descriptions.append("x" * (LARGEST_MESSAGE + 1)))
    assert client.promote("cpu", client.import_version("cpu", large).version).version == 2
    assert stack.detector_status().monitors[0].version == 2
    for place in ("askew_modeler.imports", "askew.client.versions"):
        monkeypatch.setattr(f"{place}.LARGEST_VERSION", 2 << 20)
        with pytest.raises(InvalidInput, match="too large to import: the limit is 2 MiB"):
            client.import_version("cpu", large)


def test_a_changed_file_is_tried_as_a_shadow_which_applying_it_puts_in_force(stack, story):
    client, path = stack.client, stack.folder / "new.yml"
    path.write_text(with_keys("aggregate: max"))
    assert "other windows" in client.shadow_changes(path).skipped["cpu"]
    path.write_text(with_keys("above: 45"))
    [rollout] = client.shadow_changes(path).started
    assert (rollout.version, rollout.companion, stack.monitor().spec.HasField("above")) == (1, 2, False)
    assert client.apply(path)["changed"] == ["cpu"]
    eventually(lambda: states(stack) == ["retired", "live"])
    assert [job.state for job in client.jobs()] == ["succeeded"] * 2
    assert (client.rollout("cpu").role, client.rollout("cpu").guarded) == ("standby", False)

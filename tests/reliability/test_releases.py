"""The data folder of every release opens, whole, and the story goes on from there."""

import json
import tarfile
import time
from importlib.metadata import version

import pytest

from askew.data.time import DAY, MINUTE
from tests.reliability.releases import ARCHIVES, holdings, routing
from tests.support.stack import eventually


def test_this_release_has_left_a_data_folder():
    assert (ARCHIVES / f"{version('askew')}.tar.xz").exists(), "Run `python -m scripts.make_release_fixture`."


@pytest.mark.parametrize("later", [MINUTE, 3650 * DAY], ids=["at once", "years later"])
@pytest.mark.parametrize("archive", sorted(ARCHIVES.iterdir()), ids=lambda path: path.name)
def test_an_old_data_folder_opens_and_goes_on(stack, slack, archive, later):
    with tarfile.open(archive) as packed:
        packed.extractall(stack.folder, filter="data")
    story, client = json.loads((stack.folder / "story.json").read_text()), stack.client
    stack.clock.ahead = story["made"] + later - time.time_ns()
    (stack.folder / "askew.yml").write_text(routing(slack.url))
    stack.start("alerter", config=stack.folder / "askew.yml").start("ingest", "modeler", "detector")
    stack.catch_up()
    held = holdings(stack)
    assert held == story["holdings"]
    assert all(held.values())
    assert (held["open incidents"], held["rollout"]) == ([1], [1, 2, "shadow"])

    client.write_samples(story["samples"], complete_until=story["until"])
    assert client.write_events("logins", story["events"], key="id", complete_until=story["until"]).stored == 1
    stack.catch_up()
    opened, _, resolved, match = client.findings()
    assert (resolved.kind, resolved.incident) == ("resolved", opened.incident)
    assert (match.kind, match.labels) == ("match", {"user": "bob"})
    eventually(lambda: "bob" in str(slack.messages) and client.alert(resolved.id).deliveries[0].findings_told == 2)
    assert "user=ann" not in str(slack.messages)
    assert client.promote("cpu", 2).version == 2
    assert not stack.detector_status().warnings

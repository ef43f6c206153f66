"""What the command line says of jobs, verdicts and rules."""

from typer.testing import CliRunner

from askew.cli import app
from tests.support.hosts import Hosts
from tests.support.stack import eventually

RULE = "rules: [{name: r, events: s, when: 'x > LIMIT'}]"


def test_the_commands_tell_of_jobs_verdicts_and_shadows_of_a_file(stack):
    def askew(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--address", stack.address], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    hosts = Hosts(stack.start()).train(RULE.replace("LIMIT", "1"))
    job = askew("train", "cpu", "--no-wait", "--set", "above=40", "--set", "direction=up").strip()
    assert "Version 2 of cpu is a candidate" in askew("jobs", "follow", job)
    assert askew("jobs", "list", "cpu").splitlines()[0].endswith("cpu (request)  version 2")
    assert "stays warm until" in askew("rollout", "promote", "cpu", 2)
    hosts.play(15)
    eventually(lambda: (rollout := stack.client.rollout("cpu")).withdrawal and not rollout.pending)
    failure = "fail. It opened 40 incidents in 600 windows, against 0 by version 1. That is a flood"
    assert f"Version 2, guard: {failure}" in askew("rollout", "status", "cpu")
    assert f"verdict.guard: {failure}" in askew("models", "show", "cpu", 2)
    assert '"outcome": "fail"' in askew("rollout", "status", "cpu", "--json")

    (path := stack.folder / "new.yml").write_text(f"monitors: [{hosts.monitor}]\n{RULE.replace('LIMIT', '2')}")
    assert "Version 2 of r is a shadow" in askew("apply", path, "--shadow")
    assert "spec.when: x > 1 -> x > 2" in askew("models", "diff", "r", 1, 2)
    assert "has judged nothing yet" in askew("rollout", "compare", "r")
    status = askew("status")
    assert "cpu: version 1 is live. Version 2 was withdrawn, because it flooded." in status
    assert "r: version 1 is live. Version 2 is its shadow." in status

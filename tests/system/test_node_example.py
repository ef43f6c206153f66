"""The contracts are enough for a client in another language."""

from tests.support.node import EXAMPLE, node, require_node


def test_node_writes_samples_and_events_and_reads_a_finding(stack):
    require_node()
    stack.start()
    early = node("main.js", ASKEW_ADDRESS=stack.address)
    assert early.returncode == 1
    assert "NOT_FOUND: There is no monitor 'takeover'" in early.stderr

    stack.client.apply(EXAMPLE / "askew.yml")
    done = node("main.js", ASKEW_ADDRESS=stack.address)
    assert (done.returncode, done.stderr) == (0, "")
    (finding,) = stack.client.findings()
    assert (finding.name, finding.labels) == ("takeover", {"user": "u7"})
    assert done.stdout.splitlines() == [
        *["WriteSamples: 2 stored, 0 repeated"] * 2,
        "WriteEvents: 4 stored, 0 repeated",
        f"FINDING_KIND_MATCH {finding.id}: {finding.summary}",
    ]
    stored = stack.samples("queue_depth").sort("timestamp", "queue").select("queue", "value")
    assert stored.rows() == [("mail", 17), ("video", 4), ("mail", 19), ("video", 3.5)]

"""The contracts are enough for a client in another language."""

import os
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT, environment

EXAMPLE = ROOT / "examples/node"
HAS_PACKAGES = "require.resolve('@grpc/grpc-js'); require.resolve('@grpc/proto-loader')"


def node(*arguments, **variables):
    options = {"cwd": EXAMPLE, "env": environment(**variables), "capture_output": True, "text": True}
    return subprocess.run(["node", *arguments], timeout=120, **options)


def test_node_writes_samples_and_events_and_reads_a_finding(stack):
    if not shutil.which("node") or node("--eval", HAS_PACKAGES).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Node, and run `npm install` in examples/node.")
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

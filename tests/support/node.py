"""Node, in the folder of its example."""

import os
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT, environment

EXAMPLE = ROOT / "examples/node"
_HAS_PACKAGES = "require.resolve('@grpc/grpc-js'); require.resolve('@grpc/proto-loader')"


def node(*arguments, **variables):
    options = {"cwd": EXAMPLE, "env": environment(**variables), "capture_output": True, "text": True}
    return subprocess.run(["node", *arguments], timeout=120, **options)


def require_node():
    if not shutil.which("node") or node("--eval", _HAS_PACKAGES).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Node, and run `npm install` in examples/node.")

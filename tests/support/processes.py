"""The `askew` command as users run it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STARTUP = ROOT / "tests/support/startup"
ASKEW = [sys.executable, "-m", "askew"]


def askew(*arguments, status=0, **options):
    done = subprocess.run([*ASKEW, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stderr
    return done


def environment(**extra):
    """Without the settings of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if not name.startswith("ASKEW_")} | extra


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([*ASKEW, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()

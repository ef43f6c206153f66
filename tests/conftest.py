import gc
import os
import sys
from unittest.mock import patch

import pytest
from hypothesis import settings

from askew.demo.receivers import MailInbox, SlackInbox
from tests.support.ports import in_turn
from tests.support.processes import ROOT, STARTUP
from tests.support.stack import Stack
from tests.support.workers import Spares

settings.register_profile("askew", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("askew")

# Tests start hundreds of processes, and each would compile the sources again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
_PATHS = [str(STARTUP), os.environ.get("PYTHONPATH")]
# As under `askew serve`: in a short process, more threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ |= {"PYTHONPATH": os.pathsep.join(filter(None, _PATHS)), "AIOSMTPD_CONTROLLER_TIMEOUT": "60"}


def pytest_collection_modifyitems(items):
    """Long files go first, so that the workers end together."""
    first = ("system", "cluster", "reliability", "security", "console", "modeler", "detector", "rules", "fuzz")
    ranks = {ROOT / "tests" / name: rank for rank, name in enumerate(first)}
    items.sort(key=lambda item: ranks.get(item.path.parent, len(ranks)))


def pytest_collection_finish():
    # A full collection of garbage would walk all that is loaded by now, and stall every service in this process.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_ports():
    with patch("askew.runtime.ports._candidates", in_turn()):
        yield


@pytest.fixture(scope="session", autouse=True)
def spare_workers():
    with patch("askew_modeler.server.new_executor", (spares := Spares()).new_executor):
        yield
    for executor in spares:
        executor.rest()


@pytest.fixture(scope="session", autouse=True)
def console_limits():
    """The console takes a slow service for one that is down. Lift its limits, and give the real ones."""
    from askew_console import link

    limits = {name: getattr(link, name) for name in ("_PROBE_SECONDS", "_CALL_SECONDS")}
    with patch.multiple(link, **dict.fromkeys(limits, 60)):
        yield limits


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as services:
        yield services


@pytest.fixture
def slack():
    inbox = SlackInbox()
    with inbox.running():
        yield inbox


@pytest.fixture
def mail():
    inbox = MailInbox()
    with inbox.running():
        yield inbox

from contextlib import ExitStack, closing

import pytest

from tests.alerter import stand_ins
from tests.alerter.office import Office


@pytest.fixture
def office(tmp_path):
    with closing(Office(tmp_path)) as alerter:
        yield alerter


@pytest.fixture
def start(office):
    """Start a stand-in that keeps the office's time."""
    with ExitStack() as running:

        def start(kind):
            service = kind(lambda: office.now)
            running.enter_context(service.running())
            return service

        yield start


@pytest.fixture
def chat(office, start):
    """A Slack webhook, which is the office's only receiver until the test applies something else."""
    slack = start(stand_ins.Slack)
    office.apply(slack.receiver())
    return slack


@pytest.fixture
def smtp():
    server = stand_ins.Smtp()
    with server.running():
        yield server

import pytest
from hypothesis import settings

from askew.demo.receivers import MailInbox, SlackInbox
from tests.support.stack import Stack

settings.register_profile("askew", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("askew")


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

import httpx
import pytest

from askew.demo.receivers import SlackInbox
from tests.console.depot import BrokenInbox, Depot
from tests.console.shop import Shop
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The tests of a module share it, so each acts on a series of its own and starts again what it stops."""
    slack = SlackInbox()
    with slack.running(), Stack(tmp_path_factory.mktemp("shop")) as stack:
        shop = Shop(stack, slack.url)
        shop.slack = slack
        yield shop


@pytest.fixture
def web(shop):
    with _own_page(shop.url) as client:
        yield client


@pytest.fixture
def depot(stack):
    chat, pager = BrokenInbox(), BrokenInbox()
    with chat.running(), pager.running():
        depot = Depot(stack, chat, pager)
        with _own_page(depot.url) as depot.web:
            yield depot


def _own_page(url):
    """Give a client that says what a browser says on one of the console's own pages."""
    return httpx.Client(base_url=url, headers={"Origin": url}, trust_env=False, timeout=120)

import httpx
import pytest

from askew.demo.receivers import SlackInbox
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
    """A client that says what a browser says on one of the console's own pages."""
    with httpx.Client(base_url=shop.url, headers={"Origin": shop.url}, trust_env=False, timeout=120) as client:
        yield client

"""The alerter's own tests, with its store in PostgreSQL."""

from contextlib import closing

import pytest

from tests.alerter.conftest import chat, smtp, start  # noqa: F401
from tests.alerter.office import Office
from tests.alerter.test_delivery import *  # noqa: F403
from tests.alerter.test_holds import *  # noqa: F403
from tests.alerter.test_routing import *  # noqa: F403


@pytest.fixture
def office(tmp_path, postgres):
    with closing(Office(tmp_path, place=postgres.store("alerts"))) as alerter:
        yield alerter

import pytest

from tests.support.backends import Backends


@pytest.fixture(scope="session")
def backends():
    with Backends() as running:
        yield running

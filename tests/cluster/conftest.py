from contextlib import closing

import pytest

from askew.cluster.jetstream import JetStream
from askew.cluster.postgres import Postgres
from tests.support.backends import Backends


@pytest.fixture(scope="module")
def backends():
    """Not for longer, since NATS spends time on every stream that a test has left."""
    with Backends() as running:
        yield running


@pytest.fixture
def cluster(backends):
    return backends.cluster(partitions=3)


@pytest.fixture
def postgres(cluster):
    with closing(Postgres(cluster)) as connected:
        yield connected


@pytest.fixture
def jetstream(cluster):
    with closing(JetStream(cluster)) as connected:
        yield connected

import json

import httpx
import pytest

from askew.runtime.settings import CONSOLE, PROCESSES, address_of, http_address
from tests.support.security import Keys, only_settings
from tests.support.stack import Stack


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def locked(keys, tmp_path_factory):
    """Every process, with tokens and mutual TLS. Its own client is an admin."""
    beacons = {"visits": {"key": "public-key", "origins": ["https://shop.test"], "fields": ["page"]}}
    with only_settings(**keys.settings), Stack(tmp_path_factory.mktemp("locked")) as stack:
        stack.start(*PROCESSES, beacons=json.dumps(beacons))
        stack.http_url = f"https://{http_address(stack.address)}"
        stack.console_url = f"https://{address_of(CONSOLE, stack.address)}"
        yield stack


@pytest.fixture
def https(keys):
    with httpx.Client(verify=keys.context(), trust_env=False, timeout=60) as client:
        yield client

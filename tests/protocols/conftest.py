import httpx
import pytest

from askew.runtime.settings import http_address


@pytest.fixture
def http(stack):
    """A client of the HTTP port of a running ingest."""
    stack.start("ingest")
    with httpx.Client(base_url=f"http://{http_address(stack.address)}", trust_env=False, timeout=120) as client:
        yield client

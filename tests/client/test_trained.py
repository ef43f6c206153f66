"""Calls about a monitor that has two versions."""

import numpy as np
import pytest

from askew import Client, Unavailable
from tests.support.stack import Stack, Story


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("trained")) as stack:
        Story().train(stack.start())
        stack.client.train("cpu")
        stack.stop("detector")
        with Client(stack.address, retry_seconds=0) as client:
            yield client


def test_a_numpy_integer_is_a_whole_number(trained):
    assert trained.version("cpu", np.int64(2)).version == 2
    assert len(trained.forecast("cpu", np.int64(7), {"host": "web-a"})) == 7


def test_an_export_keeps_the_permissions_of_the_file_that_it_replaces(trained, tmp_path):
    (path := tmp_path / "cpu.askew").touch(0o600)
    trained.export_version("cpu", 1, path)
    assert path.stat().st_size
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_a_time_with_no_offset_needs_the_detector(trained):
    assert trained.strike("cpu", "2026-03-02T09:00Z", "2026-03-02T11:00+01:00").end.hour == 10
    with pytest.raises(Unavailable, match="detector"):
        trained.strike("cpu", "2026-03-02T09:00", "2026-03-02T11:00Z")

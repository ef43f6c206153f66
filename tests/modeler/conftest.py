import pytest

from askew.training.executor import LocalExecutor


@pytest.fixture(scope="session")
def shared_workers():
    executor = LocalExecutor()
    yield executor
    executor.rest()


@pytest.fixture(autouse=True)
def workers(shared_workers, monkeypatch):
    """Starting a worker takes longer than most of these tests, so they share one. It is as real as any."""
    real_map = LocalExecutor.map
    monkeypatch.setattr(LocalExecutor, "map", lambda _, work, tasks: real_map(shared_workers, work, tasks))

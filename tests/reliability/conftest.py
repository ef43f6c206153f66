import pytest

from tests.reliability.install import END, START, Install, LongWorkload


@pytest.fixture(scope="session")
def story():
    return LongWorkload()


@pytest.fixture(scope="session")
def trained(tmp_path_factory, story):
    with Install(tmp_path_factory.mktemp("trained"), story) as install:
        install.start().train()
    return install.folder


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, story, trained):
    with Install(tmp_path_factory.mktemp("undisturbed"), story) as install:
        install.start_from(trained).send(END - START)
        outcome = install.outcome()
    assert len({name for name, *_ in outcome.findings}) == 7
    return outcome


@pytest.fixture
def install(tmp_path, story, trained):
    with Install(tmp_path / "data", story) as install:
        yield install.start_from(trained)

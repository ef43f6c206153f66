import grpc
import numpy as np
import polars as pl
import pytest

from askew.client import RefusedRowsWarning
from askew.data import catalog
from askew.data.spellings import spelling_of
from askew.data.time import MINUTE, to_datetime
from askew.errors import InvalidInput
from askew.runtime.database import Database
from askew.runtime.migrations import DamagedStore
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1.ingest_pb2 import ListSeriesRequest
from askew_ingest import digests
from askew_ingest.schema import MIGRATIONS, SERIES
from askew_ingest.series import SeriesRegistry

NOW = 29_000_000 * MINUTE


def pods(*numbers, **labels):
    return [spelling_of("cpu", {"pod": str(number), **labels}) for number in numbers]


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path / "history.db", MIGRATIONS)
    yield database
    database.close()


def test_idle_series_give_their_place_and_stay_readable(stack, monkeypatch):
    def write(*names):
        frame = {"timestamp": [to_datetime(stack.clock())] * len(names), "pod": list(names)}
        return stack.client.write_samples(pl.DataFrame(frame).with_columns(metric=pl.lit("cpu"), value=1.0))

    monkeypatch.setenv("ASKEW_MAX_SERIES", "3")
    stack.start("ingest")
    with pytest.warns(RefusedRowsWarning, match="3 others were written to in the last 20 minutes.*ASKEW_MAX_SERIES"):
        result = write(*"abcd")
    assert (result.stored, result.refusals[0].reason, list(result.refusals[0].rows)) == (3, "too_many_series", [3])
    stack.clock.ahead += 15 * MINUTE
    write("a")
    stack.clock.ahead += 7 * MINUTE
    with pytest.warns(RefusedRowsWarning):
        assert list(write(*"def").refusals[0].rows) == [2]
    stack.restart("ingest")
    assert write("b").stored == 1
    assert "".join(sorted(stack.samples("cpu")["pod"])) == "aabbcde"
    assert stack.ingest_status().series_count == 5


def test_replicas_share_the_places(database, monkeypatch):
    monkeypatch.setenv("ASKEW_MAX_SERIES", "4")
    one, other = SeriesRegistry(database), SeriesRegistry(database)
    assert one.register(pods(1, 2, 3), NOW)[0].tolist() == [1, 2, 3]
    assert other.register(pods(4, 5, 2, 4), NOW)[0].tolist() == [4, 0, 2, 4]
    assert one.register(pods(5, 4), NOW + MINUTE)[0].tolist() == [0, 4]
    assert one.register(pods(5), NOW + 30 * MINUTE)[0].tolist() == [5]


@pytest.mark.parametrize("text", ["0", "many", "-1"])
def test_a_limit_that_is_no_count_is_refused(database, monkeypatch, text):
    monkeypatch.setenv("ASKEW_MAX_SERIES", text)
    with pytest.raises(InvalidInput, match="ASKEW_MAX_SERIES must be a whole number"):
        SeriesRegistry(database)


def test_handles_are_given_as_by_a_dictionary_also_after_a_restart(database, monkeypatch):
    monkeypatch.setattr(digests, "_FEW", 50)
    random, registry, expected = np.random.default_rng(1), SeriesRegistry(database), {}
    for turn in range(30):
        numbers = random.integers(0, 2000, 100).tolist()
        registry = SeriesRegistry(database) if turn % 10 == 9 else registry
        handles = [expected.setdefault(number, len(expected) + 1) for number in numbers]
        assert registry.register(pods(*numbers, empty=""), NOW)[0].tolist() == handles
    assert list(registry.roster.catalog.labels["cpu"]) == [{"pod": str(number)} for number in expected]


def test_the_list_of_series_outlives_damage_to_one_copy_and_never_shifts(database):
    registry = SeriesRegistry(database)
    for first in (0, 3, 6):
        registry.register(pods(*range(first, first + 3)), NOW)

    def change(statement):
        with database.write() as connection:
            connection.execute(statement.filter_by(first_handle=4))

    change(SERIES.update().values(data=b"damaged"))
    assert list(SeriesRegistry(database).roster.catalog.labels["cpu"]) == [{"pod": str(number)} for number in range(9)]
    for statement in (SERIES.update().values(spare=b"damaged"), SERIES.delete()):
        change(statement)
        with pytest.raises(DamagedStore, match="from number 4 cannot be read"):
            SeriesRegistry(database)


def test_selectors_that_callers_send_are_kept_only_up_to_a_number_of_handles(database, monkeypatch):
    monkeypatch.setattr(catalog, "_HANDLES_KEPT", 1000)
    registry = SeriesRegistry(database)
    registry.register(pods(*range(500)), NOW)
    for number in range(10):
        assert len(registry.roster.catalog.handles_of(f"c*|a{number}")) == 500
    assert sum(map(len, registry.roster.catalog._asked_for.values())) <= 1000


def test_long_labels_are_listed_in_replies_that_any_client_takes(database):
    registry = SeriesRegistry(database)
    registry.register(pods(*range(300), **{f"label{number}": "x" * 1024 for number in range(31)}), NOW)
    replies = list(registry.listing(ListSeriesRequest()))
    assert [handle for reply in replies for handle in reply.table.handles] == list(range(1, 301))
    assert max(reply.ByteSize() for reply in replies) < 4 << 20


def test_the_limit_on_a_message_holds_after_grpc_has_decompressed_it(stack):
    stack.start("ingest")
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(stack.address, options, grpc.Compression.Gzip) as channel:
        with pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary("/askew.v1.IngestService/WriteSamples")(bytes(LARGEST_MESSAGE + 1), timeout=60)
        assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

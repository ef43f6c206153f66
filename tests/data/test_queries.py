import sqlite3
from contextlib import closing

import pytest

from askew.data import queries
from askew.data.cells import to_times
from askew.data.files import TableSource
from askew.data.time import MINUTE, parse_time
from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from tests.support.backends import Backends
from tests.support.tables import read_table


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("CREATE TABLE sales (day, amount, shop)")
        rows = [("2026-03-01", 1, None), ("2026-03-02", 2, None), ("2026-03-03", 2.5, 7), ("2026-03-04", 3, 8)]
        connection.executemany("INSERT INTO sales VALUES (?, ?, ?)", [*rows, ("2026-03-05", None, "5%:a")])
    return f"sqlite:///{tmp_path / 'shop.db'}"


def test_types_may_change_from_row_to_row(database, tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "PIECE_ROWS", 2)
    (tmp_path / "all.sql").write_text("-- Every sale\nSELECT amount, shop FROM sales;\n")
    rows = read_table(tmp_path / "all.sql", database=database).rows()
    assert rows == [(1, None), (2, None), (2.5, "7"), (3, "8"), (None, "5%:a")]
    assert read_table("sql:SELECT day FROM sales WHERE shop LIKE '%:a'", database=database).rows() == [("2026-03-05",)]
    assert read_table("sql:SELECT day FROM sales WHERE 0", database=database).columns == ["day"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM sale", "The query failed: no such table: sale"),
        ("SELECT day, day FROM sales", "two columns named 'day'"),
        ("DROP TABLE sales", "readonly"),
        ("", "returns no table"),
    ],
)
def test_a_bad_query_is_named_and_changes_nothing(database, query, message):
    with pytest.raises(InvalidInput, match=message):
        read_table(f"sql:{query}", database=database)
    assert len(read_table("sql:SELECT * FROM sales", database=database)) == 5


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("postgresql://me:hunter2@{address}/shop", Unavailable, "Cannot connect"),
        ("postgresql://me@{address}/shop?password=hunter2&sslmode=hunter2", Unavailable, r"\*\*\*"),
        ("postgresql://me:a@hunter2@{address}/shop", InvalidInput, "%40"),
        ("postgresql://me:hunter2/shop", InvalidInput, "cannot be read"),
        ("postgres ql:me:hunter2", InvalidInput, "cannot be read"),
        ("nothing://me:hunter2@{address}/shop", InvalidInput, "of the kind 'nothing'"),
        ("mssql+pymssql://me:hunter2@{address}/shop", InvalidInput, "Install pymssql"),
        ("sqlite:///absent.db", InvalidInput, "no database file"),
        ("", InvalidInput, "ASKEW_SOURCE_DATABASE"),
    ],
)
def test_no_message_holds_the_password(url, kind, message):
    url = url.format(address=f"{LOOPBACK}:{free_ports(1)}")
    with pytest.raises(kind, match=message) as caught:
        read_table("sql:SELECT 1", database=url)
    assert "hunter2" not in f"{caught.value} {TableSource('sql:SELECT 1', database=url)}"


def test_a_url_in_place_of_a_file_is_not_repeated():
    with pytest.raises(AskewError, match="--database") as caught:
        read_table(f"postgresql://me:hunter2@{LOOPBACK}/shop")
    assert "hunter2" not in str(caught.value)


def test_postgresql_gives_its_types_and_is_only_read(monkeypatch):
    monkeypatch.setattr(queries, "PIECE_ROWS", 2)
    query = """sql:-- One a quarter of an hour
        SELECT timestamptz '2026-03-02 09:00+01' + n * interval '15 min' AS time, (n / 4.0)::numeric(9, 2) AS value,
            inet '10.0.0.1' + n AS host, jsonb_build_object('rack', n % 2) AS tags
        FROM generate_series(0, 4) AS n;
    """
    with Backends() as backends:
        table = read_table(query, database=backends.postgres_url)
        with pytest.raises(InvalidInput, match="read-only"):
            read_table("sql:SELECT relname FROM pg_class FOR UPDATE", database=backends.postgres_url)
    assert to_times(table["time"]).to_list() == [parse_time("2026-03-02T08:00Z") + n * 15 * MINUTE for n in range(5)]
    assert table.drop("time").rows(named=True) == [
        {"value": n / 4, "host": f"10.0.0.{n + 1}", "tags_rack": n % 2} for n in range(5)
    ]

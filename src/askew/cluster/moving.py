"""Copying an embedded service's stores into a cluster that has not yet run."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from askew.cluster.postgres import Postgres, schema_of
from askew.errors import InvalidInput
from askew.runtime.database import STORE, Database, Migration
from askew.runtime.service import Service, run

Row = dict[str, Any]
# Says to which target a row goes, if to any. It may change the row.
Route = Callable[[sa.Table, Row], Hashable]

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 5000, 16 << 20


def run_move(name: str, move: Callable[[Service, Postgres], object]) -> None:
    """Be the process that moves one service's folder."""

    def start(service: Service) -> None:
        if (cluster := service.settings.cluster) is None:
            raise InvalidInput("Set ASKEW_NATS_URL and ASKEW_POSTGRES_URL to the cluster that is to take the data.")
        service.own_folder()
        with closing(Postgres(cluster)) as postgres:
            move(service, postgres)
        service.stopping.set()

    run(name, start)


def copy_store(
    service: Service,
    postgres: Postgres,
    name: str,
    migrations: Sequence[Migration],
    tables: sa.MetaData,
    change: Callable[[Row], object] = len,
) -> None:
    """The store keeps its id, so that readers keep their places in it."""

    def route(table: sa.Table, row: Row) -> Hashable:
        if table is not STORE:
            change(row)
        return name

    with closing(Database(service.store(name), migrations)) as source:
        copy_tables(source, {name: Database(postgres.store(name), migrations)}, [STORE, *tables.sorted_tables], route)


def copy_tables(source: Database, targets: Mapping[Any, Database], tables: Sequence[sa.Table], route: Route) -> None:
    """Whatever the targets held in these tables goes, so that a copy which was cut short can be made again."""
    for table in tables:
        for target in targets.values():
            with target.write() as connection:
                connection.execute(table.delete())
        for rows in _batches(source, table):
            routed = sorted(((route(table, row), row) for row in rows), key=lambda one: str(one[0]))
            for key, some in groupby(routed, lambda one: one[0]):
                with targets[key].write() as connection:
                    connection.execute(table.insert(), [row for _, row in some])
        for target in targets.values():
            _go_on_counting(target, table)


def _batches(source: Database, table: sa.Table) -> Iterator[list[Row]]:
    rows, size = [], 0
    with source.read() as connection:
        for row in connection.execute(table.select()):
            rows.append(row._asdict())
            size += sum(len(value) for value in row if isinstance(value, bytes))
            if len(rows) >= _ROWS_AT_ONCE or size >= _BYTES_AT_ONCE:
                yield rows
                rows, size = [], 0
    yield rows


def _go_on_counting(target: Database, table: sa.Table) -> None:
    if (column := table.autoincrement_column) is not None:
        with target.write() as connection:
            sequence = sa.func.pg_get_serial_sequence(f"{schema_of(connection)}.{table.name}", column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))

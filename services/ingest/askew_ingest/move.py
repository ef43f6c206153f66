"""Moves ingest's folder into a cluster. The log stays behind, once all that it holds is in history."""

import time
from functools import cache, partial

import sqlalchemy as sa

from askew.cluster.moving import Row, copy_store, copy_tables, run_move
from askew.cluster.partitions import partition_of
from askew.cluster.postgres import Postgres
from askew.runtime.database import STORE, Database
from askew.runtime.service import Service
from askew_ingest.event_history import EventHistory
from askew_ingest.history import History
from askew_ingest.kafka import positions
from askew_ingest.log import SqliteLog
from askew_ingest.schema import MIGRATIONS, SERIES
from askew_ingest.series import SeriesRegistry
from askew_ingest.writer import Writer


def move(service: Service, postgres: Postgres) -> None:
    assert service.settings.cluster
    source, count = _compacted(service), postgres.fact("partitions", service.settings.cluster.partitions)
    copy_tables(source, {0: Database(postgres.store("series"), MIGRATIONS)}, [STORE, SERIES], lambda *_: 0)
    partitions = {one: Database(postgres.store(f"partition{one}_history"), MIGRATIONS) for one in range(count)}
    named = [table for table in SERIES.metadata.sorted_tables if table is not SERIES and _name_column(table)]
    home_of = cache(partial(partition_of, count=count))

    def route(table: sa.Table, row: Row) -> int:
        return home_of(row[_name_column(table)])

    copy_tables(source, partitions, named, route)
    copy_store(service, postgres, "kafka", positions.MIGRATIONS, positions.POSITIONS.metadata)


def _name_column(table: sa.Table) -> str:
    return next((name for name in ("metric", "stream") if name in table.c), "")


def _compacted(service: Service) -> Database:
    log, database = SqliteLog(service.own_folder() / "log.db"), Database(service.store("history"), MIGRATIONS)
    service.on_close(log.close)
    service.on_close(database.close)
    registry = SeriesRegistry(database)
    history, events = History(database, registry), EventHistory(database)
    # It reads back what is only in the log.
    Writer(log, history, events, registry, time.time_ns)
    history.compact(time.time_ns())
    events.compact(time.time_ns(), service.settings.sample_retention)
    return database


if __name__ == "__main__":
    run_move("ingest", move)

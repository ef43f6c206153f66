"""Deleted rows leave no trace in the stores that may hold secrets."""

import sqlite3
from contextlib import closing

from askew.runtime.migrations import connect_sqlite


def test_deleted_rows_are_wiped_even_where_sqlite_was_built_not_to(tmp_path, monkeypatch):
    connect, path = sqlite3.connect, tmp_path / "alerts.db"

    def not_wiping(*given, **named):
        return connect(*given, **named).execute("PRAGMA secure_delete = OFF").connection

    monkeypatch.setattr(sqlite3, "connect", not_wiping)
    with closing(connect_sqlite(path, bulky=False)) as connection:
        connection.executescript("CREATE TABLE receivers AS SELECT 'hunter' || 2 AS secret; DELETE FROM receivers")
    assert b"hunter2" not in path.read_bytes()

"""Damage to SQLite's own structures, in a file that nothing has open."""

import sqlite3
from contextlib import closing

_FILLING = b"filling " * 10_000


def break_root(path, name):
    """Overwrite the head of the first page of a table or an index."""
    with closing(sqlite3.connect(path)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    _overwrite(path, (page - 1) * size, b"\xff" * 16)


def break_row(path, table, row):
    """Cut the chain of pages that holds a row's data, so that it can be neither read nor deleted."""
    with closing(sqlite3.connect(path)) as database:
        with database:
            assert database.execute(f"UPDATE {table} SET data = ? WHERE rowid = ?", [_FILLING, row]).rowcount
        (size,) = database.execute("PRAGMA page_size").fetchone()
    data = path.read_bytes()
    for start in range(0, len(data), size):
        # Such a page begins with the number of the next.
        if data[start + 4 : start + size] in _FILLING:
            _overwrite(path, start, b"\x7f\xff\xff\xff")


def _overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)

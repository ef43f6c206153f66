"""The tables of scores.db, and the tree that brings each group's windows together.

Scores arrive in order of time, and a person reads them by group. So each monitor's chunks lie in a tree. New ones go to
its root, and a node that holds many rows hands them to its 16 children, by the groups' hashes. One group's windows then
lie along one path, in a number of rows that hardly depends on how many other groups there are.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Ints
from askew.data.words import counted
from askew.runtime.checksums import CHECKSUM
from askew.runtime.damage import CheckedChunks, span_of
from askew.runtime.database import Database, Serial
from askew_detector.sheets import START, WRITTEN, Sheet

ROOT = 1
_BITS, _DEEPEST = 4, 7
_FULL_NODE_ROWS = 1 << 17
_MOST_ROWS_MOVED = 1 << 17
# So few groups stay together, since reading all of them is quick enough.
_FEW_GROUPS = 4
# A node of so many groups is full within a few hundred windows.
_MANY_GROUPS = 256
# This many small chunks of one tier become one of the next. A chunk that is settled is never touched again.
_CHUNKS_PER_TIER, _SETTLED = 16, -1

TABLES = sa.MetaData()


def _sheet_columns() -> list[sa.Column[Any]]:
    """The blobs come last, so that SQLite reads the other columns without them."""
    texts = [sa.Column(name, sa.Text, nullable=False) for name in ("shard", "monitor", "label_names")]
    blobs = [sa.Column(name, sa.LargeBinary, nullable=False) for name in ("hashes", "labels", "data")]
    return [*texts, sa.Column(CHECKSUM, sa.BigInteger, nullable=False), *blobs]


_NUMBERS = ("node", "tier", "rows", "oldest", "newest", "first_written", "written", "first_place", "place")
CHUNKS = sa.Table(
    "chunks",
    TABLES,
    sa.Column("id", Serial, primary_key=True),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in _NUMBERS),
    *_sheet_columns(),
    sa.Index("chunks_by_node", "shard", "monitor", "label_names", "node", "newest", "oldest"),
    sa.Index("chunks_by_age", "shard", "first_written"),
    sa.Index("chunks_by_place", "shard", "place"),
)
# Each group's latest window, as of a place. What came after that is still in the root, as it was written.
LATEST = sa.Table(
    "latest",
    TABLES,
    sa.Column("place", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False),
    *_sheet_columns(),
    sa.PrimaryKeyConstraint("shard", "monitor"),
)
_ROW = CHUNKS.c


class Node(NamedTuple):
    shard: str
    monitor: str
    label_names: str
    # A child's is its parent's, followed by four bits of the hash.
    node: int = ROOT


_LOOSE = (
    sa.select(_ROW.id, _ROW.tier, _ROW.rows, _ROW.place)
    .where(_ROW.tier != _SETTLED, *(_ROW[name] == sa.bindparam(name) for name in Node._fields))
    .order_by(_ROW.first_place)
)


def paths_to(hashes: Ints) -> list[int]:
    """List the nodes in which these groups' windows may lie."""
    nodes, found = np.full(len(hashes), ROOT), {ROOT}
    for depth in range(_DEEPEST):
        nodes = nodes << _BITS | _branch(hashes, depth)
        found.update(nodes.tolist())
    return sorted(found)


def chunk_of(sheet: Sheet, node: Node, first_place: int, place: int, tier: int = 0) -> dict[str, object]:
    starts, written = sheet.columns[START], sheet.columns[WRITTEN]
    numbers = (
        node.node,
        tier,
        len(sheet),
        starts.min(),
        starts.max(),
        written.min(),
        written.max(),
        first_place,
        place,
    )
    short_lived = tier != _SETTLED and (len(sheet.hashes) >= _MANY_GROUPS or (node.node, tier) == (ROOT, 0))
    return node._asdict() | sheet.encode(short_lived=short_lived) | dict(zip(_NUMBERS, map(int, numbers), strict=True))


def contents(chunk: Any) -> str:
    return f"{counted(chunk.rows, 'score')} of {chunk.monitor} {span_of(chunk)}"


def due_in(database: Database, checked: CheckedChunks, node: Node) -> Sequence[Any]:
    """List the chunks of a node that should be joined next, oldest first."""
    with database.read() as connection:
        chunks = [one for one in connection.execute(_LOOSE, node._asdict()) if one.id not in checked.stuck]
    totals = np.cumsum([chunk.rows for chunk in chunks])
    if len(chunks) and totals[-1] >= _FULL_NODE_ROWS:
        return chunks[: min(int(np.searchsorted(totals, _MOST_ROWS_MOVED)) + 1, _CHUNKS_PER_TIER**2)]
    for tier in sorted({chunk.tier for chunk in chunks}, reverse=True):
        # The tiers fall from the oldest chunk to the newest, so these lie side by side.
        if len(alike := [chunk for chunk in chunks if chunk.tier == tier]) >= _CHUNKS_PER_TIER:
            return alike[:_CHUNKS_PER_TIER]
    return []


def rearrange(database: Database, checked: CheckedChunks, node: Node, ids: Sequence[int]) -> list[Node]:
    """Join neighbouring chunks, and hand them down if they are many rows. Return the nodes that have new chunks."""
    with database.read() as connection:
        old = [chunk for id in ids if (chunk := checked.load(connection, id)) is not None]
    if not old:
        return []
    sheet = Sheet.join([Sheet.decode(chunk) for chunk in old])
    depth, places = node.node.bit_length() // _BITS, (old[0].first_place, max(chunk.place for chunk in old))
    tier = max(chunk.tier for chunk in old) + 1 if len(sheet) < _FULL_NODE_ROWS else _SETTLED
    # Within a group each value is much like the one before, which compresses well.
    if tier != _SETTLED or len(sheet.hashes) <= _FEW_GROUPS or depth == _DEEPEST:
        new = {node: chunk_of(sheet.in_order_of(np.arange(len(sheet.hashes))), node, *places, tier)}
    else:
        branches, new = _branch(sheet.hashes, depth), {}
        # In one pass, while each column is in the processor's cache.
        sheet = sheet.in_order_of(branches.argsort(kind="stable").argsort())
        ends = branches.take(sheet.groups).searchsorted(np.arange(1 << _BITS), "right").tolist()
        for branch, (first, end) in enumerate(pairwise([0, *ends])):
            if end > first:
                child = node._replace(node=node.node << _BITS | branch)
                new[child] = chunk_of(sheet[first:end].compacted(), child, *places)
    with database.write() as connection:
        connection.execute(CHUNKS.delete().where(_ROW.id.in_([chunk.id for chunk in old])))
        connection.execute(CHUNKS.insert(), list(new.values()))
    return list(new)


def trim_oldest(database: Database, checked: CheckedChunks, shard: str, written_before: int, due_before: int) -> bool:
    """Take the expired rows out of one chunk that has some from before `due_before`. Say whether there was one."""
    due = sa.select(_ROW.id).where(_ROW.shard == shard, _ROW.first_written < due_before, _ROW.written >= written_before)
    due = due.where(_ROW.id.not_in(checked.stuck))
    with database.read() as connection:
        if (id := connection.scalar(due.limit(1))) is None or (old := checked.load(connection, id)) is None:
            return False
    sheet, node = Sheet.decode(old), Node(shard, old.monitor, old.label_names, old.node)
    kept = sheet[sheet.columns[WRITTEN] >= written_before].compacted()
    with database.write() as connection:
        connection.execute(
            CHUNKS.update().filter_by(id=old.id), chunk_of(kept, node, old.first_place, old.place, old.tier)
        )
    return True


def _branch(hashes: Ints, depth: int) -> Ints:
    return hashes >> _BITS * depth & (1 << _BITS) - 1

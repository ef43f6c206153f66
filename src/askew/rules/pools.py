"""Linked structures inside arrays of records: free lists, lists by recency, and hash chains."""

import numpy as np

from askew.data.arrays import Array, Record, Records
from askew.data.kernel import kernel
from askew.data.state import Table

_ODD = 0x2545F4914F6CDD1D


def make_room(pool: Table, spare: int) -> None:
    """Have this many free rows."""
    known = len(pool)
    if pool.rows["count"][0] >= spare:
        return
    pool.grow(known + max(spare, known // 8))
    links = pool.rows["next"]
    links[known:] = np.arange(known + 1, len(pool) + 1)
    links[-1], links[0] = links[0], known
    pool.rows["count"][0] += len(pool) - known


def rows_in_use(pool: Table) -> int:
    return len(pool) - 1 - int(pool.rows["count"][0])


def buckets_for(pool: Table) -> Array:
    """Chain the rows that are in use afresh."""
    buckets = np.zeros(2 << len(pool).bit_length(), np.int32)
    _chain_all(pool.rows, buckets)
    return buckets


@kernel
def take(pool: Records) -> int:
    row = pool[0].next
    pool[0].next = pool[row].next
    pool[0].count -= 1
    pool[row].next = pool[row].count = 0
    return int(row)


@kernel
def give_back(pool: Records, row: int) -> None:
    pool[row].next = pool[0].next
    pool[0].next = row
    pool[0].count += 1


@kernel
def unlist(owner: Record, pool: Records, row: int) -> None:
    older, newer = pool[row].older, pool[row].newer
    if older:
        pool[older].newer = newer
    else:
        owner.oldest = newer
    if newer:
        pool[newer].older = older
    else:
        owner.newest = older


@kernel
def enlist(owner: Record, pool: Records, row: int, older: int, newer: int) -> None:
    """Put a row between two neighbours, either of which may be none."""
    pool[row].older, pool[row].newer = older, newer
    if older:
        pool[older].newer = row
    else:
        owner.oldest = row
    if newer:
        pool[newer].older = row
    else:
        owner.newest = row


@kernel
def mix(state: int, value: int) -> int:
    state = (state ^ value) * _ODD
    return state ^ (state >> 29 & 0x7FFFFFFFF)


@kernel
def mix_number(state: int, value: float) -> int:
    return mix(mix(state, np.float64(value).view(np.int64)), 0)  # type: ignore[arg-type]


@kernel
def mix_bytes(state: int, text: Array, start: int, size: int) -> int:
    part, word = text[start : start + size], 0
    for position in range(size):
        word = word << 8 | part[position]
        if position & 7 == 7:
            state = mix(state, word)
    return mix(mix(mix(state, word), size), 0)


@kernel
def short_hash(state: int) -> int:
    """It is never 0, which marks a free row."""
    return state >> 32 & 0x3FFFFFFF | 0x40000000


@kernel
def chain(pool: Records, buckets: Array, row: int) -> None:
    bucket = pool[row].hash & (len(buckets) - 1)
    pool[row].chain, buckets[bucket] = buckets[bucket], row


@kernel
def unchain(pool: Records, buckets: Array, row: int) -> None:
    bucket = pool[row].hash & (len(buckets) - 1)
    if buckets[bucket] == row:
        buckets[bucket] = pool[row].chain
    else:
        before = buckets[bucket]
        while pool[before].chain != row:
            before = pool[before].chain
        pool[before].chain = pool[row].chain
    pool[row].hash = 0


@kernel
def _chain_all(pool: Records, buckets: Array) -> None:
    for row in range(1, len(pool)):
        if pool[row].hash:
            chain(pool, buckets, row)

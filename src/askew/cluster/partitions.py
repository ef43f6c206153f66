"""Which partition of the log a name belongs to, and the one order that holds across partitions."""

import zlib
from collections.abc import Iterable

from askew.data.selector import sole_name
from askew.runtime.cluster_settings import MOST_PARTITIONS


def partition_of(name: str, count: int) -> int:
    """It decides where stored data is looked for, so it must never change.

    >>> [partition_of(name, 4) for name in ("metric_0", "metric_1", "metric_4", "metric_5")]
    [2, 0, 3, 1]
    """
    return zlib.crc32(name.encode()) % count


def partitions_of(selectors: Iterable[str], streams: Iterable[str], count: int) -> tuple[int, ...]:
    names = [*map(sole_name, selectors), *streams]
    known = {partition_of(name, count) for name in names if name is not None}
    return tuple(range(count) if None in names else sorted(known))


def time_of(offset: int) -> int:
    """In nanoseconds."""
    return offset // MOST_PARTITIONS * 1000


def offset_at(microseconds: int, partition: int = 0, after: int = 0) -> int:
    """An offset is a time and a partition. So one number says how far a reader of any set of partitions has come.

    >>> first = offset_at(1000, 3)
    >>> offset_at(999, 5) < first < offset_at(1000, 5) < offset_at(990, 3, after=first)
    True
    """
    return max(microseconds, after // MOST_PARTITIONS + 1) * MOST_PARTITIONS + partition

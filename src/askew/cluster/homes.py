"""Which replica each piece of work is meant for."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# A replica may get this much more than its share at each end, if that spares it another set of partitions.
_SLACK = 0.15


class Kind(NamedTuple):
    # Each pool is spread by itself.
    pool: str = ""
    partitions: tuple[int, ...] = ()


def homes_of(kinds: Mapping[str, Kind], workers: Sequence[str]) -> dict[str, str]:
    """Cut each pool into runs of pieces that read the same partitions.

    >>> from collections import Counter
    >>> kinds = {f"m{one}": Kind("", (one // 11,)) for one in range(20)}
    >>> [sorted(Counter(homes_of(kinds, workers).values()).values()) for workers in ("ab", "abcd")]
    [[9, 11], [5, 5, 5, 5]]
    """
    by_pool, homes = defaultdict(list), {}
    for key in sorted(kinds, key=lambda key: (kinds[key], key)):
        by_pool[kinds[key].pool].append(key)
    for pool, keys in by_pool.items():
        share = len(keys) / len(workers)
        edges = [place for place in range(1, len(keys)) if kinds[keys[place]] != kinds[keys[place - 1]]]
        cuts = [_snapped(share * number, edges, share * _SLACK) for number in range(1, len(workers))]
        # So that small pools do not all begin with the same replica.
        first = zlib.crc32(pool.encode())
        for place, key in enumerate(keys):
            homes[key] = workers[(first + bisect_right(cuts, place)) % len(workers)]
    return homes


def _snapped(cut: float, edges: Sequence[int], slack: float) -> float:
    nearest = min(edges, key=lambda edge: abs(edge - cut), default=cut)
    return nearest if abs(nearest - cut) <= slack else cut

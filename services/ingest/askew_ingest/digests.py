"""Finds a series' row by a digest of its spelling, in 20 bytes a series."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import count, repeat

import numpy as np

from askew.data.arrays import Array, Ints

# At this size no two series will ever share one.
_SIZE = 16
_FEW = 1 << 14


def digests_of(spellings: Iterable[bytes]) -> list[bytes]:
    return [hashlib.blake2b(spelling, digest_size=_SIZE).digest() for spelling in spellings]


class Digests:
    """Rows count from 1, in the order of `extend`, and a repeated digest has the later. For one thread."""

    def __init__(self) -> None:
        self._sorted: Array = np.zeros(0, f"S{_SIZE}")
        self._rows: Array = np.zeros(0, np.int32)
        self._recent: dict[bytes, int] = {}
        self._count = 0

    def find(self, digests: Sequence[bytes]) -> Ints:
        """Give 0 for one that is not known."""
        rows = np.fromiter(map(self._recent.get, digests, repeat(0)), np.int64, len(digests))
        if not len(self._sorted):
            return rows
        wanted = np.array(digests, self._sorted.dtype)
        places = np.minimum(np.searchsorted(self._sorted, wanted), len(self._sorted) - 1)
        return np.where((rows == 0) & (self._sorted[places] == wanted), self._rows[places], rows)

    def extend(self, digests: Sequence[bytes]) -> None:
        self._recent.update(zip(digests, count(self._count + 1)))
        self._count += len(digests)
        # Merging only once they are a share of all keeps the work linear.
        if len(self._recent) >= max(_FEW, len(self._sorted) // 16):
            new = np.array(list(self._recent), self._sorted.dtype)
            order = np.argsort(new)
            places = np.searchsorted(self._sorted, new[order])
            self._rows = np.insert(self._rows, places, np.fromiter(self._recent.values(), np.int32)[order])
            self._sorted, self._recent = np.insert(self._sorted, places, new[order]), {}

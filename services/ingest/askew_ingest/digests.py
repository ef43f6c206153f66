"""Finds a series' handle by a digest of its spelling, in 20 bytes a series."""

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
    """Handles count from 1, in the order of `extend`. For one thread at a time."""

    def __init__(self) -> None:
        self._sorted: Array = np.zeros(0, f"S{_SIZE}")
        self._handles: Array = np.zeros(0, np.int32)
        self._recent: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._sorted) + len(self._recent)

    def find(self, digests: Sequence[bytes]) -> Ints:
        """Give 0 for one that is not known."""
        handles = np.fromiter(map(self._recent.get, digests, repeat(0)), np.int64, len(digests))
        if not len(self._sorted):
            return handles
        wanted = np.array(digests, self._sorted.dtype)
        places = np.minimum(np.searchsorted(self._sorted, wanted), len(self._sorted) - 1)
        return np.where(self._sorted[places] == wanted, self._handles[places], handles)

    def extend(self, digests: Iterable[bytes]) -> None:
        self._recent.update(zip(digests, count(len(self) + 1)))
        # Merging only once they are a share of all keeps the work linear.
        if len(self._recent) >= max(_FEW, len(self._sorted) // 16):
            new = np.array(list(self._recent), self._sorted.dtype)
            order = np.argsort(new)
            places = np.searchsorted(self._sorted, new[order])
            self._handles = np.insert(self._handles, places, len(self._sorted) + 1 + order)
            self._sorted, self._recent = np.insert(self._sorted, places, new[order]), {}

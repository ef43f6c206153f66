"""The labels of many series in little memory. Each is read about once for each monitor, so they stay compressed."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from askew.data.samples import Labels
from askew.data.spellings import joined, labels_in, separated

_BLOCK = 64


class LabelList(Sequence[Labels]):
    """One thread appends, and any may read. Reading is quickest in order of position.

    >>> from askew.data.spellings import spelling_of
    >>> labels = LabelList()
    >>> for number in range(200):
    ...     _ = labels.append(spelling_of("cpu", {"pod": f"web-{number}"}))
    >>> len(labels), labels[3], labels[-1]
    (200, {'pod': 'web-3'}, {'pod': 'web-199'})
    """

    __slots__ = ("_blocks", "_count", "_last", "_opened")

    def __init__(self) -> None:
        # A block is a list until it is full.
        self._last: list[bytes] = []
        self._blocks: list[bytes | list[bytes]] = [self._last]
        self._opened: tuple[int, list[bytes]] = -1, []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        return labels_in(self.spelling_at(position + self._count if position < 0 else position))

    def __iter__(self) -> Iterator[Labels]:
        return map(self.__getitem__, range(self._count))

    def spelling_at(self, position: int) -> bytes:
        number, place = divmod(position, _BLOCK)
        if (opened := self._opened)[0] == number:
            return opened[1][place]
        if isinstance(block := self._blocks[number], bytes):
            block = separated(zlib.decompress(block))
            self._opened = number, block
        return block[place]

    def append(self, spelling: bytes) -> int:
        """Return its position."""
        self._last.append(spelling)
        if len(self._last) == _BLOCK:
            self._blocks[-1], self._last = zlib.compress(joined(self._last), 1), []
            self._blocks.append(self._last)
        self._count += 1
        return self._count - 1

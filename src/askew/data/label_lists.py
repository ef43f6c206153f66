"""The labels of many series in little memory. Each is read about once for each monitor, so they stay compressed."""

import marshal
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Labels = Mapping[str, str]

_BLOCK = 64


class LabelList(Sequence[Labels]):
    """One thread appends, and any may read. Reading is quickest in order of position.

    >>> labels = LabelList()
    >>> for number in range(200):
    ...     labels.append({"pod": f"web-{number}"})
    >>> len(labels), labels[3], labels[-1]
    (200, {'pod': 'web-3'}, {'pod': 'web-199'})
    """

    __slots__ = ("_blocks", "_count", "_opened")

    def __init__(self) -> None:
        # A block is a list until it is full. These bytes never leave the process, so marshal can be trusted with them.
        self._blocks: list[bytes | list[bytes]] = []
        self._opened: tuple[int, list[bytes]] = -1, []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        number, place = divmod(range(self._count)[position], _BLOCK)
        return marshal.loads(self._block(number)[place])

    def __iter__(self) -> Iterator[Labels]:
        return map(self.__getitem__, range(self._count))

    def append(self, labels: Labels) -> None:
        if not self._count % _BLOCK:
            self._blocks.append([])
        last = self._blocks[-1]
        assert isinstance(last, list)
        last.append(marshal.dumps(dict(labels)))
        if len(last) == _BLOCK:
            self._blocks[-1] = zlib.compress(marshal.dumps(last), 1)
        self._count += 1

    def _block(self, number: int) -> list[bytes]:
        if isinstance(block := self._blocks[number], list):
            return block
        if (opened := self._opened)[0] != number:
            self._opened = opened = number, marshal.loads(zlib.decompress(block))
        return opened[1]

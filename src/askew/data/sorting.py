"""Puts more rows in order of time than fit in memory: sorted runs on disk, merged a few at a time."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from askew.data.spool import Place, Spool
from askew.data.stacking import joined

_MERGED_AT_ONCE = 16
_BLOCKS_PER_PIECE = 4


class Sorter:
    """The frames' first column is the time, as Int64 with no nulls. Rows of equal time keep their order."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._runs: list[list[Place]] = []
        self._newest = 0
        self._block_rows = 1

    def close(self) -> None:
        self._spool.close()

    def add(self, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        frame = _in_order(frame)
        if not self._runs or frame.item(0, 0) < self._newest:
            self._runs.append([])
        self._block_rows = max(self._block_rows, -(-len(frame) // _BLOCKS_PER_PIECE))
        self._runs[-1] += map(self._spool.add, frame.iter_slices(self._block_rows))
        self._newest = frame.item(-1, 0)

    def as_added(self) -> Iterator[pl.DataFrame]:
        """Give the frames in turn, each in order by itself."""
        return (self._spool.get(place) for run in self._runs for place in run)

    def merged(self) -> Iterator[pl.DataFrame]:
        while len(self._runs) > _MERGED_AT_ONCE:
            old, self._spool = self._spool, Spool()
            try:
                groups = (self._runs[at : at + _MERGED_AT_ONCE] for at in range(0, len(self._runs), _MERGED_AT_ONCE))
                self._runs = [[*map(self._spool.add, evenly(_merge(old, one), self._block_rows))] for one in groups]
            finally:
                old.close()
        return _merge(self._spool, self._runs)


def evenly(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Give the same rows in frames of `size`, and then the rest.

    >>> [len(frame) for frame in evenly([pl.DataFrame({"a": range(count)}) for count in (2, 7, 1)], 4)]
    [4, 4, 2]
    """
    parts: list[pl.DataFrame] = []
    room = size
    for frame in frames:
        while len(frame) >= room:
            yield joined([*parts, frame[:room]])
            parts, frame, room = [], frame[room:], size
        if len(frame):
            parts.append(frame)
            room -= len(frame)
    if parts:
        yield joined(parts)


def _in_order(frame: pl.DataFrame) -> pl.DataFrame:
    times = frame.to_series().to_numpy()
    return frame[times.argsort(kind="stable")] if (times[1:] < times[:-1]).any() else frame


def _merge(spool: Spool, runs: Sequence[Sequence[Place]]) -> Iterator[pl.DataFrame]:
    blocks = [map(spool.get, run) for run in runs]
    heads = {number: next(run) for number, run in enumerate(blocks)}
    while heads:
        # No row on disk comes before the end of the block that ends first.
        limit, ending = min((head.item(-1, 0), number) for number, head in heads.items())
        parts = []
        for number, head in list(heads.items()):
            count = int(head.to_series().to_numpy().searchsorted(limit, "right" if number <= ending else "left"))
            parts.append(head[:count])
            if (rest := head[count:] if count < len(head) else next(blocks[number], None)) is None:
                del heads[number]
            else:
                heads[number] = rest
        yield _in_order(joined([part for part in parts if len(part)]))

"""Frames that wait on disk, so that a file of any size can be gone through twice."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO

import polars as pl

from askew.errors import InvalidInput

# An offset and a size.
Place = tuple[int, int]


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"Cannot use a temporary file: {error.strerror or error}. Set TMPDIR to a folder with more room."
        ) from None


class Spool:
    """Its file has no name, so even a crash leaves nothing behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size = 0

    def add(self, frame: pl.DataFrame) -> Place:
        data = memoryview(frame.write_ipc_stream(None).getbuffer())
        place, self._size = (self._size, len(data)), self._size + len(data)
        with scratch_errors():
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(place[0])
            while data:
                data = data[self._file.write(data) :]
        return place

    def get(self, place: Place) -> pl.DataFrame:
        assert self._file
        with scratch_errors():
            self._file.seek(place[0])
            return pl.read_ipc_stream(self._file.read(place[1]))

    def close(self) -> None:
        if self._file:
            self._file.close()


def decided(
    pieces: Iterable[pl.DataFrame], read: Callable[[pl.DataFrame, int, bool], pl.DataFrame | None]
) -> Iterator[pl.DataFrame]:
    """Give `read(piece, first_row, last)` for each piece, in order.

    Where it answers None, the piece's meaning depends on later ones. It waits and is read again: once a later piece
    has a meaning, and at the latest with `last`, when all have been seen.
    """
    waiting: deque[tuple[int, Place]] = deque()
    first_row = 0
    with closing(Spool()) as spool:
        for piece in pieces:
            result = read(piece, first_row, False)
            while result is not None and waiting:
                row, place = waiting[0]
                if (earlier := read(spool.get(place), row, False)) is None:
                    break
                waiting.popleft()
                yield earlier
            if result is None or waiting:
                waiting.append((first_row, spool.add(piece)))
            else:
                yield result
            first_row += len(piece)
        for row, place in waiting:
            result = read(spool.get(place), row, True)
            assert result is not None
            yield result

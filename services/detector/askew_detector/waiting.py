"""Scores that are not stored yet. They lie as the engine gave them, and become sheets only when they are wanted."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Array, Ints
from askew.engine import Scores
from askew.windows.groups import Key
from askew_detector.sheets import WRITTEN, Sheet, hashes_of, text_of

_ROWS_PER_RUN = 1 << 18
_LEAST_WEIGHT = 10


class Piece(NamedTuple):
    # Its log offset and then its number within that entry, which a replay repeats.
    place: int
    written: int
    scores: Scores

    @property
    def weight(self) -> int:
        """The rows that it counts for. However few it has, it takes some kilobytes."""
        return max(len(self.scores.groups), _LEAST_WEIGHT)


class _KeyTexts:
    """The texts and hashes of one engine's groups, worked out once."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys, self.last_written, self._lock = keys, 0, threading.Lock()
        self._texts, self._hashes = np.zeros(0, object), np.zeros(0, np.int64)

    def up_to_date(self) -> tuple[Array, Ints]:
        with self._lock:
            if new := [text_of(key) for key in self.keys[len(self._texts) :]]:
                self._texts = np.concatenate([self._texts, np.array(new, object)])
                self._hashes = np.concatenate([self._hashes, hashes_of(new)])
            return self._texts, self._hashes


class Waiting:
    def __init__(self) -> None:
        self._lock, self.rows = threading.Lock(), 0
        self._pieces: list[Piece] = []
        self._key_texts: dict[str, _KeyTexts] = {}

    def add(self, place: int, written: int, scores: Scores) -> None:
        piece = Piece(place, written, scores)
        with self._lock:
            self._pieces.append(piece)
            self.rows += piece.weight

    def before(self, place: int) -> list[Piece]:
        with self._lock:
            return [piece for piece in self._pieces if piece.place < place]

    def of(self, monitor: str) -> list[Piece]:
        with self._lock:
            return [piece for piece in self._pieces if piece.scores.monitor == monitor]

    def drop(self, first: Sequence[Piece]) -> None:
        with self._lock:
            del self._pieces[: len(first)]
            self.rows -= sum(piece.weight for piece in first)

    def sheet_of(self, run: Sequence[Piece]) -> Sheet:
        first = run[0].scores
        known = self._key_texts.get(first.monitor)
        if known is None or known.keys is not first.keys:
            known = self._key_texts[first.monitor] = _KeyTexts(first.keys)
        known.last_written = run[-1].written
        texts, hashes = known.up_to_date()
        scores = Scores.join([piece.scores for piece in run])
        written = np.broadcast_to(run[-1].written, len(scores.groups))
        return Sheet(text_of(first.by), texts, hashes, scores.groups, scores.columns() | {WRITTEN: written})

    def group_count(self, monitor: str) -> int | None:
        """Say how many groups the engine had when the last sheet was made, if one was."""
        return len(known.keys) if (known := self._key_texts.get(monitor)) else None

    def expire(self, written_before: int) -> None:
        """Let go of the groups of monitors that judge no more."""
        for monitor, known in list(self._key_texts.items()):
            if known.last_written < written_before:
                del self._key_texts[monitor]


def runs(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Gather pieces that number their groups alike, a chunk's worth at a time."""
    gathered: defaultdict[int, list[list[Piece]]] = defaultdict(lambda: [[]])
    rows: defaultdict[int, int] = defaultdict(int)
    for piece in pieces:
        numbering = id(piece.scores.keys)
        if rows[numbering] >= _ROWS_PER_RUN:
            gathered[numbering].append([])
            rows[numbering] = 0
        gathered[numbering][-1].append(piece)
        rows[numbering] += len(piece.scores.groups)
    return (run for alike in gathered.values() for run in alike)

"""Which of a group's series moved most in each window, so that a finding can point at them."""

import json
from collections.abc import Collection, Iterator

import numpy as np

from askew.data.arrays import Array, Record, Records
from askew.data.kernel import kernel
from askew.data.samples import Labels
from askew.data.state import record_type

# A window's movers are by side (rises, then falls) and rank. `name` is a place in `MemberNames`.
MOVER = record_type(name=np.int32, reach=np.float32)
RANKS = 3
MEMBER_FIELDS = {"name": np.int32, "windows_seen": np.int32, "usual": np.float64}
_MEMORY = 24  # windows
_FEWEST_WINDOWS = 3
# A series is named if it moved by at least this share of the most that any did.
_NOTABLE = 0.3
_UNLABELLED = b"{}\n"


class MemberNames:
    """The labels that tell the series of a group apart. They stay encoded, since few are ever read."""

    def __init__(self, by: Collection[str]) -> None:
        self._by, self._lines = by, bytearray(_UNLABELLED)

    def __bool__(self) -> bool:
        return len(self._lines) > len(_UNLABELLED)

    def add(self, labels: Labels) -> int:
        own = {name: value for name, value in labels.items() if name not in self._by}
        if not own:
            return 0
        place = len(self._lines)
        self._lines += json.dumps(own, sort_keys=True).encode() + b"\n"
        return place

    def standing_out(self, movers: Records, *, rose: bool) -> Iterator[tuple[dict[str, str], float]]:
        """Give the labels and the move of a window's notable series. Where three moved alike, none is notable."""
        ranked = movers[int(not rose)]
        if ranked["reach"][-1] < 2 * _NOTABLE * ranked["reach"][0]:
            for name, size in ranked[ranked["reach"] > _NOTABLE * ranked["reach"][0]].tolist():
                yield json.loads(self._lines[name : self._lines.index(b"\n", name)]), size if rose else -size

    def keep(self, places: Array) -> Array:
        """Drop all others, and return the new places of these."""
        old, self._lines, new = self._lines, bytearray(_UNLABELLED), np.zeros_like(places)
        for row in np.flatnonzero(places).tolist():
            new[row], place = len(self._lines), int(places[row])
            self._lines += old[place : old.index(b"\n", place) + 1]
        return new

    def save(self) -> Array:
        return np.frombuffer(bytes(self._lines), np.uint8)

    def load(self, saved: Array) -> None:
        self._lines = bytearray(saved)


@kernel
def note_move(member: Record, value: float, movers: Records) -> None:
    move = value - member.usual
    if not np.isfinite(move):
        return
    if member.windows_seen >= _FEWEST_WINDOWS:
        side, rank = int(move < 0), RANKS
        while rank > 0 and abs(move) > movers[side, rank - 1].reach:
            rank -= 1
            if rank + 1 < RANKS:
                movers[side, rank + 1] = movers[side, rank]
        if rank < RANKS:
            movers[side, rank].name, movers[side, rank].reach = member.name, min(abs(move), 1e38)
    member.windows_seen = min(member.windows_seen + 1, _MEMORY)
    member.usual += move / member.windows_seen

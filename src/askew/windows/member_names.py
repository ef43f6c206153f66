"""The names of the series within groups, by which a finding points at those that moved."""

from collections.abc import Collection, Iterator

import numpy as np

from askew.data.arrays import Array, Records
from askew.data.samples import Labels
from askew.data.spellings import END, labels_in, spelling_of

# A series is named if it moved by at least this share of the most that any did.
_NOTABLE = 0.3


class MemberNames:
    """The labels that tell the series of a group apart. They stay encoded, since few are ever read."""

    def __init__(self, by: Collection[str]) -> None:
        self._by, self._spellings = by, bytearray(END)

    def __bool__(self) -> bool:
        return len(self._spellings) > len(END)

    def add(self, labels: Labels) -> int:
        own = {name: value for name, value in labels.items() if name not in self._by}
        if not own:
            return 0
        place = len(self._spellings)
        self._spellings += spelling_of("", own) + END
        return place

    def standing_out(self, movers: Records, *, rose: bool) -> Iterator[tuple[dict[str, str], float]]:
        """Give the labels and the move of a window's notable series. Where three moved alike, none is notable."""
        ranked = movers[int(not rose)]
        if ranked["reach"][-1] < 2 * _NOTABLE * ranked["reach"][0]:
            for name, size in ranked[ranked["reach"] > _NOTABLE * ranked["reach"][0]].tolist():
                yield (
                    labels_in(bytes(self._spellings[name : self._spellings.index(END, name)])),
                    size if rose else -size,
                )

    def keep(self, places: Array) -> Array:
        """Drop all others, and return the new places of these."""
        old, self._spellings, new = self._spellings, bytearray(END), np.zeros_like(places)
        for row in np.flatnonzero(places).tolist():
            new[row], place = len(self._spellings), int(places[row])
            self._spellings += old[place : old.index(END, place) + 1]
        return new

    def save(self) -> Array:
        return np.frombuffer(bytes(self._spellings), np.uint8)

    def load(self, saved: Array) -> None:
        self._spellings = bytearray(saved)

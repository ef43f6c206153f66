"""Reads several sources of stored events abreast, so that none runs far ahead of the others."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from askew.data.arrays import Ints
from askew.specs.rules import Source
from askew.windows.records import HIGHEST, LOWEST

Part = TypeVar("Part")


def abreast(
    history: Mapping[Source, Iterator[Part]], times_of: Callable[[Part], Ints]
) -> Iterator[tuple[Source, Part | None, int]]:
    """Read on in the source that is furthest behind. Each comes in order of time.

    Give it with its part, or None if that had no events, and the time up to which all sources are now complete.
    """
    fronts = dict.fromkeys(history, LOWEST)
    while fronts:
        source = min(fronts, key=fronts.__getitem__)
        if (part := next(history[source], None)) is None:
            del fronts[source]
        elif len(times := times_of(part)):
            fronts[source] = int(times[-1]) - 1
        else:
            part = None
        yield source, part, min(fronts.values(), default=HIGHEST)

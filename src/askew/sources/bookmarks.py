"""How far a backfill has got with each metric, so that one which was cut short goes on from there."""

import hashlib
import json
from contextlib import suppress

from askew.data.cache import cache_home

# The start is excluded and the end included.
Span = tuple[int, int]


class Bookmarks:
    """Losing them costs only time, since a sample that is read again is stored once."""

    def __init__(self, *identity: object) -> None:
        self._path = cache_home() / f"backfill-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}.jsonl"
        self._done: dict[tuple[str, str], Span] = {}
        with suppress(OSError), self._path.open(errors="replace") as lines:
            for line in lines:
                # A crash may have cut a line short.
                with suppress(ValueError):
                    selector, name, start, end = json.loads(line)
                    self._done[selector, name] = start, end

    def __bool__(self) -> bool:
        return bool(self._done)

    def missing(self, selector: str, name: str, start: int, end: int) -> list[Span]:
        """List what is left of a span, newest first."""
        first, last = self._done.get((selector, name), (end, end))
        if last < start or first > end:
            return [(start, end)]
        return [(after, through) for after, through in ((last, end), (start, first)) if after < through]

    def note(self, selector: str, name: str, start: int, end: int) -> None:
        """Say that a span is stored. It joins an earlier one that it touches, and replaces any other."""
        first, last = self._done.get((selector, name), (start, end))
        touches = start <= last and first <= end
        self._done[selector, name] = span = (min(first, start), max(last, end)) if touches else (start, end)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps([selector, name, *span])}")

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()

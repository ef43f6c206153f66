"""The pace at which scores are tidied: half of the time while the detector is idle, and a tenth while it is busy."""

import threading
import time
from collections.abc import Callable, Sequence

# The system counts other threads' time in ticks, so a shorter rest could not tell whether they are busy.
_SHORTEST_SPELL_SECONDS = 0.02
_MOST_RESTS = 10
# Of one core.
_BUSY_SHARE = 0.5


def tidy(steps: Sequence[Callable[[], bool | None]], stopping: threading.Event) -> None:
    """Work for a spell, and then rest. Each step says whether there was work."""
    began, spell = time.thread_time(), 0.0
    while spell < _SHORTEST_SPELL_SECONDS:
        if not (steps := [step for step in steps if step()]):
            stopping.wait(1)
            return
        spell = time.thread_time() - began
    for _ in range(_MOST_RESTS):
        before = time.process_time()
        if stopping.wait(spell) or time.process_time() - before < _BUSY_SHARE * spell:
            return

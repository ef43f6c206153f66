"""What cuts a client's calls short: a deadline, or the cancelling of the task that awaits them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from askew.errors import InvalidInput, Unavailable


class DeadlineExceeded(Unavailable, TimeoutError):
    """The time ran out. What the call asked for may have been done all the same, and it may be sent again."""


class Abandoned(BaseException):
    """Ends a thread's work once nobody awaits it."""


class Interest:
    """That of a task in the work that a thread does for it."""

    def __init__(self) -> None:
        self.lost = False
        self._cancel: Callable[[], object] = lambda: None

    def on_loss(self, cancel: Callable[[], object]) -> None:
        """The work waits for one stream at a time, so this replaces the one before."""
        self._cancel = cancel
        if self.lost:
            cancel()

    def lose(self) -> None:
        self.lost = True
        self._cancel()


INTEREST: ContextVar[Interest | None] = ContextVar("askew_interest", default=None)
_DEADLINE = ContextVar("askew_deadline", default=math.inf)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Have the calls in a block end within this time in all, with their retries. It binds this thread or task only."""
    token = _DEADLINE.set(min(_DEADLINE.get(), time.monotonic() + checked_seconds("A deadline", seconds)))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def seconds_left(cause: object = "") -> float:
    """Raise if there are none, or if the work is no longer wanted."""
    if (interest := INTEREST.get()) and interest.lost:
        raise Abandoned
    if (left := _DEADLINE.get() - time.monotonic()) <= 0:
        raise DeadlineExceeded(f"The deadline has passed. {cause}".rstrip()) from None
    return left


def checked_seconds(what: str, seconds: object) -> float:
    if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and seconds >= 0):
        raise InvalidInput(f"{what} must be a number of seconds, 0 or more, and not {seconds!r}.")
    return seconds

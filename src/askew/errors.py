"""The errors that users see. Each message names the cause and, where there is one, the next step."""

from collections.abc import Iterable
from difflib import get_close_matches


class AskewError(Exception):
    """The base of every error that Askew raises on purpose."""

    exit_status = 2


class InvalidInput(AskewError, ValueError):
    """A file, option, spec or request cannot be used as it is."""


class TooNew(InvalidInput):
    """Something was stored by a later release, and reading it here could get it wrong."""

    def __init__(self, what: object, found: int, newest: int) -> None:
        super().__init__(f"{what} has format {found}; this release reads up to {newest}. Upgrade Askew.")


class NotFound(AskewError, LookupError):
    """No monitor, metric, series or job has the name that was asked for."""


class NotReady(AskewError):
    """The request is sound, but what it needs is not there yet, such as history or a trained version."""


class LostPlace(AskewError):
    """A handle or offset means nothing to the store any more: its data folder was replaced, or the series deleted."""


class Unavailable(AskewError, ConnectionError):
    """A service could not be reached or is overloaded. The same call may be sent again."""

    exit_status = 3


def closest(wrong: str, choices: Iterable[str]) -> str | None:
    # A caller may send megabytes, and difflib indexes every character.
    return next(iter(get_close_matches(wrong[:255], list(choices), n=1)), None)


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Point from a name that does not exist to those that do.

    >>> suggest("windw", ["metric", "window"])
    "Did you mean 'window'?"
    >>> suggest("x", ["metric", "window"])
    'Choose from: metric, window.'
    """
    names = list(choices)
    if close := closest(wrong, names):
        return f"Did you mean {close!r}?"
    if not names:
        return "There are none yet."
    return f"Choose from: {', '.join(names[:25])}{', …' if len(names) > 25 else '.'}"

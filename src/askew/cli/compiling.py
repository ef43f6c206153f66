"""Says why a first run is slow."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from askew.cli.common import say


class _Notice(event.Listener):  # type: ignore[misc]
    has_spoken = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_spoken:
            self.has_spoken = True
            say("Compiling for this machine, which may take a minute. The same command will then start at once.")

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Numba reports a compilation only for a kernel that is not in the cache."""
    with event.install_listener("numba:compile", _Notice()):
        yield

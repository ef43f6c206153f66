"""Starting a training worker takes longer than most tests, so the modelers in this process hand theirs on."""

import os
from contextlib import suppress

from askew.training.executor import LocalExecutor, new_executor


class Spares(list):
    def new_executor(self):
        # A worker takes its settings from the environment in which it was started.
        has_settings = any(name.startswith(("ASKEW_", "OTEL_")) for name in os.environ)
        return new_executor() if has_settings else _Borrower(self)


class _Borrower:
    """Has real workers to itself for each `map`, and hands on only those that finished it."""

    def __init__(self, spares):
        self._spares, self._busy = spares, []

    @property
    def workers(self):
        return LocalExecutor.workers

    def map(self, work, tasks):
        executor = LocalExecutor()
        with suppress(IndexError):
            executor = self._spares.pop()
        self._busy.append(executor)
        yield from executor.map(work, tasks)
        with suppress(ValueError):
            self._busy.remove(executor)
            self._spares.append(executor)

    def rest(self):
        with suppress(IndexError):
            while True:
                self._busy.pop().rest()

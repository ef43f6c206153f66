"""Where training runs."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Protocol, TypeVar

from askew.errors import AskewError

Task = TypeVar("Task")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Run an importable function on each task, outside this process, and give the results in order."""

    def rest(self) -> None:
        """Give up the workers, and any work in hand, until the next `map`."""


class LocalExecutor:
    """Worker processes on this machine. They leave a core, and first call on all of them, to the detector."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        if self._pool is None:
            # Forking is unsafe beside gRPC's threads.
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(max((os.cpu_count() or 1) - 1, 1), context, _start_worker)
        try:
            yield from self._pool.map(work, tasks)
        except BrokenProcessPool:
            self.rest()
            raise AskewError(
                "A training worker died, perhaps for lack of memory. Shorten `history`, or try again."
            ) from None

    def rest(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.shutdown(wait=False, cancel_futures=True)


def _start_worker() -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

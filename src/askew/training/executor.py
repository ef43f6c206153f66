"""Where training runs."""

import multiprocessing
import os
import re
import resource
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol, TypeVar

from askew.errors import AskewError, InvalidInput

Task = TypeVar("Task")
Result = TypeVar("Result")

_ADVICE = "Shorten `history`, or give it more with ASKEW_WORKER_MEMORY."


class Executor(Protocol):
    @property
    def workers(self) -> int:
        """Say how many tasks can run at once."""

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Run an importable function on each task, outside this process, and give the results in order."""

    def rest(self) -> None:
        """Give up the workers until the next `map`. Any thread may call it, and a `map` in hand then fails."""


def new_executor() -> Executor:
    if not (address := os.environ.get("ASKEW_DASK_ADDRESS")):
        return LocalExecutor()
    if find_spec("distributed") is None:
        raise InvalidInput("ASKEW_DASK_ADDRESS needs more packages. In Askew's folder, run: pip install '.[cluster]'")
    from askew.training.dask_executor import DaskExecutor

    return DaskExecutor(address)


class LocalExecutor:
    """Worker processes on this machine. They leave a core, and first call on all of them, to the detector."""

    workers = max((os.cpu_count() or 1) - 1, 1)

    def __init__(self) -> None:
        self._memory = _memory_limit(os.environ.get("ASKEW_WORKER_MEMORY", ""))
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        # The workers end when this pipe closes, as it also does if this process dies.
        self._lifeline: tuple[Connection, ...] = ()

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        try:
            with self._lock:
                results = (self._pool or self._start()).map(work, tasks)
            yield from results
        except (BrokenProcessPool, CancelledError):
            self.rest()
            raise AskewError(f"A training worker died, perhaps for lack of memory. {_ADVICE}") from None
        except MemoryError:
            self.rest()
            raise AskewError(f"A training worker ran out of memory. {_ADVICE}") from None

    def rest(self) -> None:
        with self._lock:
            if pool := self._pool:
                self._pool = None
                pool.shutdown(wait=False, cancel_futures=True)
                for end in self._lifeline:
                    end.close()

    def _start(self) -> ProcessPoolExecutor:
        # Forking is unsafe beside gRPC's threads.
        context = multiprocessing.get_context("spawn")
        self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(self.workers, context, _start_worker, (self._lifeline[0], self._memory))
        return self._pool


def _memory_limit(text: str) -> int | None:
    if not text:
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]{0,6}) ?([MG])i?B?", text, re.IGNORECASE)):
        raise InvalidInput(f"ASKEW_WORKER_MEMORY: {text!r} is not a size. Write one such as 800MiB or 4GiB.")
    return int(match[1]) << (20 if match[2] in "Mm" else 30)


def _start_worker(lifeline: Connection, memory: int | None) -> None:
    os.nice(19)
    # There is a worker for each spare core already.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
    # When the machine runs out of memory, Linux then ends a worker before any service.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if memory:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))


def _exit_when_closed(lifeline: Connection) -> None:
    lifeline.poll(None)
    os._exit(1)

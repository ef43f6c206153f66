"""Threads for each role of caller, so that one which hangs, leaks streams or floods holds up only its own role."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from askew.errors import Unavailable
from askew.runtime.tokens import Role

MOST_OPEN_STREAMS = 128
MOST_CALLS = 1024
_THREADS = 256
# One replica may hold the calls that all the others pass on.
_SERVICE_THREADS = 1024


class ThreadPool(ThreadPoolExecutor):
    """A call keeps a thread from its headers to its end. Threads are made only as they are needed."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.calls: set[Future[Any]] = set()

    def submit(self, work: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        self.calls.add(call := super().submit(work, *args, **keywords))
        call.add_done_callback(self.calls.discard)
        return call


class ThreadPools:
    """Only the thread that takes a server's calls uses it."""

    def __init__(self) -> None:
        self._services = ThreadPool(_SERVICE_THREADS)
        self._others: dict[tuple[Role, str], ThreadPool] = {}

    def enter(self, role: Role, stream: str) -> ThreadPool:
        """`stream` names a method that streams, each of which has a pool of its own. It is empty for any other."""
        if role is Role.SERVICE:
            return self._services
        if (pool := self._others.get((role, stream))) is None:
            pool = self._others[role, stream] = ThreadPool(_THREADS)
        if stream and len(pool.calls) >= MOST_OPEN_STREAMS:
            raise Unavailable(f"The service already has {MOST_OPEN_STREAMS} streams of {stream} open. Close one.")
        if len(pool.calls) >= MOST_CALLS:
            raise Unavailable(f"The service already has {MOST_CALLS:,} calls under way. Wait a moment and resend.")
        return pool

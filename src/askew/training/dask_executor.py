"""Training on a Dask cluster. A task only names its share of history, and the worker reads that from ingest."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from distributed import Client, KilledWorker

from askew.errors import AskewError, Unavailable
from askew.training.executor import Result, Task

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 30


class DaskExecutor:
    def __init__(self, address: str) -> None:
        self._address, self._lock = address, threading.Lock()
        self._client: Any = None
        logging.getLogger("distributed").setLevel(logging.ERROR)

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        try:
            client = self._connected()
            # Bound to the function, as Dask would otherwise walk through each task in search of futures.
            futures = [client.submit(partial(work, task), pure=False) for task in tasks][::-1]
            while futures:
                yield _result_of(client, futures.pop())
        except AskewError:
            raise
        except KilledWorker:
            raise AskewError("Several Dask workers died of one task, perhaps for lack of memory.") from None
        except (OSError, CancelledError):
            self.rest()
            raise Unavailable(
                f"The Dask scheduler at {self._address} does not answer, or has no workers. Start them."
            ) from None

    def rest(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client:
            client.close()

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None or self._client.status != "running":
                self._client = Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
            return self._client


def _result_of(client: Any, future: Any) -> Any:
    while True:
        try:
            return future.result(_WORKER_SECONDS)
        except TimeoutError:
            if not client.nthreads():
                raise

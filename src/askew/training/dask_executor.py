"""Training on a Dask cluster. A task only names its share of history, and the worker reads that from ingest."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, KilledWorker

from askew.data.hosts import is_loopback
from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.tls import tls_from_environment
from askew.training.executor import Result, Task

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 30


class DaskExecutor:
    def __init__(self, address: str) -> None:
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme != "tls" and not is_loopback(url.hostname) and tls_from_environment() is not False:
            raise InvalidInput(
                "ASKEW_DASK_ADDRESS must be tls://, since whoever reaches Dask can run code in the modeler. "
                "If nobody else can reach its network, set ASKEW_TLS=off."
            )
        self._address, self._lock = address, threading.Lock()
        self._client: Any = None
        logging.getLogger("distributed").setLevel(logging.ERROR)

    @property
    def workers(self) -> int:
        with self._explaining():
            return int(sum(self._connected().nthreads().values()))

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        with self._explaining():
            client = self._connected()
            # Bound to the function, as Dask would otherwise walk through each task in search of futures.
            futures = [client.submit(partial(work, task), pure=False) for task in tasks][::-1]
            while futures:
                yield _result_of(client, futures.pop())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except AskewError:
            raise
        except KilledWorker:
            raise AskewError("Several Dask workers died of one task, perhaps for lack of memory.") from None
        except (OSError, CancelledError):
            self.rest()
            raise Unavailable(
                f"The Dask scheduler at {self._address} does not answer, or has no workers. Start them, and "
                "over tls:// give all of them and the modeler Dask's TLS settings."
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

"""A connection to NATS JetStream, for threads."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import nats
from nats.aio.client import Client
from nats.js import JetStreamContext, api, errors

from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.cluster_settings import Cluster

Result = TypeVar("Result")

# A message near the server's limit of 1 MiB closes the connection for good.
LARGEST_PAYLOAD = 512 << 10
_REPLY_SECONDS = 2.0
# Long enough for a stream to elect another leader.
_PATIENCE_SECONDS = 12.0
BULK_SECONDS = 120.0
_NO_MESSAGE = 10037
_NOT_CLUSTERED = 10074


class LostObject(AskewError):
    """What a lease names is not there, or is not what was stored."""


class JetStream:
    """It connects in the background, and again whenever it must."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self._urls = cluster, [url.strip() for url in cluster.nats.split(",")]
        self._where = "NATS at " + ", ".join(url.rpartition("@")[2].rpartition("//")[2] for url in self._urls)
        self._trouble = "no answer"
        self._loop, self._client = asyncio.new_event_loop(), Client()
        self._context = self._client.jetstream(timeout=_REPLY_SECONDS)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._connect(), self._loop)

    def run(
        self,
        work: Callable[[JetStreamContext], Awaitable[Result]],
        patience: float = _PATIENCE_SECONDS,
        seconds: float = 3 * _REPLY_SECONDS,
    ) -> Result:
        """Do work that is safe to repeat, again and again for `patience`, and for `seconds` at a time."""

        async def attempt() -> Result:
            async with asyncio.timeout(seconds):
                return await work(self._context)

        deadline, last = time.monotonic() + patience, None
        while not self._closing.is_set():
            try:
                if self._client.is_connected:
                    return asyncio.run_coroutine_threadsafe(attempt(), self._loop).result(seconds + 1)
            except (nats.errors.Error, OSError) as error:
                if getattr(error, "err_code", 0) == _NOT_CLUSTERED:
                    raise InvalidInput(f"{self._where} is one server. Add two, or set ASKEW_NATS_COPIES=1.") from None
                self._note(last := error)
            if time.monotonic() >= deadline:
                break
            self._closing.wait(0.1)
        # A server that is behind says the same for a moment, so it takes the whole patience to believe it.
        if patience and not self._closing.is_set() and self._client.is_connected and _is_loss(last):
            raise LostObject(f"An object in {self._where} is missing or damaged.")
        raise Unavailable(f"Cannot use {self._where}: {self._trouble}. The call can be repeated.")

    def require_answer(self) -> None:
        self.run(lambda js: js.account_info(), 1)

    def close(self) -> None:
        async def end() -> None:
            with suppress(Exception):
                await asyncio.wait_for(self._client.close(), 1)
            # The client swallows a cancellation that comes while it connects.
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others, timeout=0.1)

        self._closing.set()
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(end(), self._loop).result(3)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    async def _connect(self) -> None:
        async def note(error: Exception) -> None:
            self._note(error)

        # The client gives up for good after some errors, such as a refused password.
        while not self._closing.is_set():
            try:
                await self._client.connect(
                    self._urls,
                    error_cb=note,
                    name="askew",
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.2,  # type: ignore[arg-type]
                    ping_interval=2,
                )
                while not self._client.is_closed:
                    await asyncio.sleep(1)
            except (nats.errors.Error, OSError) as error:
                self._note(error)
            await asyncio.sleep(0.5)
            self._client = Client()
            self._context = self._client.jetstream(timeout=_REPLY_SECONDS)

    def _note(self, error: Exception) -> None:
        words = getattr(error, "description", None) or getattr(error, "strerror", None) or str(error)
        self._trouble = str(words or "no answer").removeprefix("nats: ")


def _is_loss(error: Exception | None) -> bool:
    return isinstance(error, errors.ObjectNotFoundError | errors.DigestMismatchError)


async def found_or_made(find: Awaitable[Any], make: Callable[[], Awaitable[Any]]) -> None:
    try:
        await find
    except errors.NotFoundError:
        await make()


async def message_or_none(getting: Awaitable[api.RawStreamMsg]) -> api.RawStreamMsg | None:
    try:
        return await getting
    except errors.NotFoundError as error:
        if error.err_code != _NO_MESSAGE:
            raise
        return None

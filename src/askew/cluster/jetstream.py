"""NATS JetStream for threads: sequences of messages, keys and objects, each changed only by compare-and-set."""

import asyncio
import hashlib
import io
import threading
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import nats
from nats.aio.client import Client
from nats.js import JetStreamContext, api, errors
from nats.js.kv import KeyValue
from nats.js.object_store import ObjectStore

from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.cluster_settings import Cluster

Result = TypeVar("Result")

# A message near the server's limit of 1 MiB closes the connection for good.
LARGEST_PAYLOAD = 512 << 10
_REPLY_SECONDS = 2.0
# Long enough for a stream to elect another leader.
_PATIENCE_SECONDS = 12.0
_OBJECT_SECONDS = 120.0
_WRONG_LAST_SEQUENCE = (10071, 10164)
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


class Stream:
    """Messages with sequence numbers from 1, without gaps."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, self._name = jetstream.run, f"{jetstream.cluster.name}-{name}"
        self._subject = self._name.replace("-", ".")
        config = api.StreamConfig(name=self._name, subjects=[self._subject], num_replicas=jetstream.cluster.copies)
        self._run(lambda js: _found_or_made(js.stream_info(self._name), lambda: js.add_stream(config)))

    def span(self) -> range:
        state = self._run(lambda js: js.stream_info(self._name)).state
        return range(max(state.first_seq, 1), state.last_seq + 1)

    def size(self) -> int:
        return self._run(lambda js: js.stream_info(self._name), 0).state.bytes

    def append(self, payload: bytes, after: int) -> bool:
        """Say whether it is now the message that follows `after`. No two payloads may be the same."""

        async def publish(js: JetStreamContext) -> bool:
            try:
                await js.publish(self._subject, payload, headers={api.Header.EXPECTED_LAST_SEQUENCE.value: str(after)})
            except errors.APIError as error:
                if error.err_code not in _WRONG_LAST_SEQUENCE:
                    raise
                # It may have lost to its own first try.
                return await self._get(js, after + 1) == payload
            return True

        return self._run(publish)

    def get(self, sequences: Iterable[int]) -> list[bytes | None]:
        wanted = list(sequences)
        return self._run(lambda js: asyncio.gather(*(self._get(js, sequence) for sequence in wanted)))

    def drop_before(self, sequence: int) -> None:
        # To the server, 1 and less mean everything.
        if sequence > 1:
            self._run(lambda js: js.purge_stream(self._name, seq=sequence))

    async def _get(self, js: JetStreamContext, sequence: int) -> bytes | None:
        message = await _message(js.get_msg(self._name, sequence))
        return message.data if message else None


class Keys:
    """Each value has a revision, and revisions rise across all keys. A key that has never been set has revision 0."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, bucket = jetstream.run, f"{jetstream.cluster.name}-{name}"
        self._stream, self._prefix = f"KV_{bucket}", f"$KV.{bucket}."
        # Only the leader answers reads, since a follower may be behind.
        config = api.KeyValueConfig(bucket=bucket, replicas=jetstream.cluster.copies, direct=False)
        self._run(lambda js: _found_or_made(js.key_value(bucket), lambda: js.create_key_value(config)))
        self._bucket = partial(KeyValue, bucket, self._stream, self._prefix, direct=False)

    def put(self, key: str, value: bytes) -> None:
        self._run(lambda js: self._bucket(js).put(key, value), 0)

    def swap(self, key: str, value: bytes, revision: int) -> int | None:
        """Set a key that still has this revision, and return the new one. No two values may be the same."""

        async def update(js: JetStreamContext) -> int | None:
            try:
                return await self._bucket(js).update(key, value, revision)
            except errors.KeyWrongLastSequenceError:
                found = await _message(js.get_last_msg(self._stream, self._prefix + key))
                return found.seq if found and found.data == value else None

        return self._run(update)

    def changes(self, after: int) -> list[tuple[str, int, bytes]]:
        """List the keys whose revision is higher, with that and their value. It tries once."""

        async def read(js: JetStreamContext) -> list[tuple[str, int, bytes]]:
            found: list[tuple[str, int, bytes]] = []
            start = after + 1
            while one := await _message(js.get_msg(self._stream, start, f"{self._prefix}>", next=True)):
                assert one.subject is not None
                assert one.seq is not None
                found.append((one.subject.removeprefix(self._prefix), one.seq, one.data or b""))
                start = one.seq + 1
            return found

        return self._run(read, 0, _OBJECT_SECONDS)

    def forget(self, key: str) -> None:
        """Remove a key that nobody will set again. `changes` does not tell of it."""
        self._run(lambda js: js.purge_stream(self._stream, subject=self._prefix + key), 0)


class Objects:
    """The server lets any object be overwritten, so each gets a name of its own and is written once."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, bucket = jetstream.run, f"{jetstream.cluster.name}-{name}"
        copies = jetstream.cluster.copies
        self._run(
            lambda js: _found_or_made(js.object_store(bucket), lambda: js.create_object_store(bucket, replicas=copies))
        )
        self._bucket = partial(ObjectStore, bucket, f"OBJ_{bucket}")
        self._name = bucket
        self._needless: dict[str, float] = {}

    def add(self, data: bytes) -> str:
        async def put(js: JetStreamContext) -> str:
            meta = api.ObjectMeta(uuid.uuid4().hex, options=api.ObjectMetaOptions(max_chunk_size=LARGEST_PAYLOAD))
            assert meta.name
            return (await self._bucket(js).put(meta.name, data, meta)).name

        return self._run(put, seconds=_OBJECT_SECONDS)

    def get(self, name: str) -> bytes:
        """The client's own `get` uses a consumer, which may be placed on a server that is behind or dead, and hang."""

        async def read(js: JetStreamContext) -> bytes:
            info, data, start = await self._bucket(js).get_info(name), io.BytesIO(), 1
            for _ in range(info.chunks or 0):
                subject = f"$O.{self._name}.C.{info.nuid}"
                if not (chunk := await _message(js.get_msg(f"OBJ_{self._name}", start, subject, next=True))):
                    break
                data.write(chunk.data or b"")
                start = (chunk.seq or 0) + 1
            if info.digest != f"SHA-256={urlsafe_b64encode(hashlib.sha256(data.getbuffer()).digest()).decode()}":
                raise errors.DigestMismatchError
            return data.getvalue()

        return self._run(read, seconds=_OBJECT_SECONDS)

    def remove(self, names: Collection[str]) -> None:
        """What cannot be removed now is left for `sweep`."""
        with suppress(AskewError):
            self._purge(self._subjects_of(names))

    def sweep(self, needed: Collection[str], seconds: float) -> None:
        """Remove what a crash left behind. It must have been needless for this long, as it may just be new."""
        info = self._run(lambda js: js.stream_info(f"OBJ_{self._name}", subjects_filter=">"), 0)
        now, needless = time.monotonic(), set(info.state.subjects or ()) - self._subjects_of(needed)
        self._needless = {subject: self._needless.get(subject, now) for subject in needless}
        self._purge([subject for subject, since in self._needless.items() if now - since > seconds])

    def _subjects_of(self, names: Collection[str]) -> set[str]:
        subjects = set()
        for name in names:
            subjects.add(f"$O.{self._name}.M.{urlsafe_b64encode(name.encode()).decode()}")
            if nuid := self._run(partial(self._nuid_of, name), 0):
                subjects.add(f"$O.{self._name}.C.{nuid}")
        return subjects

    async def _nuid_of(self, name: str, js: JetStreamContext) -> str | None:
        with suppress(errors.ObjectNotFoundError):
            return (await self._bucket(js).get_info(name)).nuid
        return None

    def _purge(self, subjects: Iterable[str]) -> None:
        # The client's own `delete` would leave a marker for each object, for ever.
        for subject in subjects:
            self._run(partial(JetStreamContext.purge_stream, name=f"OBJ_{self._name}", subject=subject), 0)


def _is_loss(error: Exception | None) -> bool:
    return isinstance(error, errors.ObjectNotFoundError | errors.DigestMismatchError)


async def _found_or_made(find: Awaitable[Any], make: Callable[[], Awaitable[Any]]) -> None:
    try:
        await find
    except errors.NotFoundError:
        await make()


async def _message(getting: Awaitable[api.RawStreamMsg]) -> api.RawStreamMsg | None:
    try:
        return await getting
    except errors.NotFoundError as error:
        if error.err_code != _NO_MESSAGE:
            raise
        return None

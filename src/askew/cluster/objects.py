"""A JetStream bucket of objects that never change."""

import hashlib
import io
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from nats.js import JetStreamContext, api, errors
from nats.js.object_store import ObjectStore

from askew.cluster.jetstream import BULK_SECONDS, LARGEST_PAYLOAD, JetStream, found_or_made, message_or_none
from askew.errors import AskewError


class Objects:
    """The server lets any object be overwritten, so each gets a name of its own and is written once."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, bucket = jetstream.run, f"{jetstream.cluster.name}-{name}"
        copies = jetstream.cluster.copies
        self._run(
            lambda js: found_or_made(js.object_store(bucket), lambda: js.create_object_store(bucket, replicas=copies))
        )
        self._bucket = partial(ObjectStore, bucket, f"OBJ_{bucket}")
        self._name = bucket
        self._needless: dict[str, float] = {}

    def add(self, data: bytes) -> str:
        async def put(js: JetStreamContext) -> str:
            meta = api.ObjectMeta(uuid.uuid4().hex, options=api.ObjectMetaOptions(max_chunk_size=LARGEST_PAYLOAD))
            assert meta.name
            return (await self._bucket(js).put(meta.name, data, meta)).name

        return self._run(put, seconds=BULK_SECONDS)

    def get(self, name: str) -> bytes:
        """The client's own `get` uses a consumer, which may be placed on a server that is behind or dead, and hang."""

        async def read(js: JetStreamContext) -> bytes:
            info, data, start = await self._bucket(js).get_info(name), io.BytesIO(), 1
            for _ in range(info.chunks or 0):
                subject = f"$O.{self._name}.C.{info.nuid}"
                if not (chunk := await message_or_none(js.get_msg(f"OBJ_{self._name}", start, subject, next=True))):
                    break
                data.write(chunk.data or b"")
                start = (chunk.seq or 0) + 1
            if info.digest != f"SHA-256={urlsafe_b64encode(hashlib.sha256(data.getbuffer()).digest()).decode()}":
                raise errors.DigestMismatchError
            return data.getvalue()

        return self._run(read, seconds=BULK_SECONDS)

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

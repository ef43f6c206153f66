"""A JetStream bucket of keys, changed by compare-and-set."""

from functools import partial

from nats.js import JetStreamContext, api, errors
from nats.js.kv import KeyValue

from askew.cluster.jetstream import BULK_SECONDS, JetStream, found_or_made, message_or_none


class Keys:
    """Each value has a revision, and revisions rise across all keys. A key that has never been set has revision 0."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, bucket = jetstream.run, f"{jetstream.cluster.name}-{name}"
        self._stream, self._prefix = f"KV_{bucket}", f"$KV.{bucket}."
        # Only the leader answers reads, since a follower may be behind.
        config = api.KeyValueConfig(bucket=bucket, replicas=jetstream.cluster.copies, direct=False)
        self._run(lambda js: found_or_made(js.key_value(bucket), lambda: js.create_key_value(config)))
        self._bucket = partial(KeyValue, bucket, self._stream, self._prefix, direct=False)

    def put(self, key: str, value: bytes) -> None:
        self._run(lambda js: self._bucket(js).put(key, value), 0)

    def swap(self, key: str, value: bytes, revision: int) -> int | None:
        """Set a key that still has this revision, and return the new one. No two values may be the same."""

        async def update(js: JetStreamContext) -> int | None:
            try:
                return await self._bucket(js).update(key, value, revision)
            except errors.KeyWrongLastSequenceError:
                found = await message_or_none(js.get_last_msg(self._stream, self._prefix + key))
                return found.seq if found and found.data == value else None

        return self._run(update)

    def changes(self, after: int) -> list[tuple[str, int, bytes]]:
        """List the keys whose revision is higher, with that and their value. It tries once."""

        async def read(js: JetStreamContext) -> list[tuple[str, int, bytes]]:
            found: list[tuple[str, int, bytes]] = []
            start = after + 1
            while one := await message_or_none(js.get_msg(self._stream, start, f"{self._prefix}>", next=True)):
                assert one.subject is not None
                assert one.seq is not None
                found.append((one.subject.removeprefix(self._prefix), one.seq, one.data or b""))
                start = one.seq + 1
            return found

        return self._run(read, 0, BULK_SECONDS)

    def forget(self, key: str) -> None:
        """Remove a key that nobody will set again. `changes` does not tell of it."""
        self._run(lambda js: js.purge_stream(self._stream, subject=self._prefix + key), 0)

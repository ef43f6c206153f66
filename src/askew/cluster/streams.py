"""A JetStream stream that is appended to only by compare-and-set."""

import asyncio
from collections.abc import Iterable

from nats.js import JetStreamContext, api, errors

from askew.cluster.jetstream import JetStream, found_or_made, message_or_none

_WRONG_LAST_SEQUENCE = (10071, 10164)


class Stream:
    """Messages with sequence numbers from 1, without gaps."""

    def __init__(self, jetstream: JetStream, name: str) -> None:
        self._run, self._name = jetstream.run, f"{jetstream.cluster.name}-{name}"
        self._subject = self._name.replace("-", ".")
        config = api.StreamConfig(name=self._name, subjects=[self._subject], num_replicas=jetstream.cluster.copies)
        self._run(lambda js: found_or_made(js.stream_info(self._name), lambda: js.add_stream(config)))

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
        message = await message_or_none(js.get_msg(self._name, sequence))
        return message.data if message else None

"""The client and its buffer, for asyncio."""

from collections.abc import Mapping
from typing import Any, Self

from askew.client.awaiting import awaited, in_thread, iterated
from askew.client.batches import Moment, Scalar
from askew.client.buffer import MAX_BYTES, ROWS, SECONDS, Buffer, Counts
from askew.client.client import Client
from askew.runtime.rpc import CALL_SECONDS
from askew.runtime.tls import Tls


class AsyncBuffer:
    """As Buffer, for the tasks of one loop. Adding a row leaves the loop only if it must wait for room."""

    def __init__(self, blocking: Buffer) -> None:
        self.blocking = blocking

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def counts(self) -> Counts:
        return self.blocking.counts

    async def sample(
        self, metric: str, value: float, labels: Mapping[str, Scalar] | None = None, *, time: Moment = None
    ) -> None:
        while self.blocking.is_full:
            await in_thread(self.blocking.wait_for_room)
        self.blocking.sample(metric, value, labels, time=time)

    async def event(self, stream: str, fields: Mapping[str, Any], *, time: Moment = None) -> None:
        while self.blocking.is_full:
            await in_thread(self.blocking.wait_for_room)
        self.blocking.event(stream, fields, time=time)

    flush = awaited(Buffer.flush)
    close = awaited(Buffer.close)


class AsyncClient:
    """Every call of Client, to be awaited. Those that give iterators there are for `async for` here."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool | None = None,
        retry_seconds: float = 10,
        timeout: float = CALL_SECONDS,
    ) -> None:
        self.blocking = Client(address, token=token, tls=tls, retry_seconds=retry_seconds, timeout=timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def buffer(
        self, *, rows: int = ROWS, seconds: float = SECONDS, max_bytes: int = MAX_BYTES, backfill: bool = False
    ) -> AsyncBuffer:
        return AsyncBuffer(self.blocking.buffer(rows=rows, seconds=seconds, max_bytes=max_bytes, backfill=backfill))

    close = awaited(Client.close)
    write_samples = awaited(Client.write_samples)
    write_events = awaited(Client.write_events)
    read_events = iterated(Client.read_events)
    complete = awaited(Client.complete)
    read_samples = iterated(Client.read_samples)
    read_scores = iterated(Client.read_scores)
    apply = awaited(Client.apply)
    preview = awaited(Client.preview)
    backtest = awaited(Client.backtest)
    forecast = awaited(Client.forecast)
    mark = awaited(Client.mark)
    strike = awaited(Client.strike)
    feedback = awaited(Client.feedback)
    remove_feedback = awaited(Client.remove_feedback)
    score = awaited(Client.score)
    findings = iterated(Client.findings)
    watch_findings = iterated(Client.watch_findings)
    alerts = iterated(Client.alerts)
    alert = awaited(Client.alert)
    acknowledge = awaited(Client.acknowledge)
    close_alerts = awaited(Client.close_alerts)
    failed_messages = awaited(Client.failed_messages)
    resend = awaited(Client.resend)
    send_test = awaited(Client.send_test)
    silence = awaited(Client.silence)
    silences = awaited(Client.silences)
    remove_silence = awaited(Client.remove_silence)
    metrics = awaited(Client.metrics)
    streams = awaited(Client.streams)
    describe_metric = awaited(Client.describe_metric)
    describe_stream = awaited(Client.describe_stream)
    train = awaited(Client.train)
    start_training = awaited(Client.start_training)
    jobs = awaited(Client.jobs)
    job = awaited(Client.job)
    follow_job = awaited(Client.follow_job)
    cancel_job = awaited(Client.cancel_job)
    shadow_changes = awaited(Client.shadow_changes)
    versions = awaited(Client.versions)
    version = awaited(Client.version)
    history = awaited(Client.history)
    export_version = awaited(Client.export_version)
    import_version = awaited(Client.import_version)
    shadow = awaited(Client.shadow)
    canary = awaited(Client.canary)
    promote = awaited(Client.promote)
    rollback = awaited(Client.rollback)
    rollout = awaited(Client.rollout)
    compare = awaited(Client.compare)

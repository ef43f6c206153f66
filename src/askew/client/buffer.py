"""Single rows, sent in batches by a thread of their own."""

import atexit
import logging
import threading
import time as clock
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

from askew.client.batches import Batch, Moment, Scalar, Stamps, Write
from askew.client.limits import checked_seconds, seconds_left
from askew.client.results import RefusedRowsWarning
from askew.data.words import counted
from askew.errors import AskewError, InvalidInput, Unavailable

if TYPE_CHECKING:
    from askew.client.client import Client

log = logging.getLogger(__name__)

ROWS, SECONDS, MAX_BYTES = 10_000, 1.0, 32 << 20
_RETRY_SECONDS = 0.5
# How soon a wait notices a deadline or a cancelled task.
_GLANCE_SECONDS = 0.05


@dataclass(frozen=True)
class Counts:
    """A buffer's rows so far. Those `waiting` are not durable yet, and those `lost` were in a write that failed."""

    waiting: int
    stored: int
    repeated: int
    refused: int
    lost: int


class BufferCalls:
    def buffer(
        self, *, rows: int = ROWS, seconds: float = SECONDS, max_bytes: int = MAX_BYTES, backfill: bool = False
    ) -> "Buffer":
        """Gather single rows, and send them once there are `rows` or the oldest is `seconds` old."""
        return Buffer(cast("Client", self), rows, seconds, max_bytes, backfill)


class Buffer:
    """Threads may share one. A row is durable once `flush` or `close` has returned.

    While ingest is away, rows are kept and sent again. Whatever else goes wrong in the background is raised by the
    next call, and a call that raises has not taken its row.
    """

    def __init__(self, client: "Client", rows: int, seconds: float, max_bytes: int, backfill: bool) -> None:
        if min(rows, max_bytes) < 1:
            raise InvalidInput("A buffer's `rows` and `max_bytes` must be 1 or more.")
        self._client, self._backfill = client, backfill
        self._most_rows, self._most_bytes = rows, max_bytes
        self._seconds = min(checked_seconds("`seconds`", seconds), threading.TIMEOUT_MAX / 2)
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._batch, self._stamps, self._due = Batch(), Stamps(), 0.0
        # Of the batch that is being sent.
        self._bytes_out = 0
        # Rows so far: those handed to the thread, those it is done with, and those that somebody waits for.
        self._sealed = self._settled = self._wanted = 0
        self._outages: tuple[int, str] = (0, "")
        self._error: AskewError | None = None
        self._refusals: Counter[str] = Counter()
        self._is_closed = False
        self._outcomes = Counter(stored=0, repeated=0, refused=0, lost=0)
        threading.Thread(target=self._run, name="askew-buffer", daemon=True).start()
        client.connection.before_close.add(self.close)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def counts(self) -> Counts:
        with self._lock:
            return Counts(self._sealed + self._batch.rows - self._settled, **self._outcomes)

    @property
    def is_full(self) -> bool:
        """Whether the next row would have to wait."""
        return self._batch.size + self._bytes_out >= self._most_bytes

    def sample(
        self, metric: str, value: float, labels: Mapping[str, Scalar] | None = None, *, time: Moment = None
    ) -> None:
        """`time` is a datetime, ISO 8601 text or seconds since 1970. The default is now."""
        with self._lock:
            batch = self._open_batch()
            batch.add_sample(metric, value, labels, self._stamps(time))
            self._note_row(batch)

    def event(self, stream: str, fields: Mapping[str, Any], *, time: Moment = None) -> None:
        """The fields are copied."""
        with self._lock:
            batch = self._open_batch()
            batch.add_event(stream, fields, self._stamps(time))
            self._note_row(batch)

    def flush(self) -> None:
        """Return once every row so far is durable. After Unavailable the rows are still kept."""
        with self._lock:
            taken = self._sealed + self._batch.rows
            try:
                self._wait(lambda: self._settled >= taken)
            finally:
                self._report()

    def close(self) -> None:
        """Take no more rows, and flush."""
        with self._lock:
            self._is_closed = True
        atexit.unregister(self.close)
        self._client.connection.before_close.discard(self.close)
        self.flush()

    def wait_for_room(self) -> None:
        with self._lock:
            self._wait(lambda: not self.is_full)

    def _open_batch(self) -> Batch:
        if self.is_full:
            self._wait(lambda: not self.is_full)
        if self._is_closed:
            raise InvalidInput("The buffer is closed. Make a new one.")
        if self._error or self._refusals:
            self._report()
        return self._batch

    def _note_row(self, batch: Batch) -> None:
        if batch.rows == 1:
            self._due = clock.monotonic() + self._seconds
            self._changed.notify_all()
        elif not self._bytes_out and self._is_ripe(batch):
            self._changed.notify_all()

    def _is_ripe(self, batch: Batch) -> bool:
        # At half of the room, so that rows can still come while these are sent.
        return batch.rows >= self._most_rows or 2 * batch.size >= self._most_bytes

    def _wait(self, is_over: Callable[[], bool]) -> None:
        """Hurry the rows along, and give up when the client's retries next run out."""
        self._wanted, outages = self._sealed + self._batch.rows, self._outages[0]
        self._changed.notify_all()
        while not is_over():
            waiting = f"{counted(self._sealed + self._batch.rows - self._settled, 'row')} not stored yet."
            if self._outages[0] > outages:
                raise Unavailable(f"The buffer holds {waiting} {self._outages[1]}")
            self._changed.wait(min(seconds_left(f"The buffer holds {waiting}"), _GLANCE_SECONDS))

    def _report(self) -> None:
        if error := self._error:
            self._error = None
            raise error
        if refusals := self._refusals:
            self._refusals = Counter()
            lines = (f"Refused {counted(count, 'row')}: {message}" for message, count in refusals.items())
            warnings.warn("\n".join(lines), RefusedRowsWarning, stacklevel=3)

    def _run(self) -> None:
        while batch := self._next_batch():
            for write in batch.writes(self._backfill):
                self._deliver(write)
            with self._lock:
                self._bytes_out = 0
                self._changed.notify_all()

    def _next_batch(self) -> Batch | None:
        with self._lock:
            while not (self._is_closed and not self._batch.rows):
                batch, left = self._batch, self._due - clock.monotonic()
                if batch.rows and (left <= 0 or self._wanted > self._sealed or self._is_ripe(batch)):
                    self._batch, self._bytes_out = Batch(), batch.size
                    self._sealed += batch.rows
                    return batch
                if not batch.rows and batch.size:
                    # Only series whose rows were turned away.
                    self._batch = Batch()
                    self._changed.notify_all()
                self._changed.wait(left if batch.rows else None)
        return None

    def _deliver(self, write: Write) -> None:
        warned = False
        while True:
            try:
                result = write.send(self._client)
            except Unavailable as error:
                if not warned:
                    log.warning("A buffer keeps %s, and will try again. %s", counted(write.rows, "row"), error)
                    warned = True
                with self._lock:
                    self._outages = self._outages[0] + 1, str(error)
                    self._changed.notify_all()
                clock.sleep(_RETRY_SECONDS)
            except Exception as error:
                self._lose(write, error)
                return
            else:
                with self._lock:
                    self._outcomes.update(stored=result.stored, repeated=result.repeated, refused=result.refused)
                    self._refusals.update({refusal.message: len(refusal.rows) for refusal in result.refusals})
                    self._settled += write.rows
                return

    def _lose(self, write: Write, cause: Exception) -> None:
        with self._lock:
            self._outcomes["lost"] += write.rows
            self._settled += write.rows
            kind = InvalidInput if isinstance(cause, InvalidInput) else AskewError
            # One error stands for all since the last that was raised.
            error = kind(f"The buffer has lost {counted(self._outcomes['lost'], 'row')} so far. {cause}")
            error.__cause__ = cause
            self._error = error

"""One topic's messages into writes. A message that cannot be stored is skipped, and the others go on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from askew.data.arrays import Ints
from askew.data.wire import fill
from askew.errors import InvalidInput, LostPlace
from askew.runtime import telemetry
from askew.v1.ingest_pb2 import WriteEventsRequest, WriteSamplesRequest
from askew_ingest.kafka.backlog import Held
from askew_ingest.kafka.settings import Topic
from askew_ingest.protocols.exchange import Store
from askew_ingest.protocols.json_rows import read_rows, readable_json
from askew_ingest.protocols.plain_json import Names, encode_samples, read_times, take_values
from askew_ingest.protocols.rows import Row, encode_events
from askew_ingest.validation import Reply

_LONGEST_FAULT = 400
_MOST_HANDLES = 200_000


@dataclass
class Tally:
    """What became of some messages."""

    messages: Counter[str] = field(default_factory=Counter)
    refused_rows: int = 0
    last_fault: str = ""

    def __add__(self, later: "Tally") -> "Tally":
        messages, refused = self.messages + later.messages, self.refused_rows + later.refused_rows
        return Tally(messages, refused, later.last_fault or self.last_fault)

    def note(self, message: Held, fault: object) -> None:
        self.last_fault = f"Partition {message.run.place[1]}, offset {message.offset}: {fault}"[:_LONGEST_FAULT]

    def skip(self, message: Held, fault: object) -> None:
        self.messages["skipped"] += 1
        self.note(message, fault)


@dataclass(frozen=True)
class _Rows:
    """Columns with an item for each row. The rows of a message lie together."""

    messages: Sequence[Held]
    owners: Ints  # positions among the messages
    times: Ints
    values: list[float]  # empty for events
    rows: list[Row]

    def where(self, wanted: Any) -> "_Rows":
        kept = np.flatnonzero(wanted).tolist()
        values = [self.values[row] for row in kept] if self.values else []
        return _Rows(self.messages, self.owners[kept], self.times[kept], values, [self.rows[row] for row in kept])


class TopicWriter:
    def __init__(self, topic: Topic, store: Store) -> None:
        self._topic, self._store = topic, store
        self._store_id, self._handles = "", dict[Names, int]()
        self._kept = {*topic.fields, topic.key if topic.events else "metric"} if topic.fields else None

    def write(self, messages: Sequence[Held], live_since: int) -> Tally:
        """After an error all of them may be written again. They must be in the order of `due`."""
        tally = Tally()
        attributes: telemetry.Attributes = {
            "messaging.system": "kafka",
            "messaging.destination.name": self._topic.name,
            "messaging.batch.message_count": len(messages),
        }
        with telemetry.span(f"process {self._topic.name}", attributes, parents=_traces(messages), kind="consumer"):
            for backfill, alike in groupby(messages, lambda message: message.due < live_since):
                self._write(self._read(list(alike), tally), backfill, tally)
        return tally

    def _read(self, messages: Sequence[Held], tally: Tally) -> _Rows:
        topic, counts = self._topic, [0] * len(messages)
        rows: list[Row] = []
        values: list[float] = []
        for position, message in enumerate(messages):
            try:
                own = read_rows(message.body)
                if not topic.events:
                    values += take_values(own)
            except Exception as error:
                tally.skip(message, _explained(error))
                continue
            rows += own
            counts[position] = len(own)
            if not own:
                tally.messages["empty"] += 1
        owners = np.repeat(np.arange(len(messages)), counts)
        times = np.array([message.time for message in messages], np.int64)[owners]
        faults = _read_own_times([row.pop(topic.time, None) for row in rows], topic.timezone, times)
        if self._kept:
            rows = [{name: value for name, value in row.items() if name in self._kept} for row in rows]
        if topic.time != "timestamp":
            for row in rows:
                row.pop("timestamp", None)
        unread = {int(owners[row]): fault for row, fault in sorted(faults.items())}
        for position, fault in unread.items():
            tally.skip(messages[position], fault)
        read = _Rows(messages, owners, times, values, rows)
        return read.where(~np.isin(owners, list(unread))) if unread else read

    def _write(self, rows: _Rows, backfill: bool, tally: Tally) -> None:
        """A request that is refused as a whole is halved, until the message at fault is alone."""
        if not len(owners := np.unique(rows.owners)):
            return
        try:
            reply = (self._send_events if self._topic.events else self._send_samples)(rows, backfill)
        except InvalidInput as error:
            if len(owners) == 1:
                tally.skip(rows.messages[owners[0]], error)
            else:
                early = rows.owners < owners[len(owners) // 2]
                self._write(rows.where(early), backfill, tally)
                self._write(rows.where(~early), backfill, tally)
            return
        tally.messages["backfill" if backfill else "live"] += len(owners)
        for refusal in reply.refusals:
            tally.refused_rows += len(refusal.rows)
            message = rows.messages[rows.owners[refusal.rows[-1]]]
            tally.note(message, refusal.message)

    def _send_samples(self, rows: _Rows, backfill: bool) -> Reply:
        request = WriteSamplesRequest(backfill=backfill, store_id=self._store_id)
        with _encoding():
            new = encode_samples(rows.times, rows.values, rows.rows, self._handles, request)
        try:
            reply = self._store.write_samples(request)
        except LostPlace:
            self._handles = {}
            raise
        if reply.store_id != self._store_id or len(self._handles) >= _MOST_HANDLES:
            self._store_id, self._handles = reply.store_id, {}
        self._handles.update((names, handle) for names, handle in zip(new, reply.handles, strict=True) if handle)
        return reply

    def _send_events(self, rows: _Rows, backfill: bool) -> Reply:
        request = WriteEventsRequest(stream=self._topic.events, key_field=self._topic.key, backfill=backfill)
        with _encoding():
            encode_events(rows.times, rows.rows, request.events)
        sources: dict[str, int] = {}
        codes = np.array([sources.setdefault(one.run.source or one.run.id, len(sources)) for one in rows.messages])
        offsets = np.array([one.offset for one in rows.messages])
        fill(request.origins, codes=codes[rows.owners], offsets=offsets[rows.owners]).sources.extend(sources)
        return self._store.write_events(request)


@contextmanager
def _encoding() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InvalidInput(_explained(error)) from None


def _read_own_times(cells: list[Any], timezone: str, times: Ints) -> dict[int, str]:
    """Overwrite the times of the rows that have their own, and return the faults by row."""
    faults: dict[int, str] = {}

    def read(rows: list[int], regroup: Callable[[list[int]], list[list[int]]]) -> None:
        try:
            times[rows] = read_times([cells[row] for row in rows], timezone)
        except Exception as error:
            if len({cells[row] for row in rows}) == 1:
                faults.update(dict.fromkeys(rows, _explained(error)))
            else:
                for part in regroup(rows):
                    read(part, lambda rows: [rows[: len(rows) // 2], rows[len(rows) // 2 :]])

    def grouped(rows: Any, by: Callable[[Any], object]) -> list[list[int]]:
        groups = defaultdict(list)
        for row in rows:
            groups[by(cells[row])].append(row)
        return list(groups.values())

    # Producers differ in their forms and units, which a column must not mix.
    for alike in grouped(range(len(cells)), type):
        if cells[alike[0]] is not None:
            read(alike, lambda rows: grouped(rows, lambda cell: len(str(cell))))
    return faults


def _explained(error: Exception) -> str:
    """Whatever goes wrong in reading a message would go wrong again, and must not stop the topic."""
    try:
        with readable_json():
            raise error
    except InvalidInput as known:
        return str(known)
    except Exception:
        return f"Reading it failed with {type(error).__name__}."


def _traces(messages: Sequence[Held]) -> Iterator[str]:
    for held in messages:
        for name, value in dict(held.message.headers() or ()).items():
            if name == "traceparent" and isinstance(value, bytes):
                yield value.decode(errors="replace")

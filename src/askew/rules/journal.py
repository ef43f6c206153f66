"""The events that a rule still needs: those that wait for their turn, and those that its state points to."""

import heapq
from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.data.time import LATEST
from askew.rules.records import EVENT


class Arrivals(NamedTuple):
    """Events in order of time, with their values and text."""

    events: Records
    values: Floats
    text: Array


class Journal:
    """Events are numbered from 1 in order of arrival."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._tables = {
            "events": Table(EVENT, 1),
            "values": Table(record_type(value=np.float64), width),
            "text": Table(record_type(byte=np.uint8)),
        }
        # A heap of the runs of events that wait: the first one's time, its number, and one past the last.
        self._runs: list[tuple[int, int, int]] = []
        self.waiting_count = 0

    @property
    def events(self) -> Records:
        return self._tables["events"].rows

    @property
    def values(self) -> Floats:
        return np.asarray(self._tables["values"].rows["value"])

    @property
    def text(self) -> Array:
        return np.asarray(self._tables["text"].rows["byte"])

    @property
    def size(self) -> int:
        return sum(table.rows.nbytes for table in self._tables.values())

    def count_due(self, until: int) -> int:
        times = self.events["time"]
        return sum(bisect_right(times, until, first, end) - first for time, first, end in self._runs if time <= until)

    def time_of_waiting(self, rank: int) -> int:
        """Give the time of the waiting event that has this many before it."""
        times = self.events["time"]
        return int(np.partition(np.concatenate([times[first:end] for _, first, end in self._runs]), rank)[rank])

    def add(self, arrivals: Arrivals) -> None:
        if not len(arrivals.events):
            return
        first, first_byte = len(self.events), len(self.text)
        for table, part in zip(self._tables.values(), arrivals, strict=True):
            known = table.rows.nbytes
            table.grow(len(table) + len(part))
            table.rows.view(np.uint8)[known:] = part.view(np.uint8)
        self.events["text"][first:] += first_byte
        heapq.heappush(self._runs, (int(self.events["time"][first]), first, len(self.events)))
        self.waiting_count += len(arrivals.events)

    def take_due(self, until: int) -> Ints:
        """Return the waiting events up to and including this time, by time and then by arrival."""
        times, spans = self.events["time"], []
        while self._runs and self._runs[0][0] <= until:
            _, first, end = heapq.heappop(self._runs)
            # NumPy's search would first copy the whole strided run.
            cut = bisect_right(times, until, first, end)
            spans.append((first, cut))
            if cut < end:
                heapq.heappush(self._runs, (int(times[cut]), cut, end))
        due = np.concatenate([np.empty(0, np.int64), *(np.arange(*span) for span in sorted(spans))])
        self.waiting_count -= len(due)
        return due[np.argsort(times[due], kind="stable")] if len(spans) > 1 else due

    def take_in(self, other: "Journal", since: int) -> int:
        """Add another journal's waiting events from this time on, and return how many were earlier."""
        earlier = len(other.take_due(since - 1))
        self.add(other.copy(other.take_due(LATEST)))
        return earlier

    def copy(self, numbers: Array) -> Arrivals:
        events = np.empty(len(numbers), EVENT)
        text = np.empty(self.events["size"][numbers].sum(dtype=np.int64), np.uint8)
        _copy_events(self.events, self.text, numbers, events, text)
        return Arrivals(events, self.values.reshape(len(self.events), self._width)[numbers].reshape(-1), text)

    def keep_only(self, needed: Flags) -> Array:
        """Let go of the events that neither wait nor are needed, and return each one's new number."""
        needed[0] = True
        for _, first, end in self._runs:
            needed[first:end] = True
        for table, part in zip(self._tables.values(), self.copy(np.flatnonzero(needed)), strict=True):
            table.replace(part.view(table.rows.dtype))
        numbers = np.cumsum(needed, dtype=np.int32) - 1
        self._runs = [(time, int(numbers[first]), int(numbers[end - 1]) + 1) for time, first, end in self._runs]
        return numbers

    def save(self) -> dict[str, Array]:
        return save_tables("journal", self._tables) | {"journal.runs": np.array(self._runs, np.int64).reshape(-1)}

    def load(self, saved: Mapping[str, Array]) -> None:
        load_tables("journal", self._tables, saved)
        self._runs = [tuple(run) for run in saved["journal.runs"].reshape(-1, 3).tolist()]
        self.waiting_count = sum(end - first for _, first, end in self._runs)


@kernel
def copy_bytes(source: Array, start: int, target: Array, place: int, size: int) -> None:
    # Slices spare the loop a test for negative positions, so that it is vectorised.
    part, room = source[start : start + size], target[place : place + size]
    for position in range(size):
        room[position] = part[position]


@kernel
def _copy_events(events: Records, text: Array, numbers: Ints, copies: Records, copied_text: Array) -> None:
    place = 0
    for row in range(len(numbers)):
        event = events[numbers[row]]
        copies[row] = event
        copies[row].text = place
        copy_bytes(text, event.text, copied_text, place, event.size)
        place += event.size

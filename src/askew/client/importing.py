"""`askew import`: a table of any size into ingest.

All of it is read and checked first, into a temporary file, so a fault in its last row stores nothing.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from askew.client import events as event_writes
from askew.client.connection import Connection
from askew.client.results import WriteResult
from askew.client.writing import SampleWriter, rows_per_write
from askew.data.arrays import Ints
from askew.data.cells import to_text
from askew.data.columns import Choices
from askew.data.files import TableSource
from askew.data.frames import column_named
from askew.data.intake import Intake
from askew.data.samples import Samples
from askew.data.sorting import Sorter, evenly
from askew.data.tables import time_column
from askew.data.text import no_text
from askew.data.time import EARLIEST, LATEST, format_time, stamp
from askew.data.words import counted
from askew.errors import InvalidInput
from askew.v1.ingest_pb2 import WriteSamplesRequest

_ROWS_SHOWN = 5
# The column of each event's row in the table. No field has this name.
_ROW = ""


@dataclass
class Refused:
    count: int = 0
    first_rows: list[int] = field(default_factory=list)


@dataclass
class Tally:
    """What has become of the rows so far."""

    read: int = 0
    oldest: int = LATEST
    newest: int = EARLIEST
    empty_values: int = 0
    stored: int = 0
    repeated: int = 0
    refusals: dict[str, Refused] = field(default_factory=dict)

    @property
    def refused(self) -> int:
        return sum(one.count for one in self.refusals.values())

    @property
    def answered(self) -> int:
        return self.stored + self.repeated + self.refused

    def count(self, times: pl.Series) -> None:
        known = times.drop_nulls().to_numpy()
        self.read += len(times)
        self.oldest, self.newest = int(known.min(initial=self.oldest)), int(known.max(initial=self.newest))

    def span(self) -> str:
        if self.oldest > self.newest:
            return "with no times"
        return f"from {format_time(self.oldest)} to {format_time(self.newest)}"

    def add(self, result: WriteResult, rows: Ints) -> None:
        self.stored += result.stored
        self.repeated += result.repeated
        for refusal in result.refusals:
            refused = self.refusals.setdefault(refusal.message, Refused())
            refused.count += len(refusal.rows)
            refused.first_rows = np.union1d(rows[refusal.rows], refused.first_rows).astype(int)[:_ROWS_SHOWN].tolist()


class SampleImport:
    def __init__(self, table: TableSource, choices: Choices) -> None:
        self.tally, self._intake = Tally(), Intake(table, choices)
        self._sorter = Sorter()
        # A row for each series: its metric and labels.
        self._names = pl.DataFrame(schema={"metric": pl.String})
        self._newest: Ints = np.empty(0, np.int64)
        self._is_ascending = True

    def close(self) -> None:
        self._sorter.close()

    def describe(self) -> str:
        return f"{counted(len(self._names), 'series')} {self.tally.span()} ({self._intake.describe()})"

    def read(self) -> Iterator[None]:
        """Pause after each piece."""
        for piece, rows in self._intake.samples():
            times, series = piece["timestamp"].fill_null(0), self._number(piece.drop("timestamp", "value"))
            self._follow(series.to_numpy(), times.to_numpy())
            self._sorter.add(pl.DataFrame([times, series, piece["value"], pl.Series("row", rows)]))
            self.tally.count(piece["timestamp"])
            self.tally.empty_values = self._intake.empty_values
            yield

    def send(self, connection: Connection, *, live: bool, complete_until: int | None) -> Iterator[None]:
        """Pause after each request."""
        writer = SampleWriter(connection)
        # Live rows must not make each other late. History only needs each series in order, to spare ingest a search.
        frames = self._sorter.as_added() if self._is_ascending and not live else self._sorter.merged()
        for frame in evenly(frames, rows_per_write(self._names)):
            times, series, values, rows = (column.to_numpy() for column in frame)
            request, result = WriteSamplesRequest(backfill=not live), WriteResult()
            if complete_until is not None and self.tally.answered + len(frame) == self.tally.read:
                request.complete_until.CopyFrom(stamp(complete_until))
                request.complete_metrics.extend(self._names["metric"].unique())
            result.add(writer.send(request, self._names, Samples(series, times, values)), np.arange(len(frame)))
            self.tally.add(result, rows)
            yield

    def _number(self, names: pl.DataFrame) -> pl.Series:
        """Give each row's position in `_names`, adding the series that are new."""
        known = pl.concat([self._names, names.clear()], how="diagonal").fill_null("")
        if names.columns != known.columns:
            names = pl.concat([known.clear(), names], how="diagonal").fill_null("")
        numbers = _positions(names, known)
        if (is_new := numbers.is_null()).any():
            added = names.filter(is_new).unique(maintain_order=True)
            # Written out and read back, since the texts would otherwise keep their whole piece in memory.
            known = pl.concat([known, pl.read_ipc_stream(added.write_ipc_stream(None).getvalue())], rechunk=True)
            numbers = _positions(names, known)
        self._names = known
        return numbers.alias("series")

    def _follow(self, series: Ints, times: Ints) -> None:
        if self._is_ascending:
            self._newest = np.append(self._newest, np.full(len(self._names) - len(self._newest), EARLIEST))
            self._is_ascending = bool((times >= self._newest[series]).all())
            np.maximum.at(self._newest, series, times)


def _positions(rows: pl.DataFrame, known: pl.DataFrame) -> pl.Series:
    # No label is called value.
    found = rows.lazy().join(known.lazy().with_row_index("value"), on=rows.columns, how="left", maintain_order="left")
    return found.select("value").collect(engine="streaming").to_series()


class EventImport:
    """Without a key, events count once by the ids of their requests, which follow from the table's cells alone."""

    def __init__(self, table: TableSource, choices: Choices, stream: str, key: str | None) -> None:
        self.tally, self._stream, self._key = Tally(), stream, key
        self._intake, self._sorter = Intake(table, choices, observe=self._measure), Sorter()
        self._digest, self._columns, self._widest = hashlib.sha256(), list[str](), 0
        self._fields: dict[str, None] = {}

    def close(self) -> None:
        self._sorter.close()

    def describe(self) -> str:
        return f"events {self.tally.span()} ({self._intake.describe()})"

    def read(self) -> Iterator[None]:
        """Pause after each piece."""
        for piece, rows in self._intake.events():
            times, *fields = piece.get_columns()
            self._sorter.add(
                pl.DataFrame({"timestamp": times.fill_null(0), _ROW: rows} | {one.name: one for one in fields})
            )
            self._fields |= dict.fromkeys(one.name for one in fields)
            self.tally.count(times)
            yield
        if self._key and self.tally.read:
            self._key = column_named(pl.DataFrame(schema=list(self._fields)), self._key)

    def send(self, connection: Connection, *, live: bool, complete_until: int | None) -> Iterator[None]:
        """Pause after each request."""
        nothing = [pl.DataFrame(schema={"timestamp": pl.Int64, _ROW: pl.Int64})]
        size = event_writes.rows_per_write(self._widest)
        for number, frame in enumerate(evenly(self._sorter.merged(), size) if self.tally.read else nothing):
            times, rows, *fields = frame.get_columns()
            if self._key and self._key not in frame:
                fields.append(no_text(len(frame), self._key))
            result = event_writes.write_events(
                connection,
                self._stream,
                pl.DataFrame([time_column(times.to_numpy()), *fields]),
                backfill=not live,
                complete_until=complete_until if self.tally.answered + len(frame) == self.tally.read else None,
                timezone="UTC",
                key=self._key,
                request_id=None if self._key else f"{self._digest.hexdigest()}/{number}",
            )
            self.tally.add(result, rows.to_numpy())
            yield

    def _measure(self, piece: pl.DataFrame) -> None:
        """Take the digest and the widest row before any option has a say, so that none can change the requests."""
        columns = []
        for column in piece:
            with suppress(InvalidInput):  # Such a column is refused later, unless it is ignored.
                columns.append(to_text(column))
        if not columns or piece.is_empty():
            return
        text = pl.DataFrame(columns)
        if not self._key:
            self._digest.update(text.write_csv(include_header=text.columns != self._columns).encode())
            self._columns = text.columns
        widths = text.select(pl.sum_horizontal(pl.all().str.len_bytes()).max()).item()
        self._widest = max(self._widest, widths + sum(8 + len(name) for name in text.columns))

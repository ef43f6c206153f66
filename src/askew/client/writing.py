"""Frames into writes, with series handles remembered between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from askew.client.connection import Connection
from askew.client.results import WriteResult
from askew.data.arrays import Array, Ints
from askew.data.cells import to_labels, to_numbers, to_times
from askew.data.frames import column_named, to_polars
from askew.data.samples import Samples
from askew.data.spellings import joined, spelling_of
from askew.data.tables import number_rows
from askew.data.time import stamp
from askew.errors import InvalidInput, LostPlace
from askew.v1.ingest_pb2 import WriteSamplesRequest, WriteSamplesResponse

_ROWS_PER_WRITE, _FEW_ROWS = 100_000, 500
_BYTES_PER_WRITE = 1 << 25
_MOST_HANDLES_KEPT = 2_000_000
_SHORT_RUN, _RUN_RATIO = 20_000, 8


@dataclass(frozen=True)
class _Known:
    """Series that one store has given handles, sorted by the hash of their names."""

    store_id: str
    hashes: Array
    names: pl.DataFrame
    handles: Ints

    def __len__(self) -> int:
        return len(self.handles)

    def look_up(self, names: pl.DataFrame, hashes: Array) -> Ints:
        """Return each row's handle, or 0."""
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        same = self.hashes[places] == hashes
        # Two series may share a hash, and must never share a handle.
        for known, given in zip(self.names, names, strict=True):
            same &= (known.gather(places) == given).to_numpy()
        return np.where(same, self.handles[places], 0)


def rows_per_write(names: pl.DataFrame) -> int:
    """Allow for every row being a new series with the longest labels."""
    row_bytes = sum(len(column.name) + 32 + int(column.str.len_bytes().to_numpy().max()) for column in names)
    return min(max(_BYTES_PER_WRITE // row_bytes, 1), _ROWS_PER_WRITE)


class SampleWriter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # By the frame's columns. Each run is several times as long as the next, so adding series copies few others.
        self._known: dict[tuple[str, ...], list[_Known]] = {}

    def write(self, frame: Any, *, backfill: bool, complete_until: int | None, timezone: str) -> WriteResult:
        if backfill and complete_until is not None:
            raise InvalidInput("A backfill closes no windows, so it cannot have complete_until. Leave one of them out.")
        table = to_polars(frame)
        time, metric, value = (column_named(table, name) for name in ("timestamp", "metric", "value"))
        labels = [name for name in table.columns if name not in (time, metric, value)]
        if table.is_empty() and complete_until is not None:
            raise InvalidInput("A frame with no rows names no metric to complete. Call client.complete(metric, until).")
        names = pl.DataFrame([to_labels(table[name]) for name in (metric, *labels)])
        times = to_times(table[time], timezone).fill_null(0).to_numpy()
        rows = Samples(np.arange(len(table)), times, to_numbers(table[value]).to_numpy())
        size = rows_per_write(names) if len(names) > _FEW_ROWS else _FEW_ROWS
        if len(rows) > size:
            # Otherwise an early request could close the windows that a later one fills.
            rows = rows[rows.time_order()]

        result = WriteResult()
        for first in range(0, len(rows), size):
            part, request = rows[first : first + size], WriteSamplesRequest(backfill=backfill)
            if complete_until is not None and first + len(part) == len(rows):
                request.complete_until.CopyFrom(stamp(complete_until))
                request.complete_metrics.extend(names.to_series().unique())
            reply = self._send(request, names if len(part) == len(names) else names[part.series], part, slice(None))
            result.add(reply, part.series)
        return result

    def send(self, blank: WriteSamplesRequest, names: pl.DataFrame, rows: Samples) -> WriteSamplesResponse:
        """Make one request of rows whose `series` are positions in `names`, which holds metrics and labels."""
        is_used = np.zeros(len(names), np.bool_)
        is_used[rows.series] = True
        return self._send(blank, names.filter(is_used), rows, (is_used.cumsum() - 1)[rows.series])

    def _send(
        self, blank: WriteSamplesRequest, names: pl.DataFrame, rows: Samples, each: Ints | slice
    ) -> WriteSamplesResponse:
        """`each` picks every row's name."""
        request, columns = WriteSamplesRequest(), tuple(names.columns)
        request.CopyFrom(blank)
        known, hashes = self._known.get(columns, []), names.hash_rows().to_numpy()
        series = np.zeros(len(names), np.int64)
        for run in known:
            if (series := series + (series == 0) * run.look_up(names, hashes)).all():
                break
        request.store_id = known[0].store_id if known else ""
        new = np.flatnonzero(series == 0)
        if len(new):
            numbers, examples = number_rows(names[new])
            series[new], new = -1 - numbers, new[examples]
            metrics, *labels = names[new]
            each_labels = pl.DataFrame(labels).to_dicts() if labels else [{}] * len(new)
            request.new_spellings = joined(map(spelling_of, metrics.to_list(), each_labels))
        Samples(series[each], rows.times, rows.values).encode(request.samples)
        try:
            reply = self._connection.call("ingest", self._connection.ingest.WriteSamples, request)
        except LostPlace:
            if not known:
                raise
            self._known.clear()
            return self._send(blank, names, rows, each)
        handles = np.asarray(reply.handles, np.int64)
        if (given := handles > 0).any():
            self._remember(_Known(reply.store_id, hashes[new[given]], names[new[given]], handles[given]), known)
        return reply

    def _remember(self, new: _Known, old: list[_Known]) -> None:
        are_of_use = old and old[0].store_id == new.store_id and sum(map(len, old)) < _MOST_HANDLES_KEPT
        runs, parts = list(old) if are_of_use else [], [new]
        while runs and len(runs[-1]) <= max(_SHORT_RUN, _RUN_RATIO * sum(map(len, parts))):
            parts.insert(0, runs.pop())
        hashes = np.concatenate([part.hashes for part in parts])
        order = np.argsort(hashes, kind="stable")
        names, handles = pl.concat([part.names for part in parts]), np.concatenate([part.handles for part in parts])
        self._known[tuple(names.columns)] = [*runs, _Known(new.store_id, hashes[order], names[order], handles[order])]

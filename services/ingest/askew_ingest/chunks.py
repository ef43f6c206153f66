"""A chunk: compressed samples of one block of a metric's series.

Compression needs many values at once. Putting neighbouring series in one chunk gives it that within minutes, where
one series alone would take hours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.wire import pack_columns, unpack_columns
from askew.v1.storage_pb2 import Columns
from askew_ingest.roster import SERIES_PER_BLOCK, Roster

_MOST_ROWS = 1 << 18


@dataclass(frozen=True)
class Chunk:
    metric: str
    block: int
    oldest: int
    newest: int
    row_count: int
    seats: bytes
    data: bytes


def make_chunks(parts: Sequence[Samples], roster: Roster) -> Iterator[Chunk]:
    parts = [replace(part, series=roster.rows_of(part.series)) for part in parts]
    blocks, block_by_row = np.unique(roster.block_keys(), return_inverse=True)
    seat_by_row = roster.seats.values.astype(np.int64) % SERIES_PER_BLOCK
    # By block and then by series: each pass writes to few enough places at once to stay in the cache.
    by_block, ends = _sort(parts, block_by_row, len(blocks))
    for index in np.flatnonzero(np.diff(ends, prepend=0)).tolist():
        samples, _ = _sort([by_block[ends[index - 1] if index else 0 : ends[index]]], seat_by_row, SERIES_PER_BLOCK)
        number, block = divmod(int(blocks[index]), 1 << 32)
        yield from block_chunks(roster.catalog.metrics[number], block, samples, roster)


def block_chunks(metric: str, block: int, samples: Samples, roster: Roster) -> Iterator[Chunk]:
    """Compress one block's samples, whose `series` are rows. It is quickest in order of series and then time."""
    if (samples.series[1:] < samples.series[:-1]).any():
        samples = samples[np.argsort(samples.series, kind="stable")]
    series, times = samples.series, samples.times
    if ((times[1:] < times[:-1]) & (series[1:] == series[:-1])).any():
        samples = samples[np.lexsort((times, series))]
    for row in range(0, len(samples), _MOST_ROWS):
        part = samples[row : row + _MOST_ROWS]
        yield Chunk(metric, block, int(part.times.min()), int(part.times.max()), len(part), *_encode(part, roster))


def _sort(parts: Sequence[Samples], keys: Ints, key_count: int) -> tuple[Samples, Ints]:
    """Join and sort by counting, which keeps ties in order. Also return where each key's rows end."""
    counts = np.zeros(key_count, np.int64)
    for part in parts:
        _count_keys(keys, part.series, counts)
    places, total = np.cumsum(counts) - counts, counts.sum()
    out = Samples(np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total))
    for part in parts:
        _deal(keys, places, part.series, part.times, part.values, out.series, out.times, out.values)
    return out, places


@kernel
def _count_keys(keys: Ints, series: Ints, counts: Ints) -> None:
    for row in range(len(series)):
        counts[keys[series[row]]] += 1


@kernel
def _deal(
    keys: Ints,
    places: Ints,
    series: Ints,
    times: Ints,
    values: Floats,
    to_series: Ints,
    to_times: Ints,
    to_values: Floats,
) -> None:
    for row in range(len(series)):
        key = keys[series[row]]
        place = places[key]
        to_series[place], to_times[place], to_values[place], places[key] = (
            series[row],
            times[row],
            values[row],
            place + 1,
        )


def _encode(samples: Samples, roster: Roster) -> tuple[bytes, bytes]:
    follows = samples.series[1:] == samples.series[:-1]
    starts = np.append(0, np.flatnonzero(~follows) + 1)
    rows, seats = samples.series[starts], np.zeros(SERIES_PER_BLOCK, np.bool_)
    seats[roster.seats.values[rows] % SERIES_PER_BLOCK] = True
    columns: dict[str, Array] = {
        "series": roster.handles_at(rows),
        "counts": np.diff(starts, append=len(samples)),
        "first_times": samples.times[starts],
        "gaps": np.diff(samples.times)[follows],
        "values": samples.values,
    }
    return np.packbits(seats).tobytes(), pack_columns(columns).SerializeToString()


def decode(data: bytes) -> Samples:
    columns = unpack_columns(Columns.FromString(data))
    counts = columns["counts"]
    starts = np.cumsum(counts) - counts
    follows = np.ones(counts.sum(), np.bool_)
    follows[starts] = False
    times = np.zeros(len(follows), np.int64)
    times[follows] = columns["gaps"]
    np.cumsum(times, out=times)
    times += np.repeat(columns["first_times"] - times[starts], counts)
    return Samples(np.repeat(columns["series"], counts), times, columns["values"])

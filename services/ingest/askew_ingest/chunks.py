"""A chunk: compressed samples of one block of a metric's series.

Compression needs many values at once. Putting neighbouring series in one chunk gives it that within minutes, where
one series alone would take hours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.catalog import Catalog
from askew.data.kernel import kernel
from askew.data.samples import Samples
from askew.data.wire import pack_columns, unpack_columns
from askew.v1.storage_pb2 import Columns

SERIES_PER_BLOCK = 128
_MOST_ROWS = 1 << 18


@dataclass(frozen=True)
class Chunk:
    metric: str
    block: int
    oldest: int
    newest: int
    row_count: int
    data: bytes


def make_chunks(parts: Sequence[Samples], catalog: Catalog) -> Iterator[Chunk]:
    numbers, positions = catalog.places(np.arange(catalog.last_handle + 1))
    blocks, block_by_handle = np.unique(
        numbers.astype(np.int64) << 32 | positions // SERIES_PER_BLOCK, return_inverse=True
    )
    place_by_handle = positions % SERIES_PER_BLOCK
    # By block and then by series: each pass writes to few enough places at once to stay in the cache.
    by_block, ends = _sort(parts, block_by_handle, len(blocks))
    for index in np.flatnonzero(np.diff(ends, prepend=0)).tolist():
        samples, _ = _sort([by_block[ends[index - 1] if index else 0 : ends[index]]], place_by_handle, SERIES_PER_BLOCK)
        number, block = divmod(int(blocks[index]), 1 << 32)
        yield from block_chunks(catalog.metrics[number], block, samples)


def block_chunks(metric: str, block: int, samples: Samples) -> Iterator[Chunk]:
    """Compress one block's samples. It is quickest if they are in order of series and then time."""
    if (samples.series[1:] < samples.series[:-1]).any():
        samples = samples[np.argsort(samples.series, kind="stable")]
    series, times = samples.series, samples.times
    if ((times[1:] < times[:-1]) & (series[1:] == series[:-1])).any():
        samples = samples[np.lexsort((times, series))]
    for row in range(0, len(samples), _MOST_ROWS):
        part = samples[row : row + _MOST_ROWS]
        yield Chunk(metric, block, int(part.times.min()), int(part.times.max()), len(part), _encode(part))


def _sort(parts: Sequence[Samples], key_by_handle: Ints, key_count: int) -> tuple[Samples, Ints]:
    """Join and sort by counting, which keeps ties in order. Also return where each key's rows end."""
    counts = np.zeros(key_count, np.int64)
    for part in parts:
        _count_keys(key_by_handle, part.series, counts)
    places, total = np.cumsum(counts) - counts, counts.sum()
    out = Samples(np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total))
    for part in parts:
        _deal(key_by_handle, places, part.series, part.times, part.values, out.series, out.times, out.values)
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


def _encode(samples: Samples) -> bytes:
    follows = samples.series[1:] == samples.series[:-1]
    starts = np.append(0, np.flatnonzero(~follows) + 1)
    columns: dict[str, Array] = {
        "series": samples.series[starts],
        "counts": np.diff(starts, append=len(samples)),
        "first_times": samples.times[starts],
        "gaps": np.diff(samples.times)[follows],
        "values": samples.values,
    }
    return pack_columns(columns).SerializeToString()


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

"""A chunk: compressed samples of one block of a metric's series.

Compression needs many values at once. Putting neighbouring series in one chunk gives it that within minutes, where
one series alone would take hours.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Array
from askew.data.samples import Catalog, Samples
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


def make_chunks(samples: Samples, catalog: Catalog) -> Iterator[Chunk]:
    if not len(samples):
        return
    handles = np.flatnonzero(np.bincount(samples.series))
    numbers, positions = catalog.places(handles)
    blocks, block_of = np.unique(np.column_stack([numbers, positions // SERIES_PER_BLOCK]), axis=0, return_inverse=True)
    # Two passes over narrow keys, which NumPy sorts by radix.
    block_by_handle = np.zeros(handles[-1] + 1, np.min_scalar_type(len(blocks)))
    place_by_handle = np.zeros(handles[-1] + 1, np.uint8)
    block_by_handle[handles], place_by_handle[handles] = block_of, positions % SERIES_PER_BLOCK
    row_blocks = block_by_handle[samples.series]
    by_block = np.split(np.argsort(row_blocks, kind="stable"), np.cumsum(np.bincount(row_blocks))[:-1])
    for (number, block), rows in zip(blocks.tolist(), by_block, strict=True):
        ordered = samples[rows]
        ordered = ordered[np.argsort(place_by_handle[ordered.series], kind="stable")]
        if ((np.diff(ordered.times) < 0) & (np.diff(ordered.series) == 0)).any():
            ordered = ordered[np.lexsort((ordered.times, ordered.series))]
        for first in range(0, len(ordered), _MOST_ROWS):
            part = ordered[first : first + _MOST_ROWS]
            yield Chunk(
                catalog.metrics[number], block, int(part.times.min()), int(part.times.max()), len(part), _encode(part)
            )


def _encode(samples: Samples) -> bytes:
    follows = np.diff(samples.series, prepend=0) == 0
    starts = np.flatnonzero(~follows)
    columns: dict[str, Array] = {
        "series": samples.series[starts],
        "counts": np.diff(starts, append=len(samples)),
        "first_times": samples.times[starts],
        "gaps": np.diff(samples.times)[follows[1:]],
        "values": samples.values,
    }
    return pack_columns(columns, compress=True).SerializeToString()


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

"""Pieces of a table, whose columns may differ in type, as one."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from askew.data.cells import to_text

# Up to here a double holds every integer.
_EXACT = 1 << 53


def joined(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack the pieces of a table. A column whose types no one type holds exactly becomes text."""
    schema = frames[0].schema
    if all(frame.schema == schema for frame in frames[1:]):
        return pl.concat(frames) if len(frames) > 1 else frames[0]
    parts = defaultdict(list)
    for column in (column for frame in frames for column in frame if column.dtype != pl.Null):
        parts[column.name].append(column)
    mixed = {
        name for name, own in parts.items() if len({one.dtype for one in own}) > 1 and not all(map(fits_doubles, own))
    }
    if mixed:
        frames = [frame.with_columns(to_text(one) for one in frame if one.name in mixed) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed")


def fits_doubles(column: pl.Series) -> bool:
    return column.dtype == pl.Float64 or (column.dtype == pl.Int64 and column.is_between(-_EXACT, _EXACT).all())

"""Fewer rows that draw the same picture."""

import numpy as np
import polars as pl

from askew.data.arrays import Flags, Ints

MOST_ROWS = 5000
_BUCKETS = 1000  # about one for each pixel


def thin(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep, of each short stretch of a long series, the highest, lowest and strangest window."""
    if len(rows) <= MOST_ROWS:
        return rows
    row, anomalous = pl.col("row"), pl.col("is_anomaly")
    # Where there is no value, as in a forecast, it is the expected line that must keep its shape.
    drawn = pl.when(pl.col("value").count() > 0).then("value").otherwise("expected")
    picks = (
        rows.with_row_index("row")
        .group_by(bucket=row.cast(pl.Int64) * _BUCKETS // len(rows))
        .agg(
            lowest=row.get(drawn.arg_min().fill_null(0)),
            highest=row.get(drawn.arg_max().fill_null(0)),
            strangest=row.sort_by(anomalous, "score").last(),
        )
        .select("lowest", "highest", "strangest")
    )
    return rows[np.union1d(picks.to_numpy().astype(np.int64), [0, len(rows) - 1])]


def runs(flags: Flags) -> Ints:
    """Give the start and the end, which is excluded, of each run of true flags.

    >>> runs(np.array([True, True, False, True])).tolist()
    [[0, 2], [3, 4]]
    """
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)

"""Fewer rows that draw the same picture."""

import numpy as np
import polars as pl

from askew.data.peaks import peaks, strangeness_of

MOST_ROWS = 5000
_BUCKETS = 1000  # about one for each pixel


def thin(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep, of each short stretch of a long series, the highest, lowest and strangest window."""
    if len(rows) <= MOST_ROWS:
        return rows
    # Where there is no value, as in a forecast, it is the expected line that must keep its shape.
    drawn = rows["value"] if rows["value"].count() else rows["expected"]
    strangeness = strangeness_of(rows["score"].to_numpy(), rows["is_anomaly"].to_numpy())
    return rows[peaks(np.arange(len(rows)), _BUCKETS, drawn.to_numpy(), -drawn.to_numpy(), strangeness)]

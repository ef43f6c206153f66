"""Samples and scores as the tables that users see."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from askew.data.arrays import Array, Ints
from askew.data.enums import words
from askew.v1.detector_pb2 import WindowStatus
from askew.v1.spec_pb2 import Severity

BAND = ("expected", "lower_bound", "upper_bound")


def number_rows(table: pl.DataFrame) -> tuple[Ints, Ints]:
    """Number the distinct rows in sorted order. Return each row's number, and a row for each number."""
    plain = pl.DataFrame([column.alias(str(position)) for position, column in enumerate(table)])
    distinct = plain.with_row_index("example").unique(plain.columns).sort(plain.columns).with_row_index("number")
    numbers = plain.join(distinct, on=plain.columns, how="left", maintain_order="left")["number"]
    return numbers.to_numpy().astype(np.int64), distinct["example"].to_numpy().astype(np.int64)


def time_column(times: Ints, timezone: str = "UTC") -> pl.Series:
    return pl.Series("timestamp", times, pl.Int64).cast(pl.Datetime("ns", timezone))


def score_table(columns: Mapping[str, Array], timezone: str = "UTC") -> pl.DataFrame:
    """Lay out columns that are named as the fields of ReadScoresResponse."""

    def named(column: str, names: Mapping[int, str]) -> pl.Series:
        # The last place is for numbers that only a later release knows.
        known = pl.Series(column, [names.get(number) for number in range(max(names) + 2)], pl.String)
        return known[np.clip(columns[column], 0, len(known) - 1).astype(np.uint32)]

    numbers = ("value", "expected", "lower_bound", "upper_bound", "anomaly_probability", "score")
    return pl.DataFrame(
        [
            time_column(columns["start_unix_nano"], timezone),
            *(pl.Series(name, np.asarray(columns[name], np.float64), nan_to_null=True) for name in numbers),
            pl.Series("is_anomaly", columns["is_anomaly"], pl.Boolean),
            pl.Series("alert", columns["alert"], pl.Boolean),
            named("severity", words(Severity.DESCRIPTOR)),
            named("status", words(WindowStatus.DESCRIPTOR)),
        ]
    )


def forecast_table(
    starts: Ints, band: Array, reasons: Sequence[str], series: Ints, timezone: str = "UTC"
) -> pl.DataFrame:
    """`band` is by column and row. `series` says which of the reasons belongs to each row."""
    return pl.DataFrame(
        [
            time_column(starts, timezone),
            *(pl.Series(name, column, nan_to_null=True) for name, column in zip(BAND, band, strict=True)),
            pl.Series("status", ["no_forecast" if reason else "forecast" for reason in reasons], pl.String).gather(
                series
            ),
            pl.Series("reason", [reason or None for reason in reasons], pl.String).gather(series),
        ]
    )


def beside(ids: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Put the columns that name each row's series before the others. One whose name is taken gets `label_` in front."""
    names = (column.alias(f"label_{column.name}") if column.name in table.columns else column for column in ids)
    return pl.DataFrame([*names, *table.get_columns()])


def label_table(names: Sequence[str], labels: Sequence[Mapping[str, str]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, [one.get(name) or None for one in labels], pl.String) for name in names])

"""Events as columns.

A value is its text. A column of numbers is only a cheaper way to hold it, so 7, 7.0 and "7" are one value.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from askew.data.arrays import Array, Ints
from askew.data.cells import to_text
from askew.data.fields import check_field_name
from askew.data.stacking import fits_doubles, joined
from askew.data.tables import time_column
from askew.data.text import without_empty
from askew.data.wire import fill
from askew.errors import InvalidInput
from askew.v1 import events_pb2

# Python splits a shorter text before polars has made its plan.
_WORTH_A_QUERY = 30_000
_SPLIT = pl.first().str.split("\0").explode()


@dataclass(frozen=True)
class Events:
    """`frame` holds `timestamp`, and then fields of type Int64, Float64 or String, null where a row lacks one."""

    frame: pl.DataFrame
    # The fields that came as joined texts and codes, for those who want their bytes. A part of the rows has none.
    as_sent: Mapping[str, events_pb2.Field] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Array | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            return type(self)(self.frame.filter(pl.Series(rows)))
        return type(self)(self.frame[rows])

    @cached_property
    def times(self) -> Ints:
        return self.frame.to_series().to_numpy().view(np.int64)

    @property
    def fields(self) -> list[pl.Series]:
        return self.frame.get_columns()[1:]

    @classmethod
    def of(cls, times: Ints, columns: Sequence[pl.Series] = ()) -> Self:
        """Take columns of any type. A nested field `timers: {dns: 3}` becomes `timers_dns`."""
        fields = [field for column in columns for field in _flattened(column)]
        names = ["timestamp", *(field.name for field in fields)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidInput(f"There are two fields named {twice!r}. Rename one.")
        return cls(pl.DataFrame([time_column(times), *fields]))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.of(np.empty(0, np.int64))
        return cls(joined([part.frame for part in parts]))

    def in_order(self) -> Self:
        """Sort by time, keeping ties in order."""
        times = self.times
        return self[np.argsort(times, kind="stable")] if (times[1:] < times[:-1]).any() else self

    @classmethod
    def decode(cls, message: events_pb2.Events) -> Self:
        """The message must be sound, as ingest's are."""
        times = pl.Series("timestamp", np.asarray(message.times_unix_nano, np.int64), pl.Datetime("ns", "UTC"))
        as_sent = {field.name: field for field in message.fields if field.codes and not field.texts}
        return cls(pl.DataFrame([times, *map(decode_field, message.fields)]), as_sent)

    def encode(self, into: events_pb2.Events) -> None:
        fill(into, times_unix_nano=self.times)
        for column in self.fields:
            if column.null_count() == len(column):
                continue
            field = into.fields.add(name=column.name)
            if column.dtype == pl.Int64 and not column.has_nulls():
                fill(field, integers=column.to_numpy())
            elif fits_doubles(column):
                fill(field, numbers=column.cast(pl.Float64).to_numpy())
            else:
                texts = to_text(column).fill_null("")
                distinct = texts.unique(maintain_order=True)
                packed = distinct.str.join("\0")[0] + "\0"
                if packed.count("\0") == len(distinct):
                    field.joined_texts = packed
                else:
                    field.texts.extend(distinct.to_list())
                if len(distinct) < len(texts):
                    fill(field, codes=texts.cast(pl.Enum(distinct)).to_physical().to_numpy())


def decode_field(field: events_pb2.Field) -> pl.Series:
    if field.integers:
        return pl.Series(field.name, np.asarray(field.integers, np.int64))
    if field.numbers:
        return pl.Series(field.name, np.asarray(field.numbers), nan_to_null=True)
    if len(packed := field.joined_texts) > _WORTH_A_QUERY:
        texts = pl.Series(field.name, [packed[:-1]], pl.String).to_frame().select(_SPLIT).to_series()
    else:
        texts = pl.Series(field.name, packed.split("\0")[:-1] or field.texts[:], pl.String)
    texts = without_empty(texts)
    return texts[pl.Series(np.asarray(field.codes).view(np.uint32))] if field.codes else texts


def _flattened(column: pl.Series) -> Iterator[pl.Series]:
    check_field_name(column.name)
    if column.dtype == pl.Struct:
        for inner in column.struct.unnest():
            yield from _flattened(inner.alias(f"{column.name}_{inner.name}"))
    elif column.dtype.is_nested():
        wrapped = column.alias("v").to_frame().to_struct(column.name).struct.json_encode()
        yield wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").set(column.is_null(), None)
    elif column.dtype == pl.Float64:
        yield column.fill_nan(None)
    elif column.dtype.is_float():
        # Through text, so that 0.1 does not become 0.10000000149.
        yield column.cast(pl.String).cast(pl.Float64).fill_nan(None)
    elif column.dtype.is_integer() and column.cast(pl.Int64, strict=False).null_count() == column.null_count():
        yield column.cast(pl.Int64)
    else:
        yield without_empty(to_text(column, "numbers or text"))

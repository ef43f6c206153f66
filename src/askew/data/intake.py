"""A table's pieces as samples or events. What holds for the whole table is decided once, however it is cut up."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.cells import to_labels, to_text
from askew.data.columns import Choices, Roles, check_labels, event_roles, sample_roles, time_cells
from askew.data.events import Events
from askew.data.files import TableSource
from askew.data.frames import find_column
from askew.data.local_times import Clock
from askew.data.numbers import NumberReader
from askew.data.spool import decided
from askew.data.text import no_text, without_missing
from askew.data.timestamps import Readings, TimeReader
from askew.errors import InvalidInput

_EXAMPLES, _NAMES_SHOWN = 5000, 10


class Intake:
    """Reads a table once, as samples or as events. A fault may come to light after many rows have been given."""

    def __init__(
        self,
        table: TableSource,
        choices: Choices,
        *,
        lenient: bool = False,
        observe: Callable[[pl.DataFrame], object] = lambda _: None,
    ) -> None:
        """`observe` is shown each piece as it was read. If `lenient`, the table need not have an ignored column."""
        self._table, self._choices, self._lenient, self._observe = table, choices, lenient, observe
        self._times = TimeReader(choices.date_order, choices.time_unit)
        self._clock = Clock(choices.timezone, choices.repeated_hour)
        self._examples: dict[str, pl.Series] = {}
        self._roles, self._has_news = Roles([], None, [], []), True
        self._readers: dict[str, NumberReader | _FieldReader] = {}
        self.empty_values = 0

    def describe(self) -> str:
        """Say which column was taken for what."""
        roles = self._roles
        parts = {"time": roles.time, "metric": [roles.metric] if roles.metric else [], "values": roles.values}
        parts["labels" if roles.values else "fields"] = roles.others
        listed = {
            role: ", ".join(names[:_NAMES_SHOWN]) + ", …" * (len(names) > _NAMES_SHOWN) for role, names in parts.items()
        }
        return "; ".join(f"{role}: {names}" for role, names in listed.items() if names)

    def samples(self) -> Iterator[tuple[pl.DataFrame, Ints]]:
        """Give the columns timestamp (in ns), metric, value and labels, and the table's row for each sample."""
        for times, cells, rows in self._pieces(events=False):
            roles, parts, kept = self._roles, [], []
            labels = [to_labels(cells[name]) for name in roles.others if name in cells]
            for name in (name for name in roles.values if name in cells):
                metrics = (
                    to_labels(cells[roles.metric])
                    if roles.metric
                    else pl.repeat(self._choices.metric or name, len(cells), eager=True)
                )
                part, own = pl.DataFrame([times, metrics.alias("metric"), cells[name].alias("value"), *labels]), rows
                # An empty cell says that there was no measurement, which is no fault.
                if empty := part["value"].null_count():
                    measured = part["value"].is_not_null()
                    part, own, self.empty_values = (
                        part.filter(measured),
                        rows[measured.to_numpy()],
                        self.empty_values + empty,
                    )
                parts.append(part)
                kept.append(own)
            yield pl.concat(parts), np.concatenate(kept)

    def events(self) -> Iterator[tuple[pl.DataFrame, Ints]]:
        """Give the columns timestamp (in ns) and fields, and the table's row for each event."""
        for times, cells, rows in self._pieces(events=True):
            yield pl.DataFrame([times, *Events.of(rows, cells.get_columns()).fields]), rows

    def _pieces(self, *, events: bool) -> Iterator[tuple[pl.Series, pl.DataFrame, Ints]]:
        # From here on, a piece's first column is its time, under a name that no other column can have.
        pieces = decided(self._raw_pieces(), partial(self._select, events=events))
        pieces = decided(pieces, self._read_times)
        pieces = pieces if self._clock.is_utc else decided(pieces, self._place_times)
        first_row = 0
        for piece in decided(pieces, partial(self._read_numbers, events=events)):
            times, *cells = piece.get_columns()
            yield times.alias("timestamp"), pl.DataFrame(cells), np.arange(first_row, first_row + len(piece))
            first_row += len(piece)

    def _raw_pieces(self) -> Iterator[pl.DataFrame]:
        for piece in self._table.pieces():
            self._observe(piece)
            if self._lenient:
                piece = piece.drop({found for name in self._choices.ignore if (found := find_column(piece, [name]))})
            if len(piece):
                yield piece

    def _select(self, piece: pl.DataFrame, first_row: int, last: bool, *, events: bool) -> pl.DataFrame | None:
        """Give the columns their roles, by the first cells that each has."""
        fresh = [column for column in piece if not len(self._examples.get(column.name, ()))]
        self._has_news |= any(column.count() or column.name not in self._examples for column in fresh)
        self._examples |= {column.name: _first_cells(column) for column in fresh}
        # A column that has held only the likes of NA may yet turn out to be a label or a value.
        if not (last or events) and any(one.count() and not len(self._examples[one.name]) for one in fresh):
            return None
        choices = replace(self._choices, ignore=()) if self._lenient else self._choices
        piece = _padded(piece, list(self._examples))
        if self._has_news:
            longest = max(map(len, self._examples.values()))
            examples = pl.DataFrame([one.extend_constant(None, longest - len(one)) for one in self._examples.values()])
            try:
                roles = (event_roles if events else sample_roles)(examples, choices)
            except InvalidInput:
                may_change = self._table.may_gain_columns or not all(map(len, self._examples.values()))
                if last or self._roles.time or not may_change:
                    raise
                return None
            self._has_news = False
            self._change_roles(roles, first_row)
            if not events:
                check_labels(piece, roles, choices)
        roles = self._roles
        names = chain([roles.metric] if roles.metric else [], roles.values, roles.others)
        return pl.DataFrame([time_cells(piece, roles.time).alias(roles.time[0]), *(piece[name] for name in names)])

    def _change_roles(self, roles: Roles, first_row: int) -> None:
        old, self._roles = self._roles, roles
        if old.time and ((old.time, old.metric) != (roles.time, roles.metric) or set(old.values) - set(roles.values)):
            raise InvalidInput(
                f"Columns that first have cells after row {first_row:,} leave it unclear which hold the time, the "
                "metric and the value. Name them with --time and --value, or leave some out with --ignore."
            )

    def _read_times(self, piece: pl.DataFrame, first_row: int, last: bool) -> pl.DataFrame | None:
        if (readings := self._times.read(column := piece.to_series(), first_row, last)) is None:
            return None
        if self._clock.is_utc:
            return piece.with_columns(readings.times)
        return piece.with_columns(pl.struct(times=readings.times, local=readings.local).alias(column.name))

    def _place_times(self, piece: pl.DataFrame, first_row: int, last: bool) -> pl.DataFrame | None:
        times, local = (column := piece.to_series()).struct.unnest()
        instants = Readings(times.alias(column.name), local).placed(self._clock, first_row, last)
        return None if instants is None else piece.with_columns(instants)

    def _read_numbers(self, piece: pl.DataFrame, first_row: int, last: bool, *, events: bool) -> pl.DataFrame | None:
        columns = []
        for name in (name for name in (self._roles.others if events else self._roles.values) if name in piece):
            if name not in self._readers:
                self._readers[name] = _FieldReader(self._table) if events else NumberReader(self._table.decimal)
            columns.append(self._readers[name].read(piece[name], first_row, last))
        read = [column for column in columns if column is not None]
        return piece.with_columns(read) if len(read) == len(columns) else None


class _FieldReader:
    """Text stays as it is written, since 007 and 1.10 may be names, unless all of it is numbers in a local style."""

    def __init__(self, table: TableSource) -> None:
        self._table, self._numbers = table, NumberReader(table.decimal)
        self._is_text, self._is_local = False, table.decimal == "comma"

    def read(self, column: pl.Series, first_row: int, last: bool) -> pl.Series | None:
        if column.dtype != pl.String:
            return column
        plain = column.cast(pl.Float64, strict=False)
        # As numbers they are the same values, and cheaper to hold.
        is_plain = plain.count() == column.count() and to_text(plain).equals(column)
        as_written = plain if is_plain else column
        if self._is_text or self._table.is_text(column.name):
            return as_written
        try:
            # Most text fails within its first cells.
            self._numbers.read(column.head(100), first_row, False)
            numbers = self._numbers.read(column, first_row, last)
        except InvalidInput:
            self._is_text = True
            return as_written
        if not is_plain:
            self._is_text = column.str.contains(r"^0\d+$").any()
            self._is_local |= column.str.contains(",", literal=True).any()
        if (
            self._is_text
            or (last and not self._is_local)
            or (is_plain and numbers is not None and numbers.equals(plain))
        ):
            return as_written
        return numbers if last else None


def _first_cells(column: pl.Series) -> pl.Series:
    cells = column.drop_nulls()
    if cells.dtype == pl.String:
        head = without_missing(cells.head(_EXAMPLES)).drop_nulls()
        cells = head if len(head) else without_missing(cells).drop_nulls()
    return cells.head(_EXAMPLES)


def _padded(piece: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    return pl.DataFrame([piece[name] if name in piece else no_text(len(piece), name) for name in names])

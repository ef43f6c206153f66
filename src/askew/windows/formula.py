"""A value computed from the closed windows of several inputs.

Each input keeps its own clocks. A window exists once any input has closed it, and then waits for the others as it
would for drivers.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import Table, record_type
from askew.data.time import SECOND
from askew.expr.rows import Rows
from askew.specs.inputs import formula_of
from askew.v1.detector_pb2 import WINDOW_STATUS_INPUT_MISSING, WINDOW_STATUS_UNDEFINED, WINDOW_STATUS_ZERO_DENOMINATOR
from askew.v1.spec_pb2 import AGGREGATE_RATE, MonitorSpec
from askew.windows.aggregates import touch
from askew.windows.batch import Batch
from askew.windows.clocks import close_below, enqueue
from askew.windows.closed import Windows
from askew.windows.drivers import Driver
from askew.windows.feed import Feed
from askew.windows.grid import Grid
from askew.windows.groups import is_formula_group
from askew.windows.input import Input
from askew.windows.open import OpenWindows
from askew.windows.records import LOWEST, settings_for


class Formula(OpenWindows):
    def __init__(self, spec: MonitorSpec, grid: Grid) -> None:
        settings = settings_for(spec, grid, spec, own=True)
        super().__init__(list(spec.by), grid, settings, Feed(spec.metric, settings, 0), counted=False)
        self._tree = formula_of(spec)
        self._divisors = [node.args[1] for node in self._tree.walk() if node.op == "divide" and node.args[1].fields]
        self.operands = {
            name: Driver(spec, one, grid, Input(spec, grid, one, own=True, counted=True), self, lags=1)
            for name, one in sorted(spec.inputs.items())
        }
        # The inputs whose rows are the window's samples.
        self._basis = sorted({name for node in self._divisors for name in node.fields} or self.operands)
        # For each input's groups: the formula's group with the same key, or -1.
        self._twins = {name: Table(record_type(group=np.int32), group=-1) for name in self.operands}
        self._tables |= {f"twins{position}": table for position, table in enumerate(self._twins.values())}

    @property
    def divides(self) -> bool:
        return bool(self._divisors)

    def follow(self, batch: Batch) -> None:
        """Take up the groups and windows that the inputs have made of this batch."""
        self.feed.state.now = batch.now
        self._adopt_groups()
        for name, operand in self.operands.items():
            operand.collect(partial(self._close_with, self._twins[name]))

    def report(self, most: int, *, with_movers: bool = False, drivers: tuple[int, int] = (0, 1)) -> Windows:
        rows = super().report(most, drivers=drivers)
        if not len(rows):
            return rows
        readings = {name: one.look_up(rows.groups, rows.windows)[:, 0] for name, one in self.operands.items()}
        table = Rows(pl.DataFrame(readings))
        unknown = np.isnan(list(readings.values()))
        no_data = unknown.all(axis=0)
        values = np.where(no_data, np.nan, table.numbers(self._tree))
        reasons = np.zeros(len(rows), np.int8)
        if (failed := np.isnan(values) & ~no_data).any():
            reasons[failed] = WINDOW_STATUS_UNDEFINED
            for divisor in self._divisors:
                reasons[failed & (table.numbers(divisor) == 0)] = WINDOW_STATUS_ZERO_DENOMINATOR
            reasons[failed & unknown.any(axis=0)] = WINDOW_STATUS_INPUT_MISSING
        counts = sum(self._samples(name, rows, readings[name]) for name in self._basis)
        counts = np.where(np.isnan(values), np.nan, counts).astype(np.float32)
        return replace(rows, values=values, counts=counts, reasons=reasons)

    def hides(self, windows: Ints, groups: Ints | None = None) -> Flags:
        return np.asarray(np.any([operand.input.hides(windows) for operand in self.operands.values()], axis=0))

    def spare(self) -> Flags:
        return self._also_in_inputs(super().spare(), Input.spare)

    def silent(self) -> Flags:
        return self._also_in_inputs(super().silent(), Input.silent)

    def retire_early(self, count: int) -> Ints:
        """The inputs close its windows, so theirs retire along with its groups, and never alone."""
        chosen = super().retire_early(count)
        for name, operand in self.operands.items():
            operand.input.groups.rows["last_filled"][np.isin(self._twins[name].rows["group"], chosen)] = LOWEST
        return chosen

    def keep(self, kept: Ints) -> None:
        """Call this once the inputs have dropped their own."""
        self._keep_groups(kept, pooled=True)
        for table in self._twins.values():
            table.keep(kept[:0])
        self._adopt_groups()

    def save(self, prefix: str) -> dict[str, Array]:
        saved = super().save(prefix)
        for position, operand in enumerate(self.operands.values()):
            saved |= operand.save(f"{prefix}.input{position}")
        return saved

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        super().load(prefix, saved)
        for position, operand in enumerate(self.operands.values()):
            operand.load(f"{prefix}.input{position}", saved)

    def _also_in_inputs(self, flags: Flags, of_input: Callable[[Input], Flags]) -> Flags:
        for name, operand in self.operands.items():
            twins = self._twins[name].rows["group"][~of_input(operand.input)]
            flags[twins[twins >= 0]] = False
        return flags

    def _close_with(self, twins: Table, closed: Windows) -> None:
        assert closed.counts is not None
        groups, filled = twins.rows["group"][closed.groups].astype(np.int64), ~np.isnan(closed.counts)
        _mark(*self._arrays()[2:], self._cells.reserve(len(closed)), groups, closed.windows, filled)

    def _samples(self, name: str, rows: Windows, values: Floats) -> Floats:
        operand = self.operands[name]
        if operand.input.settings.aggregate == AGGREGATE_RATE:
            # What stands behind a counter's rate is its increase, however often it was read.
            seconds = (self._grid.starts(rows.windows + 1) - self._grid.starts(rows.windows)) / SECOND
            return np.asarray(np.round(np.nan_to_num(values) * seconds))
        return operand.counts(rows.groups, rows.windows)

    def _adopt_groups(self) -> None:
        inputs = [operand.input.keys for operand in self.operands.values()]
        twins = list(self._twins.values())
        fresh = [key for keys, table in zip(inputs, twins, strict=True) for key in keys.keys[len(table) :]]
        for keys, table in zip(inputs, twins, strict=True):
            table.grow(len(keys))
        for key in fresh:
            if is_formula_group(key, [keys.numbers for keys in inputs]):
                number = self.keys.number(key)
                for keys, table in zip(inputs, twins, strict=True):
                    if key in keys.numbers:
                        table.rows["group"][keys.numbers[key]] = number
        self._start_groups(pooled=True)


@kernel
def _mark(
    feed: Record,
    groups: Records,
    queue: Records,
    series: Records,
    cells: Records,
    twins: Ints,
    windows: Ints,
    filled: Flags,
) -> None:
    """Close the windows that an input has closed. One that had rows gets a cell, which keeps its group awake."""
    for row in range(len(twins)):
        number, window = twins[row], windows[row]
        if number < 0 or window < groups[number].reported:
            continue
        if filled[row]:
            groups[number].cell_count += touch(cells, series[number], window)
        close_below(feed, groups, queue, number, window + 1)
        # A group that had fallen asleep may have closed this window before any input filled it.
        enqueue(feed, groups, queue, number)

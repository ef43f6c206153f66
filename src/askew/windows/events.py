"""Events as samples: a group, a time and a value for each."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from askew.data.arrays import Array, Floats, Ints
from askew.data.cells import to_text
from askew.data.events import Events
from askew.data.samples import Samples
from askew.data.state import pack_json, unpack_json
from askew.expr import Kind
from askew.expr.rows import Rows
from askew.specs.inputs import TOTALS, InputSpec, condition_of, field_of, own_inputs
from askew.v1.spec_pb2 import AGGREGATE_COUNT, AGGREGATE_DISTINCT, MonitorSpec
from askew.windows.groups import GroupKeys, Key
from askew.windows.hash_index import HashIndex
from askew.windows.hashing import codes_of, hash_keys, hash_rows


class EventReader:
    """An event that does not count has the value NaN. It still tells its group's time."""

    def __init__(self, monitor: MonitorSpec, spec: InputSpec, keys: GroupKeys) -> None:
        self._by, self._timezone, self._keys, self._aggregate = list(monitor.by), monitor.timezone, keys, spec.aggregate
        self._where, self._field = condition_of(spec), field_of(spec)
        self._fields = self._field.fields if self._field else []
        # A driver from another stream is joined on the fields that it has.
        self._needs_by = any(spec.events == own.events for own in own_inputs(monitor))
        # A group with no failures has a count of zero to learn from, unless `where` is what picks the groups.
        picks_groups = self._where is not None and not set(self._by).isdisjoint(self._where.fields)
        self._any_event_starts_a_group = spec.aggregate in TOTALS and not picks_groups
        self._index = HashIndex()
        self._wanted: Array | None = None
        # Events by the field that they lacked, or had in a form that could not be read.
        self.missing: Counter[str] = Counter()
        self.mistyped: Counter[str] = Counter()
        # The events of the last reading whose group found no room.
        self.left_out = 0

    def confine(self, keys: Sequence[Key]) -> None:
        """Start no groups but these, and those that lack a label and so may serve them."""
        self._wanted = hash_keys(keys)

    def read(self, events: Events, times: Ints, room: int = sys.maxsize) -> Samples:
        """Give the events that belong to a group, whose number is their `series`. New groups are added to the keys."""
        frame, present = events.frame, set(events.frame.columns)
        every = Rows(frame, self._timezone)
        chosen, matches = every, np.ones(len(frame), np.bool_)
        if self._where is not None:
            matches = every.holds(self._where)
            mask, needed = pl.Series(matches), present.intersection(["timestamp", *self._fields])
            chosen = Rows(pl.DataFrame([frame[name].filter(mask) for name in needed]), self._timezone)
        values = np.full(len(frame), np.nan)
        values[matches] = self._values(chosen)

        nulls = pl.Series([None], dtype=pl.String).new_from_index(0, len(frame))
        labels = [to_text(frame[name]) if name in present else nulls for name in self._by]
        hashes, absent = hash_rows(labels, len(frame))
        partial, unplaced = np.asarray(absent.any(axis=0)), Counter[str]()
        starters = np.ones_like(matches) if self._any_event_starts_a_group else ~np.isnan(values)
        if self._needs_by:
            starters &= ~partial
            unplaced.update(dict(zip(self._by, (absent & matches).sum(axis=1).tolist(), strict=True)))
        # A union keeps the larger count, so a field that is read twice is counted once.
        self.missing += every.missing | chosen.missing | unplaced
        self.mistyped += every.mistyped | chosen.mistyped

        groups = self._index.find(hashes)
        strangers = np.flatnonzero(starters & (groups < 0))
        if self._wanted is not None:
            strangers = strangers[np.isin(hashes[strangers], self._wanted) | partial[strangers]]
        if len(strangers) and room:
            groups = self._start_groups(labels, hashes, strangers, room)
        self.left_out = int(np.count_nonzero(groups[strangers] < 0))
        return Samples(groups, times, values)[groups >= 0]

    def keep(self, kept: Ints) -> None:
        self._index = HashIndex(self._index.hashes[kept])

    def save(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}.bad_fields": pack_json([self.missing, self.mistyped])}

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        self.missing, self.mistyped = map(Counter, unpack_json(saved[f"{prefix}.bad_fields"]))
        self._index = HashIndex(hash_keys(self._keys.keys))

    def _values(self, rows: Rows) -> Floats:
        if self._field is None:
            return np.ones(len(rows.frame))
        numeric = self._field.kind in (Kind.NUMBER, Kind.CONDITION)
        if numeric or self._aggregate not in (AGGREGATE_COUNT, AGGREGATE_DISTINCT):
            return rows.numbers(self._field)
        return codes_of(rows.texts(self._field))

    def _start_groups(self, labels: list[pl.Series], hashes: Array, starters: Ints, room: int) -> Ints:
        """Add the groups of these rows, in order of first appearance, and give every row's group anew."""
        firsts, known = np.sort(starters[np.unique(hashes[starters], return_index=True)[1]])[:room], len(self._keys)
        is_first = pl.Series(np.bincount(firsts, minlength=len(hashes)) > 0)
        columns = [column.filter(is_first).to_list() for column in labels]
        for key in zip(*columns, strict=True) if labels else [()]:
            self._keys.number(tuple(label or "" for label in key))
        self._index.add(hashes[firsts])
        groups = self._index.find(hashes)
        # Had they come in an earlier batch, the rows before a group's first would not have found it.
        new = np.flatnonzero(groups >= known)
        groups[new[new < firsts[groups[new] - known]]] = -1
        return groups

"""Events as samples: a group, a time and a value for each."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.cells import to_text
from askew.data.events import Events
from askew.data.samples import Samples
from askew.expr import Kind
from askew.expr.rows import Rows
from askew.specs.inputs import TOTALS, InputSpec, condition_of, field_of, own_inputs
from askew.v1.spec_pb2 import AGGREGATE_COUNT, AGGREGATE_DISTINCT, MonitorSpec
from askew.windows.groups import GroupKeys, Key
from askew.windows.hashing import codes_of, hash_rows


class EventReader:
    """An event that does not count has the value NaN. It still tells its group's time."""

    def __init__(self, monitor: MonitorSpec, spec: InputSpec, keys: GroupKeys) -> None:
        self._by, self._timezone, self._keys, self._aggregate = list(monitor.by), monitor.timezone, keys, spec.aggregate
        self._where, self._field = condition_of(spec), field_of(spec)
        # A driver from another stream is joined on the fields that it has.
        self._needs_by = any(spec.events == own.events for own in own_inputs(monitor))
        # A group with no failures has a count of zero to learn from, unless `where` is what picks the groups.
        picks_groups = self._where is not None and not set(self._by).isdisjoint(self._where.fields)
        self._any_event_starts_a_group = spec.aggregate in TOTALS and not picks_groups
        # The hashes of the keys in rising order, and their groups.
        self._hashes, self._groups = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        self._wanted: Array | None = None
        # Events by the field that they lacked, or had in a form that could not be read.
        self.missing: Counter[str] = Counter()
        self.mistyped: Counter[str] = Counter()

    def confine(self, keys: Sequence[Key]) -> None:
        """Start no groups but these, and those that lack a label and so may serve them."""
        self._wanted = _hash_keys(keys)

    def read(self, events: Events) -> Samples:
        """Give the events that belong to a group, whose number is their `series`. New groups are added to the keys."""
        every = Rows(events.frame, self._timezone)
        chosen, matches = every, np.ones(len(events), np.bool_)
        if self._where is not None:
            matches = every.holds(self._where)
            needed = set(events.frame.columns).intersection(["timestamp", *(self._field.fields if self._field else ())])
            chosen = Rows(events.frame.select(needed).filter(pl.Series(matches)), self._timezone)
        values = np.full(len(events), np.nan)
        values[matches] = self._values(chosen)

        labels = [_texts(events.frame, name) for name in self._by]
        placeable, unplaced = np.ones(len(events), np.bool_), Counter[str]()
        for column in labels if self._needs_by else ():
            if column.has_nulls():
                absent = column.is_null().to_numpy()
                placeable &= ~absent
                unplaced[column.name] = int(np.count_nonzero(absent & matches))
        # A union keeps the larger count, so a field that is read twice is counted once.
        self.missing += every.missing | chosen.missing | unplaced
        self.mistyped += every.mistyped | chosen.mistyped
        groups = self._number(labels, placeable if self._any_event_starts_a_group else placeable & ~np.isnan(values))
        return Samples(groups, events.times, values)[groups >= 0]

    def save(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}.bad_fields": np.frombuffer(json.dumps([self.missing, self.mistyped]).encode(), np.uint8)}

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        self.missing, self.mistyped = map(Counter, json.loads(bytes(saved[f"{prefix}.bad_fields"])))
        self._hashes, self._groups = self._hashes[:0], self._groups[:0]

    def _values(self, rows: Rows) -> Floats:
        if self._field is None:
            return np.ones(len(rows.frame))
        numeric = self._field.kind in (Kind.NUMBER, Kind.CONDITION)
        if numeric or self._aggregate not in (AGGREGATE_COUNT, AGGREGATE_DISTINCT):
            return rows.numbers(self._field)
        return codes_of(rows.texts(self._field))

    def _number(self, labels: list[pl.Series], starters: Flags) -> Ints:
        """Give each row's group, or -1 if it has none yet. Only `starters` make new ones."""
        hashes = hash_rows(labels, len(starters))
        groups, known = self._find(hashes), len(self._keys)
        strangers = np.flatnonzero(starters & (groups < 0))
        if self._wanted is not None:
            partial = np.any([column.gather(strangers).is_null().to_numpy() for column in labels], axis=0)
            strangers = strangers[np.isin(hashes[strangers], self._wanted) | partial]
        if not len(strangers):
            return groups
        firsts = np.sort(strangers[np.unique(hashes[strangers], return_index=True)[1]])
        columns = [column.gather(firsts).fill_null("").to_list() for column in labels]
        for key in zip(*columns, strict=True) if labels else [()]:
            self._keys.number(key)
        groups = self._find(hashes)
        # Had they come in an earlier batch, the rows before a group's first would not have found it.
        new = np.flatnonzero(groups >= known)
        groups[new[new < firsts[groups[new] - known]]] = -1
        return groups

    def _find(self, hashes: Array) -> Ints:
        if fresh := self._keys.keys[len(self._groups) :]:
            own = _hash_keys(fresh)
            order = np.argsort(own)
            places = np.searchsorted(self._hashes, own[order])
            self._hashes = np.insert(self._hashes, places, own[order])
            self._groups = np.insert(self._groups, places, len(self._groups) + order)
        if not len(self._groups):
            return np.full(len(hashes), -1)
        places = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        return np.where(self._hashes[places] == hashes, self._groups[places], -1)


def _hash_keys(keys: Sequence[Key]) -> Array:
    return hash_rows((pl.Series(column, dtype=pl.String) for column in zip(*keys, strict=True)), len(keys))


def _texts(frame: pl.DataFrame, name: str) -> pl.Series:
    if name not in frame.columns:
        return pl.Series(name, [None], pl.String).new_from_index(0, len(frame))
    return to_text(frame[name]).alias(name)

"""Works out, a column at a time, all that a rule needs of each event and that the event settles alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, or_

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags
from askew.data.cells import to_text
from askew.data.events import Events
from askew.expr import Kind
from askew.expr.rows import Rows
from askew.expr.tree import plain_field
from askew.rules import carried
from askew.rules.journal import Arrivals
from askew.rules.plan import Plan
from askew.rules.records import EVENT
from askew.specs.rules import Source, source_of
from askew.v1.events_pb2 import Field
from askew.windows.hashing import codes_of

# Every shard of a rule sees every event, and so has the same of these.
SHARED_COUNTS = ("events", "late", "no_actor")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    mistyped: Counter[str] = field(default_factory=Counter)

    def keep_shared(self) -> None:
        self.counts = Counter({name: self.counts[name] for name in SHARED_COUNTS})


def prepare(plan: Plan, source: Source, events: Events, voices: Array, tally: Tally) -> Arrivals:
    """Keep the events that matter to the rule, in their order."""
    readings, sent = [Rows(events.frame, plan.spec.timezone)], events.as_sent

    def go_on_with(frame: pl.DataFrame) -> Rows:
        nonlocal sent
        sent = {}
        readings.append(Rows(frame, plan.spec.timezone))
        return readings[-1]

    rows, kept = readings[0], np.arange(len(events))

    def keep(wanted: Flags) -> None:
        nonlocal rows, kept
        if not wanted.all():
            # Column by column, as a frame would hand so little work to another thread.
            chosen = pl.Series(wanted)
            rows, kept = go_on_with(pl.DataFrame([column.filter(chosen) for column in rows.frame])), kept[wanted]

    if plan.fields:
        rows = go_on_with(rows.frame.with_columns(rows.column(node).alias(name) for name, node in plan.fields.items()))
    if plan.where and source == source_of(plan.spec):
        keep(rows.holds(plan.where))
    passed = np.zeros(len(events), np.int64)
    for bit, (own_source, parts) in enumerate(plan.filters):
        if own_source == source:
            holds = reduce(and_, map(rows.holds, parts), np.True_)
            passed[kept if len(kept) < len(events) else slice(None)] |= holds * np.int64(1 << bit)
    if not plan.strict:
        keep((passed.take(kept) if len(kept) < len(events) else passed) != 0)
    keys = _keys(plan, rows, sent)
    if not (named := reduce(and_, (key.sizes > 0 for key in keys), np.ones(len(kept), np.bool_))).all():
        tally.counts["no_actor"] += int(np.count_nonzero(~named))
        keep(named)
        keys = _keys(plan, rows, sent)
    if shard := plan.shard:
        whole = np.full(len(kept), shard.number == 0)
        keep(shard.has_rows(_actors(plan, rows), len(kept)) if plan.is_divisible else whole)
        keys = _keys(plan, rows, sent)

    arrivals = _lay_out(plan, rows, keys, sent)
    for name, column in (("time", events.times), ("passed", passed), ("voice", voices)):
        arrivals.events[name] = column.take(kept) if len(kept) < len(events) else column
    arrivals.events["source"] = plan.sources.index(source)
    # A field that is read at several stages is counted at the first, which sees the most rows.
    if any(reading.missing or reading.mistyped for reading in readings):
        tally.missing += reduce(or_, (reading.missing for reading in readings))
        tally.mistyped += reduce(or_, (reading.mistyped for reading in readings))
    return arrivals


def _actors(plan: Plan, rows: Rows) -> list[pl.Series]:
    return [to_text(rows.column(plain_field((name,)))) for name in plan.spec.by]


def _keys(plan: Plan, rows: Rows, sent: Mapping[str, Field]) -> list[carried.Cells]:
    return list(map(carried.text_cells, _actors(plan, rows), map(sent.get, plan.spec.by)))


def _lay_out(plan: Plan, rows: Rows, keys: list[carried.Cells], sent: Mapping[str, Field]) -> Arrivals:
    count, (_, *fields) = len(rows.frame), rows.frame.get_columns()
    events, values = np.zeros(count, EVENT), np.full((count, plan.width), np.nan)
    if not count:
        return Arrivals(events, values.reshape(-1), np.empty(0, np.uint8))
    for node, place in plan.operands.items():
        is_text = node.kind == Kind.TEXT
        values[:, place] = codes_of(rows.texts(node), empty_is_null=False) if is_text else rows.numbers(node)
    others = [carried.field_cells(one, sent.get(one.name)) for one in fields if one.name not in plan.spec.by]
    return Arrivals(events, values.reshape(-1), carried.pack(keys, others, events))

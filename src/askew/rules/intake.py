"""Works out, a column at a time, all that a rule needs of each event and that the event settles alone."""

import io
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from askew.data.arrays import Array, Floats, Ints
from askew.data.cells import to_text
from askew.data.events import Events
from askew.data.kernel import kernel
from askew.expr import Kind, Node
from askew.expr.rows import Rows
from askew.rules.journal import Arrivals, copy_bytes
from askew.rules.plan import Plan
from askew.rules.pools import mix_bytes
from askew.rules.records import EVENT
from askew.specs.rules import Source, source_of

LONGEST_CARRIED = 200


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    mistyped: Counter[str] = field(default_factory=Counter)


def prepare(plan: Plan, source: Source, events: Events, voices: Array, tally: Tally) -> Arrivals:
    """Keep the events that matter to the rule, in their order."""
    readings = [Rows(events.frame, plan.spec.timezone)]

    def go_on_with(frame: pl.DataFrame) -> Rows:
        readings.append(Rows(frame, plan.spec.timezone))
        return readings[-1]

    rows = readings[0]
    if plan.fields:
        rows = go_on_with(rows.frame.with_columns(rows.column(node).alias(name) for name, node in plan.fields.items()))
    if plan.where and source == source_of(plan.spec) and not (wanted := rows.holds(plan.where)).all():
        rows, voices = go_on_with(rows.frame.filter(pl.Series(wanted))), voices[wanted]
    passed = np.zeros(len(voices), np.int64)
    for bit, (own_source, parts) in enumerate(plan.filters):
        if own_source == source:
            passed |= np.logical_and.reduce([rows.holds(part) for part in parts], initial=True).astype(np.int64) << bit
    keys = [to_text(rows.column(Node("field", Kind.ANY, path=(name,)))).alias(name) for name in plan.spec.by]
    wanted = (passed != 0) | plan.strict
    for key in keys:
        lacking = wanted & ~key.ne("").fill_null(False).to_numpy()
        tally.counts["no_actor"] += int(np.count_nonzero(lacking))
        wanted &= ~lacking
    if not wanted.all():
        chosen = pl.Series(wanted)
        rows, keys = go_on_with(rows.frame.filter(chosen)), [key.filter(chosen) for key in keys]
        passed, voices = passed[wanted], voices[wanted]

    arrivals = _lay_out(plan, rows, keys)
    arrivals.events["passed"], arrivals.events["voice"] = passed, voices
    arrivals.events["source"] = plan.sources.index(source)
    # A field that is read at several stages is counted at the first, which sees the most rows.
    tally.missing += reduce(or_, (reading.missing for reading in readings))
    tally.mistyped += reduce(or_, (reading.mistyped for reading in readings))
    return arrivals


def _lay_out(plan: Plan, rows: Rows, keys: list[pl.Series]) -> Arrivals:
    count, (times, *fields) = len(rows.frame), rows.frame.get_columns()
    events, values = np.zeros(count, EVENT), np.full((count, plan.width), np.nan)
    if not count:
        return Arrivals(events, values.reshape(-1), np.empty(0, np.uint8))
    events["time"] = times.to_physical().to_numpy()
    for node, place in plan.operands.items():
        values[:, place] = _fingerprints(rows.texts(node)) if node.kind == Kind.TEXT else rows.numbers(node)
    key_text, key_ends = _json_lines(keys, count)
    rest, rest_ends = _json_lines([_shortened(one) for one in fields if one.name not in plan.spec.by], count)
    text = np.empty(len(key_text) + len(rest), np.uint8)
    _interleave(events, key_text, key_ends, rest, rest_ends, text)
    return Arrivals(events, values.reshape(-1), text)


def _shortened(column: pl.Series) -> pl.Series:
    is_long = column.dtype == pl.String and (column.str.len_bytes() > LONGEST_CARRIED).any()
    return column.str.head(LONGEST_CARRIED) if is_long else column


def _json_lines(columns: list[pl.Series], count: int) -> tuple[Array, Ints]:
    """Return a JSON object for each row, as one run of bytes, and where each ends."""
    buffer = io.BytesIO()
    if columns:
        pl.DataFrame(columns).write_ndjson(buffer)
    else:
        buffer.write(b"{}\n" * count)
    text = np.frombuffer(buffer.getbuffer(), np.uint8)
    return text, np.flatnonzero(text == ord("\n")) + 1


def _fingerprints(texts: pl.Series) -> Floats:
    """Polars' own hash may change between releases, and these are saved."""
    fingerprints = np.empty(len(texts))
    _fingerprint(*_json_lines([texts.alias("")], len(texts)), fingerprints)
    fingerprints[texts.is_null().to_numpy()] = np.nan
    return fingerprints


@kernel
def _fingerprint(text: Array, ends: Ints, fingerprints: Floats) -> None:
    start = 0
    for row in range(len(ends)):
        # A double holds 53 bits and a sign.
        fingerprints[row] = mix_bytes(0, text, start, ends[row] - start) >> 10
        start = ends[row]


@kernel
def _interleave(events: Array, keys: Array, key_ends: Ints, rest: Array, rest_ends: Ints, text: Array) -> None:
    key = other = 0
    for row in range(len(events)):
        event = events[row]
        event.text, event.key_size = key + other, key_ends[row] - key
        copy_bytes(keys, key, text, event.text, event.key_size)
        copy_bytes(rest, other, text, event.text + event.key_size, rest_ends[row] - other)
        key, other = key_ends[row], rest_ends[row]
        event.size = key + other - event.text

"""What a monitor reads: a metric, events, a formula over either, or a combination; and its drivers."""

import hashlib
import re
from typing import NamedTuple

from askew.data.enums import word, words
from askew.data.selector import names_end_with
from askew.errors import suggest
from askew.expr import Kind, Node, parse
from askew.specs.problems import inside, require, require_distinct, require_known_enums
from askew.v1 import spec_pb2 as pb
from askew.v1.spec_pb2 import DriverSpec, MonitorSpec

InputSpec = MonitorSpec | DriverSpec

MOST_DRIVERS = 16
# The digits of a percentile's name are the decimals of its share: p05, p50, p999.
PERCENTILES = {
    number: float(f"0.{name[1:]}") for number, name in words(pb.Aggregate.DESCRIPTOR).items() if name[1:].isdecimal()
}
SPELLINGS = {"p1": "p01", "p5": "p05", "p99.9": "p999"}
# These are 0 in an empty window.
TOTALS = (pb.AGGREGATE_SUM, pb.AGGREGATE_COUNT, pb.AGGREGATE_DISTINCT)
INPUT_KEYS = ("metric", "events", "where", "field", "aggregate", "across")
BUCKET_LABELS = ("gt", "le")
_LONGEST_NAME = 120

_ACROSS = {
    pb.AGGREGATE_MEAN: pb.ACROSS_MEAN,
    pb.AGGREGATE_LAST: pb.ACROSS_MEAN,
    pb.AGGREGATE_SUM: pb.ACROSS_SUM,
    pb.AGGREGATE_COUNT: pb.ACROSS_SUM,
    pb.AGGREGATE_RATE: pb.ACROSS_SUM,
    pb.AGGREGATE_MIN: pb.ACROSS_MIN,
    pb.AGGREGATE_MAX: pb.ACROSS_MAX,
}


class InputSource(NamedTuple):
    """A metric, or a stream of events."""

    name: str
    is_stream: bool


def source_of(spec: InputSpec) -> InputSource:
    return InputSource(spec.events or spec.metric, bool(spec.events))


def own_inputs(spec: MonitorSpec) -> list[InputSpec]:
    """List what the monitored value is made from."""
    return [spec.inputs[name] for name in sorted(spec.inputs)] or [spec]


def all_inputs(spec: MonitorSpec) -> list[InputSpec]:
    return [*own_inputs(spec), *spec.drivers]


def sources_of(spec: MonitorSpec) -> list[InputSource]:
    return list(dict.fromkeys(map(source_of, all_inputs(spec))))


def may_be_silent(spec: InputSpec) -> bool:
    return isinstance(spec, DriverSpec) and spec.missing == pb.MISSING_ZERO


def is_bucketed(spec: InputSpec) -> bool:
    """Say whether it is a percentile of a histogram, whose samples count measurements."""
    return spec.aggregate in PERCENTILES and not spec.events and names_end_with(spec.metric, "_bucket")


def is_sketched(spec: InputSpec) -> bool:
    return (spec.aggregate in PERCENTILES and not is_bucketed(spec)) or spec.aggregate == pb.AGGREGATE_DISTINCT


def is_pooled(spec: InputSpec) -> bool:
    """Say whether all rows of a group are taken together, and not series by series."""
    return bool(spec.events) or is_sketched(spec) or is_bucketed(spec)


def condition_of(spec: InputSpec) -> Node | None:
    return parse(spec.where, Kind.CONDITION) if spec.where else None


def field_of(spec: InputSpec) -> Node | None:
    """A single word is a field's name, even if SQL reserves it."""
    text = f'"{spec.field}"' if re.fullmatch(r"[^\W\d]\w*", spec.field) else spec.field
    if not text:
        return None
    tree = parse(text)
    any_kind = spec.aggregate in (pb.AGGREGATE_COUNT, pb.AGGREGATE_DISTINCT)
    return tree if any_kind or tree.kind == Kind.CONDITION else parse(text, Kind.NUMBER)


def formula_of(spec: MonitorSpec) -> Node:
    return parse(spec.value, Kind.NUMBER)


def complete_inputs(spec: MonitorSpec) -> None:
    if spec.metrics:
        _complete_combination(spec)
    if spec.inputs or spec.value:
        _complete_formula(spec)
    else:
        _complete_input(spec)
    countable = spec.aggregate != pb.AGGREGATE_LAST
    require(countable or not spec.min_samples, "min_samples", "means nothing for `last`, which takes one sample.")
    _complete_drivers(spec)
    split = any(map(is_bucketed, all_inputs(spec))) and set(spec.by) & set(BUCKET_LABELS)
    require(not split, "by", "cannot name a histogram's bounds: a percentile is taken over all its buckets.")


def _complete_input(spec: InputSpec) -> None:
    require_known_enums(spec)
    if spec.events:
        _complete_events(spec)
    else:
        require(spec.metric, "metric", "is missing. Name a metric, or a stream under `events`.")
        for key in ("where", "field"):
            require(not getattr(spec, key), key, "applies to `events`, and not to a metric.")
        spec.aggregate = spec.aggregate or pb.AGGREGATE_MEAN
    if is_pooled(spec):
        require(not spec.across, "across", "does not apply: this is taken over all rows of a group at once.")
    else:
        spec.across = spec.across or _ACROSS[spec.aggregate]
    if isinstance(spec, DriverSpec):
        spec.missing = spec.missing or pb.MISSING_UNKNOWN


def _complete_events(spec: InputSpec) -> None:
    spec.aggregate = spec.aggregate or (pb.AGGREGATE_MEAN if spec.field else pb.AGGREGATE_COUNT)
    aggregate = word(pb.Aggregate, spec.aggregate)
    require(spec.aggregate != pb.AGGREGATE_RATE, "aggregate", "rate is for counters. For events, use count or sum.")
    require(
        spec.field or spec.aggregate == pb.AGGREGATE_COUNT, "field", f"is missing. Say what to take the {aggregate} of."
    )
    with inside("where"):
        condition_of(spec)
    with inside("field"):
        field_of(spec)
    subject = ".".join(filter(None, [spec.events, spec.field])) + f" where {spec.where}" * bool(spec.where)
    name = f"{aggregate}({_shortened(subject)})"
    require(spec.metric in ("", name), "metric", "cannot stand beside `events`.")
    spec.metric = name


def _shortened(text: str) -> str:
    """Fit a name on a line, and keep it apart from others that begin alike."""
    line = " ".join(text.split())
    if len(line) <= _LONGEST_NAME:
        return line
    return f"{line[: _LONGEST_NAME - 12]}... {hashlib.sha256(line.encode()).hexdigest()[:8]}"


def _complete_part(spec: MonitorSpec, part: DriverSpec) -> None:
    """Complete one of several inputs, for which the monitor's `aggregate` and `across` are defaults."""
    part.aggregate = part.aggregate or spec.aggregate
    if not is_pooled(part):
        part.across = part.across or spec.across
    _complete_input(part)


def _complete_formula(spec: MonitorSpec) -> None:
    require_known_enums(spec)
    require(spec.inputs, "inputs", "is missing. Name the metrics or events that `value` is computed from.")
    require(spec.value, "value", "is missing. Give a formula over the inputs, such as errors / requests.")
    require(len(spec.inputs) <= MOST_DRIVERS, "inputs", f"may name at most {MOST_DRIVERS}.")
    require(spec.metric in ("", spec.name), "metric", "cannot stand beside `inputs`.")
    for key in ("events", "where", "field"):
        require(not getattr(spec, key), key, "cannot stand beside `inputs`. Set it on an input.")
    with inside("value"):
        used = formula_of(spec).fields
    names = sorted(spec.inputs)
    for name in used:
        require(name in names, "value", f"there is no input {name!r}. {suggest(name, names)}")
    for name in names:
        with inside("inputs"):
            require(name in used, name, "is not used in `value`. Remove it, or list it under `drivers`.")
        with inside("inputs", name):
            _complete_part(spec, spec.inputs[name])
    steady = not all(map(may_be_silent, spec.inputs.values()))
    require(steady, "inputs", "cannot all have `missing: zero`. One must send steadily, to tell the time.")
    spec.metric, spec.aggregate, spec.across = spec.name, pb.AGGREGATE_UNSPECIFIED, pb.ACROSS_UNSPECIFIED


def _complete_combination(spec: MonitorSpec) -> None:
    """The first of several metrics is windowed as the monitor's own, and the rest are joined to it as drivers are."""
    require_known_enums(spec)
    require(2 <= len(spec.metrics) <= MOST_DRIVERS, "metrics", f"must list from 2 to {MOST_DRIVERS}.")
    for position, one in enumerate(spec.metrics):
        with inside("metrics", position):
            _complete_part(spec, one)
            require(position or not may_be_silent(one), "missing", "cannot be set on the first metric.")
    require_distinct("metrics", [one.metric for one in spec.metrics])
    first, *others = spec.metrics
    for key in ("metric", "events", "where", "field"):
        require(getattr(spec, key) in ("", getattr(first, key)), key, "cannot stand beside `metrics`.")
    require(not (spec.inputs or spec.value), "inputs", "and `value` cannot stand beside `metrics`.")
    require(list(spec.drivers) in ([], others), "drivers", "cannot stand beside `metrics`. List them there.")
    for key in INPUT_KEYS:
        setattr(spec, key, getattr(first, key))
    spec.ClearField("drivers")
    spec.drivers.extend(others)


def _complete_drivers(spec: MonitorSpec) -> None:
    require(len(spec.drivers) <= MOST_DRIVERS, "drivers", f"may list at most {MOST_DRIVERS} metrics.")
    for position, driver in enumerate(spec.drivers):
        with inside("drivers", position):
            _complete_input(driver)
            require(driver.metric != spec.metric, "metric", "is the monitored metric, which cannot explain itself.")
    require_distinct("drivers", [driver.metric for driver in spec.drivers])

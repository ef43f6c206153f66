"""A training job's shares of groups. A worker reads its own share's history from ingest, and fits it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from askew.data.samples import Labels, MetricSamples, Samples
from askew.data.selector import NAME_LABEL, sole_name
from askew.data.spellings import labels_in, metric_in, series_in
from askew.data.time import stamp
from askew.data.wire import fill
from askew.errors import InvalidInput, NotFound, suggest
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.specs.inputs import (
    InputSpec,
    all_inputs,
    field_of,
    is_bucketed,
    is_sketched,
    may_be_silent,
    own_inputs,
    source_of,
    sources_of,
)
from askew.training.history import completion, metrics_of, stored_windows
from askew.training.versions import fit_groups
from askew.v1.feedback_pb2 import Feedback
from askew.v1.ingest_pb2 import DescribeStreamResponse, ListSeriesRequest, ReadEventsRequest, ReadSamplesRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid, Windows
from askew.windows.drivers import project
from askew.windows.groups import GroupKeys, Key, is_formula_group, key_of, labels_of
from askew_modeler.extents import describe, rows_between

if TYPE_CHECKING:
    from askew.data.events import Events

_WINDOWS_PER_SHARE = 4_000_000
_MOST_GROUPS_PER_SHARE = 4096
# Percentiles and distinct counts take memory for each row until their window closes.
_SKETCHED_ROWS_PER_SLICE = 2_000_000
_READ_SECONDS = 3600


@dataclass(frozen=True)
class Span:
    start: int
    complete: int  # windows that end by this time are fitted
    until: int  # the end of the window of the newest sample


@dataclass(frozen=True)
class Share:
    ingest_address: str
    spec: bytes
    span: Span
    keys: Sequence[Key]
    slices: int  # the parts of the span that are read, and windowed, one after another
    series: Mapping[str, Mapping[int, Labels]]  # by metric and handle
    open_incidents: Mapping[Key, int]
    feedback: Sequence[bytes]


class _Listing(NamedTuple):
    handles: dict[Key, list[int]]
    labels: set[str]  # the names of all that the metric has
    buckets: dict[int, Labels]  # by handle. A histogram's series need every label, and others only those of `by`


def plan_shares(
    ingest: Peer,
    spec: MonitorSpec,
    span: Span,
    open_incidents: Mapping[Key, int],
    feedback: Sequence[Feedback],
    only: Labels | None = None,
) -> list[Share]:
    listings = {metric: _list_series(ingest, spec, metric) for metric in metrics_of(spec)}
    every_key = _group_keys(ingest, spec, span, listings)
    keys = [key for key in every_key if not only or only.items() <= labels_of(spec.by, key).items()]
    shapes = {metric: {tuple(map(bool, key)) for key in one.handles} for metric, one in listings.items()}
    own_series = sum(
        len(handles) for one in own_inputs(spec) if not one.events for handles in listings[one.metric].handles.values()
    )
    series_per_group = max(own_series // max(len(every_key), 1), 1) + len(spec.inputs) + len(spec.drivers)
    window_count = (span.until - span.start) // spec.window.ToNanoseconds() + 1
    size = max(_WINDOWS_PER_SHARE // (series_per_group * window_count), 1)
    # Every share reads the whole of a stream, so with nothing else to read they are as few as memory allows.
    size = min(size, _MOST_GROUPS_PER_SHARE) if listings else size
    sketched_rows = _sketched_rows(ingest, spec, span) * min(size, len(keys)) / max(len(every_key), 1)
    slices = min(int(sketched_rows // _SKETCHED_ROWS_PER_SLICE) + 1, window_count)

    def series_of(metric: str, own: Sequence[Key]) -> dict[int, Labels]:
        joined = spec.inputs or metric != spec.metric
        wanted = {project(key, shape) for key in own for shape in shapes[metric]} if joined else own
        handles, _, buckets = listings[metric]
        found = sorted((handle, key) for key in wanted for handle in handles.get(key, ()))
        return {handle: buckets.get(handle) or labels_of(spec.by, key) for handle, key in found}

    shares, remarks = [], [one.SerializeToString() for one in feedback]
    for first in range(0, len(keys), size):
        own = keys[first : first + size]
        series = {metric: series_of(metric, own) for metric in listings}
        incidents = {key: open_incidents[key] for key in own if key in open_incidents}
        shares.append(Share(ingest.address, spec.SerializeToString(), span, own, slices, series, incidents, remarks))
    return shares


def read_batches(share: Share) -> Iterator[Batch]:
    with closing(Peer("ingest", own_address=share.ingest_address)) as ingest, ingest.errors():
        yield from _batches(ingest, MonitorSpec.FromString(share.spec), share)


def read_share(share: Share) -> tuple[list[Key], Windows]:
    return stored_windows(MonitorSpec.FromString(share.spec), read_batches(share), share.span.complete, share.keys)


def fit_share(share: Share) -> bytes:
    spec, (keys, rows) = MonitorSpec.FromString(share.spec), read_share(share)
    return fit_groups(
        spec,
        keys,
        rows,
        until=share.span.until,
        open_incidents=share.open_incidents,
        feedback=[Feedback.FromString(one) for one in share.feedback],
    ).SerializeToString()


def _list_series(ingest: Peer, spec: MonitorSpec, metric: str) -> _Listing:
    labels: set[str] = set()
    buckets: dict[int, Labels] = {}
    bucketed = any(one.metric == metric and is_bucketed(one) for one in all_inputs(spec))
    handles, by, several = defaultdict(list), list(spec.by), sole_name(metric) is None
    request = ListSeriesRequest(metric=metric, as_spellings=True)
    with ingest.errors():
        replies = IngestServiceStub(ingest.channel).ListSeries(request, timeout=10 * CALL_SECONDS)
        for handle, spelling in series_in(replies):
            own = labels_in(spelling)
            if several:
                own[NAME_LABEL] = metric_in(spelling)
            handles[key_of(by, own)].append(handle)
            labels.update(own)
            if bucketed:
                buckets[handle] = own
    return _Listing(dict(handles), labels, buckets)


def _group_keys(ingest: Peer, spec: MonitorSpec, span: Span, listings: Mapping[str, _Listing]) -> list[Key]:
    metrics = [one.metric for one in own_inputs(spec) if not one.events]
    streams = [one for one in own_inputs(spec) if one.events]
    labels = {label for metric in metrics for label in listings[metric].labels}
    for name in () if streams else spec.by:
        if name not in labels:
            raise InvalidInput(
                f"No series of {' or '.join(metrics)} has the `by` label {name!r}. {suggest(name, sorted(labels))}"
            )
    found: list[Collection[Key]] = [listings[metric].handles for metric in metrics]
    found += [_event_keys(ingest, spec, one, span) for one in streams]
    return [key for key in dict.fromkeys(chain(*found)) if is_formula_group(key, found)]


def _event_keys(ingest: Peer, spec: MonitorSpec, own: InputSpec, span: Span) -> Collection[Key]:
    """Events have no catalogue of their groups, so this reads them through."""
    from askew.windows.events import EventReader

    keys = GroupKeys()
    # An input that may be silent need not exist yet, and its first events need not have every field.
    if not may_be_silent(own):
        stored = describe(ingest, source_of(own))
        assert isinstance(stored, DescribeStreamResponse)
        field = field_of(own)
        for name in [*spec.by, *(field.fields if field and field.op == "field" else ())]:
            if name not in ("timestamp", *stored.fields):
                raise InvalidInput(f"No event of {own.events} has the field {name!r}. {suggest(name, stored.fields)}")
    if not spec.by:
        return [()]
    reader = EventReader(spec, own, keys)
    with ingest.errors():
        for events in read_events(ingest, own.events, span.start, span.complete):
            reader.read(events, events.times)
    return keys.numbers


def _sketched_rows(ingest: Peer, spec: MonitorSpec, span: Span) -> float:
    rows = 0.0
    for one in filter(is_sketched, all_inputs(spec)):
        with suppress(NotFound):
            rows += rows_between(describe(ingest, source_of(one)), span.start, span.complete)
    return rows


def _batches(ingest: Peer, spec: MonitorSpec, share: Share) -> Iterator[Batch]:
    grid = Grid(spec)
    first = grid.window_at(share.span.start)
    count = max(grid.window_at(share.span.complete) - first, 0)
    edges = sorted({grid.start(first + count * part // share.slices) for part in range(share.slices + 1)})
    for start, end in pairwise(edges):
        for name, is_stream in sources_of(spec):
            if is_stream:
                yield from (Batch(0, streams={name: events}) for events in read_events(ingest, name, start, end))
            elif series := share.series[name]:
                yield from (Batch(0, {name: samples}) for samples in _samples(ingest, name, series, start, end))
        yield completion(spec, end)


def _samples(ingest: Peer, metric: str, series: Mapping[int, Labels], start: int, end: int) -> Iterator[MetricSamples]:
    handles, labels = np.array(list(series)), list(series.values())
    request = fill(ReadSamplesRequest(metric=metric, start=stamp(start), end=stamp(end)), handles=handles)
    for reply in IngestServiceStub(ingest.channel).ReadSamples(request, timeout=_READ_SECONDS):
        samples = Samples.decode(reply.samples)
        yield MetricSamples(labels, replace(samples, series=np.searchsorted(handles, samples.series)))


def read_events(ingest: Peer, stream: str, start: int, end: int) -> Iterator["Events"]:
    from askew.data.events import Events

    request = ReadEventsRequest(stream=stream, start=stamp(start), end=stamp(end))
    for reply in IngestServiceStub(ingest.channel).ReadEvents(request, timeout=_READ_SECONDS):
        yield Events.decode(reply.events)

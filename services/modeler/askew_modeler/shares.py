"""A training job's shares of groups. A worker reads its own share's history from ingest, and fits it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from askew.data.samples import Labels, MetricSamples, Samples
from askew.data.time import stamp
from askew.data.wire import fill
from askew.errors import InvalidInput, suggest
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.training.history import stored_windows
from askew.training.versions import fit_groups
from askew.v1.feedback_pb2 import Feedback
from askew.v1.ingest_pb2 import ListSeriesRequest, ReadSamplesRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Windows
from askew.windows.drivers import project
from askew.windows.groups import Key, key_of, labels_of

_WINDOWS_PER_SHARE = 4_000_000
_MOST_GROUPS_PER_SHARE = 4096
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
    group_count: int
    series: Mapping[str, Mapping[int, Labels]]  # by metric and handle
    open_incidents: Mapping[Key, int]
    feedback: Sequence[bytes]


def plan_shares(
    ingest: Peer,
    spec: MonitorSpec,
    span: Span,
    open_incidents: Mapping[Key, int],
    feedback: Sequence[Feedback],
    only: Labels | None = None,
) -> list[Share]:
    targets, labels = _handles_by_key(ingest, spec, spec.metric)
    for name in spec.by:
        if name not in labels:
            raise InvalidInput(
                f"No series of {spec.metric} has the `by` label {name!r}. {suggest(name, sorted(labels))}"
            )
    drivers = {driver.metric: _handles_by_key(ingest, spec, driver.metric)[0] for driver in spec.drivers}
    shapes = {metric: {tuple(map(bool, key)) for key in handles} for metric, handles in drivers.items()}
    keys = [key for key in targets if not only or only.items() <= labels_of(spec.by, key).items()]
    series_per_group = max(sum(map(len, targets.values())) // max(len(keys), 1), 1) + len(drivers)
    windows_per_group = series_per_group * ((span.until - span.start) // spec.window.ToNanoseconds() + 1)
    size = min(max(_WINDOWS_PER_SHARE // windows_per_group, 1), _MOST_GROUPS_PER_SHARE)

    def series_of(handles: Mapping[Key, list[int]], wanted: set[Key]) -> dict[int, Labels]:
        return dict(sorted((handle, labels_of(spec.by, key)) for key in wanted for handle in handles.get(key, ())))

    shares, remarks = [], [one.SerializeToString() for one in feedback]
    for first in range(0, len(keys), size):
        own = set(keys[first : first + size])
        series = {spec.metric: series_of(targets, own)}
        for metric, handles in drivers.items():
            series[metric] = series_of(handles, {project(key, shape) for key in own for shape in shapes[metric]})
        incidents = {key: open_incidents[key] for key in own if key in open_incidents}
        shares.append(Share(ingest.address, spec.SerializeToString(), span, len(own), series, incidents, remarks))
    return shares


def read_share(share: Share) -> tuple[list[Key], Windows]:
    spec = MonitorSpec.FromString(share.spec)
    with closing(Peer("ingest", share.ingest_address)) as ingest, ingest.errors():
        return stored_windows(spec, _batches(IngestServiceStub(ingest.channel), share), share.span.complete)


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


def _handles_by_key(ingest: Peer, spec: MonitorSpec, metric: str) -> tuple[dict[Key, list[int]], set[str]]:
    """Also return the names of all of the metric's labels."""
    labels: set[str] = set()
    handles, by = defaultdict(list), list(spec.by)
    with ingest.errors():
        for reply in IngestServiceStub(ingest.channel).ListSeries(
            ListSeriesRequest(metric=metric), timeout=10 * CALL_SECONDS
        ):
            for handle, series in zip(reply.table.handles, reply.table.series, strict=True):
                handles[key_of(by, series.labels)].append(handle)
                labels.update(series.labels)
    return dict(handles), labels


def _batches(ingest: IngestServiceStub, share: Share) -> Iterator[Batch]:
    for metric, series in share.series.items():
        if not series:
            continue
        handles, labels = np.array(list(series)), list(series.values())
        request = ReadSamplesRequest(metric=metric, start=stamp(share.span.start), end=stamp(share.span.complete))
        for reply in ingest.ReadSamples(fill(request, handles=handles), timeout=_READ_SECONDS):
            samples = Samples.decode(reply.samples)
            yield Batch(
                0, {metric: MetricSamples(labels, replace(samples, series=np.searchsorted(handles, samples.series)))}
            )

"""How much ingest has stored of what a monitor reads."""

from collections.abc import Callable

from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.specs.inputs import InputSource, all_inputs, may_be_silent, own_inputs, source_of
from askew.v1.ingest_pb2 import (
    DescribeMetricRequest,
    DescribeMetricResponse,
    DescribeStreamRequest,
    DescribeStreamResponse,
)
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.spec_pb2 import MonitorSpec

Extent = DescribeMetricResponse | DescribeStreamResponse
Describe = Callable[[InputSource], Extent]


def describe(ingest: Peer, source: InputSource) -> Extent:
    with ingest.errors():
        stub = IngestServiceStub(ingest.channel)
        if source.is_stream:
            return stub.DescribeStream(DescribeStreamRequest(stream=source.name), timeout=CALL_SECONDS)
        return stub.DescribeMetric(DescribeMetricRequest(metric=source.name), timeout=CALL_SECONDS)


def needed_sources(spec: MonitorSpec) -> list[InputSource]:
    """List those without which the monitor cannot be trained."""
    return list(dict.fromkeys(source_of(one) for one in all_inputs(spec) if not may_be_silent(one)))


def value_extent(spec: MonitorSpec, describe: Describe) -> Extent:
    """Say when the monitored value begins and ends. A formula begins with the last of its inputs."""
    extents = [describe(source_of(one)) for one in own_inputs(spec) if not may_be_silent(one)]
    return DescribeMetricResponse(
        oldest=max((one.oldest for one in extents), key=lambda time: time.ToNanoseconds()),
        newest=max((one.newest for one in extents), key=lambda time: time.ToNanoseconds()),
    )


def rows_between(extent: Extent, start: int, end: int) -> float:
    """Estimate them, taking the pace to be even."""
    rows = extent.event_count if isinstance(extent, DescribeStreamResponse) else extent.sample_count
    return rows * min((end - start) / (extent.newest.ToNanoseconds() - extent.oldest.ToNanoseconds() + 1), 1.0)

"""Joins what partitions and replicas say of themselves."""

from collections import Counter
from collections.abc import Sequence

from askew.data.time import stamp
from askew.v1 import ingest_pb2 as pb


def summed(parts: Sequence[pb.GetIngestStatusResponse]) -> pb.GetIngestStatusResponse:
    whole = pb.GetIngestStatusResponse(
        series_count=max(part.series_count for part in parts),
        last_offset=max(part.last_offset for part in parts),
        compacted_samples=sum(part.compacted_samples for part in parts),
        compacted_bytes=sum(part.compacted_bytes for part in parts),
        recent_samples=sum(part.recent_samples for part in parts),
        replicas=sorted((one for part in parts for one in part.replicas), key=lambda one: one.address),
        warnings=dict.fromkeys(one for part in parts for one in part.warnings),
    )
    rows, events = Counter[str](), Counter[str]()
    for part in parts:
        rows.update(part.rows)
        events.update(part.events)
        if part.HasField("kafka"):
            whole.kafka.MergeFrom(part.kafka)
    whole.rows.update(rows)
    whole.events.update(events)
    return whole


def spanned(parts: Sequence[pb.DescribeMetricResponse]) -> pb.DescribeMetricResponse:
    backfilled = max(part.backfill_time.ToNanoseconds() for part in parts)
    return pb.DescribeMetricResponse(
        series_count=sum(part.series_count for part in parts),
        sample_count=sum(part.sample_count for part in parts),
        oldest=stamp(min(part.oldest.ToNanoseconds() for part in parts)),
        newest=stamp(max(part.newest.ToNanoseconds() for part in parts)),
        backfill_time=stamp(backfilled) if backfilled else None,
    )

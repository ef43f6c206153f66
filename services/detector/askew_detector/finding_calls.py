"""The calls that read findings."""

from collections.abc import Callable, Iterator
from itertools import accumulate

import grpc

from askew.data.time import EARLIEST, time_or
from askew.runtime.paging import page_bounds
from askew.v1 import detector_pb2 as pb
from askew.v1.finding_pb2 import Finding
from askew_detector.findings import FindingStore

_BYTES_PER_REPLY = 1 << 21


class FindingCalls:
    def __init__(self, findings: FindingStore, unheard: FindingStore, require_known: Callable[[str], None]) -> None:
        self._findings, self._unheard, self._require_known = findings, unheard, require_known

    def ListFindings(self, request: pb.ListFindingsRequest, context: grpc.ServicerContext) -> pb.ListFindingsResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        self._require_known(request.monitor)
        store = self._unheard if request.shadow else self._findings
        page = _fitting(store.after(after, size, request.monitor, time_or(request, "since", EARLIEST)))
        return pb.ListFindingsResponse(findings=page.values(), next_page_token=str(max(page, default="")))

    def WatchFindings(
        self, request: pb.WatchFindingsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.WatchFindingsResponse]:
        store = self._findings
        self._require_known(request.monitor)
        newest = store.newest()
        after = request.after_sequence if request.HasField("after_sequence") else newest
        after = min(after, newest) if request.store_id in ("", store.id) else 0
        yield pb.WatchFindingsResponse(after_sequence=after, store_id=store.id)
        while context.is_active():
            found, reached = store.wait(after, 1, request.monitor)
            if page := _fitting(found):
                yield pb.WatchFindingsResponse(
                    findings=page.values(), sequences=page, store_id=store.id, after_sequence=after
                )
            after = max(page, default=max(after, reached))


def _fitting(findings: dict[int, Finding]) -> dict[int, Finding]:
    """Keep as many as fit in one reply."""
    sizes_before = accumulate((finding.ByteSize() for finding in findings.values()), initial=0)
    return {
        number: findings[number]
        for number, size in zip(findings, sizes_before, strict=False)
        if size < _BYTES_PER_REPLY
    }

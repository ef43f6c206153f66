"""The detector's calls, answered by the shards that they concern."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Protocol

import grpc

from askew.errors import NotFound
from askew.v1 import detector_pb2 as pb
from askew.v1.cluster_pb2 import UnitRecord
from askew_detector.cluster import merging
from askew_detector.finding_calls import FindingCalls
from askew_detector.findings import FindingStore
from askew_detector.servicer import unknown

Context = grpc.ServicerContext


class Directory(Protocol):
    def units(self) -> dict[str, UnitRecord]: ...

    def owner_of(self, key: str) -> Any: ...

    def whole_status(self, request: pb.GetDetectorStatusRequest) -> pb.GetDetectorStatusResponse: ...

    def own_reports(self, request: pb.ReportShardsRequest, context: Any) -> pb.ReportShardsResponse: ...

    def has_rules(self) -> bool: ...


class Router(FindingCalls):
    def __init__(self, directory: Directory, findings: FindingStore, unheard: FindingStore) -> None:
        super().__init__(findings, unheard, self._require_kept)
        self._directory = directory
        self.ReportShards: Callable[..., pb.ReportShardsResponse] = directory.own_reports

    def Score(self, request: pb.ScoreRequest, context: Context) -> Any:
        *others, last = self._shards_of(request.monitor)
        for shard in others:
            try:
                return shard.Score(request, context)
            except NotFound:
                continue
        return last.Score(request, context)

    def ReadScores(self, request: pb.ReadScoresRequest, context: Context) -> Iterator[pb.ReadScoresResponse]:
        streams = [shard.ReadScores(request, context) for shard in self._shards_of(request.monitor)]
        heads = [next(replies) for replies in streams]
        yield pb.ReadScoresResponse(by=dict.fromkeys(label for head in heads for label in head.by))
        yield from chain(*streams)

    def RankGroups(self, request: pb.RankGroupsRequest, context: Context) -> Iterator[pb.RankGroupsResponse]:
        if len(shards := self._shards_of(request.monitor)) == 1:
            yield from shards[0].RankGroups(request, context)
            return
        most = min(request.skip + request.most, 2**32 - 1) if request.most else 0
        from_top = pb.RankGroupsRequest(monitor=request.monitor, contains=request.contains, most=most)
        tops = [list(shard.RankGroups(from_top, context)) for shard in shards]
        yield from merging.ranking(tops, request.skip, request.most)

    def DrawGroups(self, request: pb.DrawGroupsRequest, context: Context) -> pb.DrawGroupsResponse:
        return merging.drawings([one.DrawGroups(request, context) for one in self._shards_of(request.monitor)], request)

    def ListOpenIncidents(
        self, request: pb.ListOpenIncidentsRequest, context: Context
    ) -> Iterator[pb.ListOpenIncidentsResponse]:
        for shard in self._shards_of(request.monitor):
            yield from shard.ListOpenIncidents(request, context)

    def GetDetectorStatus(self, request: pb.GetDetectorStatusRequest, context: Context) -> pb.GetDetectorStatusResponse:
        return self._directory.whole_status(request)

    def _shards_of(self, name: str) -> list[Any]:
        keys = sorted((unit.shard, key) for key, unit in self._directory.units().items() if unit.name == name)
        if not keys:
            raise self._unknown(name)
        return [self._directory.owner_of(key) for _, key in keys]

    def _require_kept(self, name: str) -> None:
        if name and name not in self._names() and not self._findings.after(0, 1, name):
            raise self._unknown(name)

    def _names(self) -> set[str]:
        return {unit.name for unit in self._directory.units().values()}

    def _unknown(self, name: str) -> NotFound:
        return unknown(name, self._names(), has_rules=self._directory.has_rules())

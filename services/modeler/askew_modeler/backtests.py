"""Replays stored history through the engine, to see what a version or a spec would have found."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

from askew.data.time import WEEK, format_time, stamp, time_or
from askew.engine import Engine, Judge
from askew.errors import InvalidInput, NotReady
from askew.runtime.rpc import Peer
from askew.specs import complete_monitor
from askew.specs.monitors import is_trained
from askew.training.executor import LocalExecutor
from askew.training.history import at_rest
from askew.training.versions import join_shares
from askew.v1.finding_pb2 import CAUSE_ANOMALY
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import BacktestRequest, BacktestResponse, Deployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import key_of
from askew_modeler.extents import value_extent
from askew_modeler.feedback import FeedbackStore
from askew_modeler.registry import Registry
from askew_modeler.shares import Share, Span, fit_share, plan_shares, read_batches
from askew_modeler.trainer import Trainer

_FINDINGS_PER_REPLY = 1000


@dataclass(frozen=True)
class _Side:
    spec: MonitorSpec
    version: int = 0


class Backtests:
    """They run one at a time, on workers of their own, so that training does not wait for them."""

    def __init__(self, registry: Registry, feedback: FeedbackStore, trainer: Trainer, ingest: Peer) -> None:
        self._registry, self._feedback, self._trainer, self._ingest = registry, feedback, trainer, ingest
        self._executor, self._turn = LocalExecutor(), threading.Lock()
        self.close = self._executor.rest

    def run(self, request: BacktestRequest) -> Iterator[BacktestResponse]:
        tried, baseline = self._sides(request)
        sides = [tried, baseline] if baseline and baseline != tried else [tried]
        stored = [self._trainer.span(side.spec, value_extent(side.spec, self._trainer.describe)) for side in sides]
        first, until = max(span.start for span in stored), min(span.complete for span in stored)
        grid = Grid(tried.spec)
        since = grid.start(grid.window_at(time_or(request, "since", until - min(WEEK, (until - first) // 4))))
        if not first < since < until:
            raise InvalidInput(
                f"A backtest of {tried.spec.name} must start within its history, which is from {format_time(first)} "
                f"to {format_time(until)}."
            )
        with self._turn:
            try:
                for side, span in zip(sides, stored, strict=True):
                    for reply in self._replay(side, span.start, since, until):
                        reply.MergeFrom(BacktestResponse(since=stamp(since), until=stamp(until)))
                        reply.is_baseline = side is not tried
                        yield reply
            finally:
                self._executor.rest()

    def _sides(self, request: BacktestRequest) -> tuple[_Side, _Side | None]:
        """Return what is to be tried, and what runs now, if anything."""
        name = request.spec.name if request.HasField("spec") else request.monitor
        live, spec = self._registry.live().get(name), self._registry.specs().get(name)
        baseline = _Side(live.spec, live.version) if live and live.HasField("spec") else spec and _Side(spec)
        if request.HasField("spec"):
            return _Side(complete_monitor(request.spec)), baseline
        spec = self._registry.spec(name)
        if request.version:
            return _Side(self._registry.version(name, request.version).spec, request.version), baseline
        return baseline or _Side(spec), None

    def _replay(self, side: _Side, oldest: int, since: int, until: int) -> Iterator[BacktestResponse]:
        grid = Grid(side.spec)
        version, judged_by = self._version_for(side, oldest, grid.start(grid.window_at(since)))
        yield BacktestResponse(judged_by=judged_by)
        # What lies between its training and `since` brings its levels up to date.
        start = max(oldest, version.trained_until.ToNanoseconds())
        shares, data = (
            plan_shares(self._ingest, side.spec, Span(start, until, until), {}, ()),
            version.SerializeToString(),
        )
        for result in self._executor.map(_replay_share, [(share, data) for share in shares]):
            findings = BacktestResponse.FromString(result).findings
            for first in range(0, len(findings), _FINDINGS_PER_REPLY):
                yield BacktestResponse(findings=findings[first : first + _FINDINGS_PER_REPLY])

    def _version_for(self, side: _Side, oldest: int, since: int) -> tuple[ModelVersion, str]:
        """Give a version that has seen nothing from `since` on, and say which it is."""
        spec = side.spec
        if not is_trained(spec):
            return ModelVersion(), "its spec, which needs no training"
        if side.version and self._registry.version(spec.name, side.version).trained_until.ToNanoseconds() <= since:
            data = b"".join(self._registry.pieces(spec.name, side.version))
            return ModelVersion.FromString(data), f"version {side.version}"
        shares = plan_shares(self._ingest, spec, Span(oldest, since, since), {}, self._feedback.of(spec.name))
        version = join_shares(spec, map(ModelVersion.FromString, self._executor.map(fit_share, shares)), since)
        if not version.group_count:
            raise NotReady(f"{spec.name} has too little history before {format_time(since)} to train on.")
        whose = f"version {side.version}'s" if side.version else "its"
        return version, f"{whose} spec, trained on the history before"


def _replay_share(task: tuple[Share, bytes]) -> bytes:
    share, data = task
    spec, engine, keys = MonitorSpec.FromString(share.spec), Engine(), set(share.keys)
    engine.deploy(Judge(Deployment(spec=at_rest(spec)), ModelVersion.FromString(data)))
    for source in engine.monitor(spec.name).windower.inputs:
        if source.reader:
            source.reader.confine(share.keys)
    found = (finding for batch in read_batches(share) for finding in engine.step(batch, lambda _: None))
    own = [one for one in found if one.cause == CAUSE_ANOMALY and key_of(spec.by, one.labels) in keys]
    return BacktestResponse(findings=own).SerializeToString()

"""Replays stored history through the engine, to see what a version or a spec would have found."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from askew.data.time import EARLIEST, WEEK, format_time, stamp, time_or
from askew.errors import InvalidInput, NotFound, NotReady
from askew.runtime.rpc import Peer
from askew.specs import complete_monitors
from askew.specs.inputs import InputSource
from askew.specs.monitors import is_trained
from askew.specs.rules import complete_rule, sources_of
from askew.training.accuracy import accuracy_of, marks_between
from askew.training.executor import Executor
from askew.training.versions import join_shares
from askew.v1.feedback_pb2 import Feedback
from askew.v1.finding_pb2 import Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import BacktestRequest, BacktestResponse
from askew.v1.rule_pb2 import RuleDeployment, RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew_modeler.extents import value_extent
from askew_modeler.feedback import FeedbackStore
from askew_modeler.registry import Registry
from askew_modeler.replays import RuleReplay, replay_rule, replay_shares
from askew_modeler.shares import Span, fit_share, plan_shares
from askew_modeler.trainer import Trainer

_FINDINGS_PER_REPLY = 1000
# Each task is sent the whole version, so their number must not grow with its groups.
_TASKS_PER_WORKER = 2

# Says what judges, for people, and gives the workers' results.
_Replay = tuple[str, Iterable[bytes]]


@dataclass(frozen=True)
class _Side:
    spec: MonitorSpec
    version: int = 0


class Backtests:
    """They run one at a time, on workers of their own, so that training does not wait for them."""

    def __init__(
        self,
        registry: Registry,
        feedback: FeedbackStore,
        trainer: Trainer,
        executor: Executor,
        ingest: Peer,
        detector: Peer,
        clock: Callable[[], int],
    ) -> None:
        self._registry, self._feedback, self._trainer, self._executor = registry, feedback, trainer, executor
        self._ingest, self._detector, self._clock = ingest, detector, clock
        self._turn = threading.Lock()

    def run(self, request: BacktestRequest, on_end: Callable[[Callable[[], None]], bool]) -> Iterator[BacktestResponse]:
        """`on_end` takes what is to be done when the call ends, and gives False if it has already."""
        name = request.rule.name or request.spec.name or request.monitor
        is_given = request.HasField("spec") or request.HasField("rule")
        is_rule = request.HasField("rule") if is_given else isinstance(self._registry.applied(name), RuleSpec)
        since, until, replays = self._of_rule(request, name) if is_rule else self._of_monitor(request)
        span = BacktestResponse(since=stamp(since), until=stamp(until))
        marks = marks_between(self._feedback.of(name), since, until)
        done = threading.Event()
        with self._turn:
            # Work that nobody waits for any more would hold up the next backtest.
            if not on_end(lambda: None if done.is_set() else self._executor.rest()):
                return
            try:
                for position, (judged_by, results) in enumerate(replays):
                    span.is_baseline = position > 0
                    for reply in chain([BacktestResponse(judged_by=judged_by)], _replies(results, marks)):
                        reply.MergeFrom(span)
                        yield reply
            finally:
                done.set()
                self._executor.rest()

    def _of_monitor(self, request: BacktestRequest) -> tuple[int, int, Iterator[_Replay]]:
        tried, baseline = self._sides(request)
        sides = [tried, baseline] if baseline and baseline != tried else [tried]
        stored = [self._trainer.span(side.spec, value_extent(side.spec, self._trainer.describe)) for side in sides]
        first, until = max(span.start for span in stored), min(span.complete for span in stored)
        grid = Grid(tried.spec)
        since = grid.start(grid.window_at(time_or(request, "since", until - min(WEEK, (until - first) // 4))))
        _require_within(tried.spec.name, first + 1, since, until)
        replays = (self._replay(side, span.start, since, until) for side, span in zip(sides, stored, strict=True))
        return since, until, replays

    def _of_rule(self, request: BacktestRequest, name: str) -> tuple[int, int, Iterator[_Replay]]:
        live = self._registry.in_force(name)
        sides = [RuleDeployment(spec=live.rule, version=live.version)] if live and live.HasField("rule") else []
        if request.HasField("rule"):
            finders = [source.name for source in sources_of(request.rule)]
            sides.insert(0, RuleDeployment(spec=complete_rule(request.rule, finders)))
        elif request.version and not (live and live.version == request.version):
            spec = self._registry.version(name, request.version).rule
            sides.insert(0, RuleDeployment(spec=spec, version=request.version))
        if not sides or not sides[0].spec.name:
            raise NotFound(f"{name} has no such version of a rule. `askew models list {name}` shows what it has.")
        first, until = self._extent_of(sides[0].spec)
        since = time_or(request, "since", max(first, until - WEEK))
        _require_within(name, first, since, until)

        def replay(side: RuleDeployment) -> _Replay:
            task = RuleReplay(self._ingest.address, self._detector.address, side.SerializeToString(), since, until)
            return f"version {side.version}" if side.version else "its spec", self._executor.map(replay_rule, [task])

        return since, until, map(replay, sides)

    def _extent_of(self, rule: RuleSpec) -> tuple[int, int]:
        """Give the span of its streams. Findings may come at any time, so a rule that reads some runs up to now."""
        sources, now, times = sources_of(rule), self._clock(), []
        for source in sources:
            if source.is_findings:
                times += [EARLIEST, now]
                continue
            with suppress(NotFound):
                stored = self._trainer.describe(InputSource(source.name, is_stream=True))
                times += [stored.oldest.ToNanoseconds(), min(stored.newest.ToNanoseconds() + 1, now)]
        if not times:
            raise NotReady(f"No events of {' or '.join(one.name for one in sources)} are stored. Load some first.")
        return min(times), max(times)

    def _sides(self, request: BacktestRequest) -> tuple[_Side, _Side | None]:
        """Return what is to be tried, and what runs now, if anything."""
        name = request.spec.name if request.HasField("spec") else request.monitor
        with self._registry.read() as records:
            live, spec = records.live(name), records.find_spec(name)
        baseline = _Side(live.spec, live.version) if live and live.HasField("spec") else spec and _Side(spec)
        if request.HasField("spec"):
            return _Side(complete_monitors([request.spec])[0]), baseline
        spec = self._registry.spec(name)
        if request.version:
            if not (info := self._registry.version(name, request.version)).HasField("spec"):
                raise NotFound(f"Version {info.version} of {name} dates from when that was a rule.")
            return _Side(info.spec, info.version), baseline
        return baseline or _Side(spec), None

    def _replay(self, side: _Side, oldest: int, since: int, until: int) -> _Replay:
        grid = Grid(side.spec)
        version, judged_by = self._version_for(side, oldest, grid.start(grid.window_at(since)))
        # What lies between its training and `since` brings its levels up to date.
        start = max(oldest, version.trained_until.ToNanoseconds())
        shares = plan_shares(self._ingest, side.spec, Span(start, until, until), {}, ())
        most_tasks = _TASKS_PER_WORKER * max(self._executor.workers, 1)
        data, size = version.SerializeToString(), max(math.ceil(len(shares) / most_tasks), 1)
        tasks = [(shares[first : first + size], data) for first in range(0, len(shares), size)]
        return judged_by, self._executor.map(replay_shares, tasks)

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


def _replies(results: Iterable[bytes], marks: Sequence[Feedback]) -> Iterator[BacktestResponse]:
    kept: list[Finding] = []
    for result in results:
        findings = BacktestResponse.FromString(result).findings
        kept += findings if marks else ()
        for first in range(0, len(findings), _FINDINGS_PER_REPLY):
            yield BacktestResponse(findings=findings[first : first + _FINDINGS_PER_REPLY])
    if marks:
        yield BacktestResponse(accuracy=accuracy_of(kept, marks))


def _require_within(name: str, first: int, since: int, until: int) -> None:
    if not first <= since < until:
        raise InvalidInput(
            f"A backtest of {name} must start within its history, which is from {format_time(first)} "
            f"to {format_time(until)}."
        )

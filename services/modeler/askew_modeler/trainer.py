"""Trains one monitor: decides the span, hands shares to the executor, and joins what comes back."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from askew.data.time import format_duration
from askew.errors import NotFound, NotReady, Unavailable
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.specs.inputs import InputSource
from askew.specs.monitors import FEWEST_WINDOWS
from askew.training.executor import Executor
from askew.training.versions import join_shares
from askew.v1.detector_pb2 import ListOpenIncidentsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import JOB_CAUSE_SCHEDULE, ForecastRequest, ForecastResponse, Job
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import Key, key_of
from askew_modeler.extents import Extent, describe, needed_sources, value_extent
from askew_modeler.feedback import FeedbackStore
from askew_modeler.forecasts import forecast
from askew_modeler.gate import run_gate
from askew_modeler.jobs import Jobs
from askew_modeler.registry import Registry
from askew_modeler.shares import Span, fit_share, plan_shares
from askew_modeler.summaries import sum_up


class Trainer:
    def __init__(
        self,
        registry: Registry,
        feedback: FeedbackStore,
        executor: Executor,
        ingest: Peer,
        detector: Peer,
        clock: Callable[[], int],
    ) -> None:
        self._registry, self._executor, self._clock = registry, executor, clock
        self._ingest, self._detector, self._feedback = ingest, detector, feedback
        self.rest = executor.rest

    def describe(self, source: InputSource) -> Extent:
        return describe(self._ingest, source)

    def span(self, spec: MonitorSpec, stored: Extent) -> Span:
        grid, now = Grid(spec), self._clock()
        until = grid.start(grid.window_at(min(stored.newest.ToNanoseconds(), now)) + 1)
        start = grid.start(grid.window_at(max(stored.oldest.ToNanoseconds(), until - spec.history.ToNanoseconds())))
        return Span(start, min(until, grid.start(grid.window_at(now - spec.lateness.ToNanoseconds()))), until)

    def forecast(self, request: ForecastRequest) -> Iterator[ForecastResponse]:
        spec = self._registry.spec(request.monitor)
        span = self.span(spec, value_extent(spec, self.describe))
        return forecast(request, spec, span, self._feedback.of(spec.name), self._ingest)

    def train(self, job: Job, jobs: Jobs) -> int:
        """Store a new version, which ends the job, and return its number."""
        name = job.monitor
        spec = job.spec if job.HasField("spec") else self._registry.spec(name)
        stored = {source: self.describe(source) for source in needed_sources(spec)}
        span = self.span(spec, value_extent(spec, stored.__getitem__))
        feedback = [one for one in self._feedback.of(name) if one.end.ToNanoseconds() > span.start]
        shares = plan_shares(self._ingest, spec, span, self._open_incidents(spec), feedback)
        total = sum(len(share.keys) for share in shares)

        def fitted() -> Iterator[ModelVersion]:
            done = 0
            jobs.note_progress(job, done, total)
            for share, result in zip(shares, self._executor.map(fit_share, shares), strict=True):
                jobs.note_progress(job, done := done + len(share.keys), total)
                yield ModelVersion.FromString(result)

        version = join_shares(spec, fitted(), span.until)
        if not version.group_count:
            window = format_duration(spec.window.ToNanoseconds())
            filled = f" with {spec.min_samples:,} samples or more" if spec.min_samples else ""
            raise NotReady(
                f"No group of {name} has {FEWEST_WINDOWS} complete windows of {window}{filled} yet. "
                "Wait for more, or load the past with `askew import`."
            )
        version.feedback.extend(feedback)
        about = sum_up(version, span.start, total)
        # Each training looks at another share. The last may be too small to tell much.
        share = shares[job.id % max(len(shares) - 1, 1)]
        backtest = run_gate(self._registry, self._executor, share) if job.cause == JOB_CAUSE_SCHEDULE else None
        return self._registry.add_trained(version, about, job, jobs, backtest)

    def _open_incidents(self, spec: MonitorSpec) -> dict[Key, int]:
        # Training goes on without the detector: the fits set a large departure aside by themselves.
        with suppress(Unavailable, NotFound), self._detector.errors():
            stub = DetectorServiceStub(self._detector.channel)
            replies = stub.ListOpenIncidents(ListOpenIncidentsRequest(monitor=spec.name), timeout=CALL_SECONDS)
            return {
                key_of(spec.by, one.labels): one.start.ToNanoseconds() for reply in replies for one in reply.incidents
            }
        return {}

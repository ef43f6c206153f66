"""The modeler service's calls, and its start."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from askew.errors import InvalidInput
from askew.runtime.database import Database
from askew.runtime.paging import next_token, page_bounds
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.specs.load import load_config
from askew.specs.monitors import is_trained, why_untrained
from askew.training.executor import LocalExecutor
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2_grpc import ModelerServiceServicer, add_ModelerServiceServicer_to_server
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.backtests import Backtests
from askew_modeler.feedback import FeedbackStore
from askew_modeler.imports import checked_import
from askew_modeler.jobs import Jobs
from askew_modeler.registry import Registry
from askew_modeler.scheduler import Scheduler
from askew_modeler.schema import MIGRATIONS
from askew_modeler.trainer import Trainer

_SYNC_SECONDS = 5


class Modeler(ModelerServiceServicer):
    def __init__(
        self,
        registry: Registry,
        feedback: FeedbackStore,
        trainer: Trainer,
        jobs: Jobs,
        scheduler: Scheduler,
        backtests: Backtests,
    ) -> None:
        self._feedback, self._trainer, self._backtests = feedback, trainer, backtests
        self.registry, self._jobs, self._scheduler = registry, jobs, scheduler

    def ApplyMonitors(
        self, request: pb.ApplyMonitorsRequest, context: grpc.ServicerContext
    ) -> pb.ApplyMonitorsResponse:
        return self.registry.apply(request.monitors, request.rules, request.actor, dry_run=request.dry_run)

    def ListMonitors(self, request: pb.ListMonitorsRequest, context: grpc.ServicerContext) -> pb.ListMonitorsResponse:
        skipped, size = page_bounds(request.page_size, request.page_token)
        page = list(self.registry.specs().values())[skipped : skipped + size]
        live, notes = self.registry.live(), self._scheduler.review([spec.name for spec in page])
        rollouts = self.registry.rollouts()
        monitors = [
            pb.MonitorInfo(
                spec=spec,
                live_version=live.get(spec.name, pb.VersionInfo()).version,
                group_count=live.get(spec.name, pb.VersionInfo()).group_count,
                note=notes[spec.name][0],
                rollout=rollouts.get(spec.name),
            )
            for spec in page
            if spec.name in notes
        ]
        return pb.ListMonitorsResponse(monitors=monitors, next_page_token=next_token(page, size, skipped + size))

    def Train(self, request: pb.TrainRequest, context: grpc.ServicerContext) -> pb.TrainResponse:
        return pb.TrainResponse(
            job=self._jobs.submit(self._trainable(request.monitor).name, pb.JOB_CAUSE_REQUEST, request.actor)
        )

    def GetJob(self, request: pb.GetJobRequest, context: grpc.ServicerContext) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=self._jobs.get(request.id))

    def ListVersions(self, request: pb.ListVersionsRequest, context: grpc.ServicerContext) -> pb.ListVersionsResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        page = self.registry.versions(request.monitor, after, size)
        return pb.ListVersionsResponse(
            versions=page, next_page_token=next_token(page, size, page[-1].version if page else 0)
        )

    def FetchVersion(
        self, request: pb.FetchVersionRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchVersionResponse]:
        for piece in self.registry.pieces(request.monitor, request.version):
            yield pb.FetchVersionResponse(piece=piece)

    def ImportVersion(
        self, request: pb.ImportVersionRequest, context: grpc.ServicerContext
    ) -> pb.ImportVersionResponse:
        version, about = checked_import(request.exported, self._trainable(request.monitor))
        return pb.ImportVersionResponse(version=self.registry.add_imported(version, about, request.actor))

    def RollOut(self, request: pb.RollOutRequest, context: grpc.ServicerContext) -> pb.RollOutResponse:
        self._trainable(request.monitor)
        return pb.RollOutResponse(rollout=self.registry.roll_out(request))

    def GetRollout(self, request: pb.GetRolloutRequest, context: grpc.ServicerContext) -> pb.GetRolloutResponse:
        return pb.GetRolloutResponse(rollout=self.registry.rollout(request.monitor))

    def ListChanges(self, request: pb.ListChangesRequest, context: grpc.ServicerContext) -> pb.ListChangesResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        page = self.registry.changes(request.monitor, after, size)
        return pb.ListChangesResponse(
            changes=page.values(), next_page_token=next_token(page, size, max(page, default=0))
        )

    def SyncDeployments(
        self, request: pb.SyncDeploymentsRequest, context: grpc.ServicerContext
    ) -> pb.SyncDeploymentsResponse:
        return self.registry.sync(request, _SYNC_SECONDS if request.wait else 0)

    def Backtest(self, request: pb.BacktestRequest, context: grpc.ServicerContext) -> Iterator[pb.BacktestResponse]:
        return self._backtests.run(request)

    def Forecast(self, request: pb.ForecastRequest, context: grpc.ServicerContext) -> Iterator[pb.ForecastResponse]:
        return self._trainer.forecast(request)

    def AddFeedback(self, request: pb.AddFeedbackRequest, context: grpc.ServicerContext) -> pb.AddFeedbackResponse:
        stored = self._feedback.add(request.feedback, self._trainable(request.feedback.monitor))
        self._jobs.submit(stored.monitor, pb.JOB_CAUSE_FEEDBACK)
        return pb.AddFeedbackResponse(feedback=stored)

    def ListFeedback(self, request: pb.ListFeedbackRequest, context: grpc.ServicerContext) -> pb.ListFeedbackResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        page = self._feedback.of(self.registry.spec(request.monitor).name, after, size)
        return pb.ListFeedbackResponse(
            feedback=page, next_page_token=next_token(page, size, page[-1].id if page else 0)
        )

    def RemoveFeedback(
        self, request: pb.RemoveFeedbackRequest, context: grpc.ServicerContext
    ) -> pb.RemoveFeedbackResponse:
        self._feedback.remove(self._trainable(request.monitor).name, request.id)
        self._jobs.submit(request.monitor, pb.JOB_CAUSE_FEEDBACK)
        return pb.RemoveFeedbackResponse()

    def _trainable(self, name: str) -> MonitorSpec:
        spec = self.registry.spec(name)
        if not is_trained(spec):
            raise InvalidInput(f"{name} is not trained, because {why_untrained(spec)}. Change it in askew.yml.")
        return spec


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Modeler:
    settings = service.settings
    database = Database(service.own_folder() / "registry.db", MIGRATIONS)
    service.on_close(database.close)
    registry, feedback = Registry(database, clock), FeedbackStore(database)
    if settings.config:
        config = load_config(settings.config)
        registry.apply(config.monitors, config.rules, "askew serve")
    ingest, detector, executor = Peer("ingest", settings.peers), Peer("detector", settings.peers), LocalExecutor()
    service.on_close(ingest.close)
    service.on_close(detector.close)
    trainer = Trainer(registry, feedback, executor, ingest, detector, clock)
    jobs = Jobs(database, trainer, service.stopping)
    scheduler = Scheduler(registry, jobs, trainer, clock)
    backtests = Backtests(registry, feedback, trainer, ingest)
    service.on_close(backtests.close)
    modeler = Modeler(registry, feedback, trainer, jobs, scheduler, backtests)
    service.repeat(jobs.work, wake=jobs.wake.set)
    service.on_close(executor.rest)
    service.repeat(scheduler.start_due_jobs, pause=1)
    service.serve("askew.v1.ModelerService", partial(add_ModelerServiceServicer_to_server, modeler)).set_ready(True)
    return modeler

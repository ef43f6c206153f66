"""The modeler service's calls, and its start."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from askew.runtime.database import Database
from askew.runtime.paging import next_token, page_bounds
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.specs.load import load_config
from askew.training.executor import LocalExecutor
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2_grpc import ModelerServiceServicer, add_ModelerServiceServicer_to_server
from askew_modeler.jobs import Jobs
from askew_modeler.registry import Registry
from askew_modeler.scheduler import Scheduler
from askew_modeler.schema import MIGRATIONS
from askew_modeler.trainer import Trainer

_SYNC_SECONDS = 5


class Modeler(ModelerServiceServicer):
    def __init__(self, registry: Registry, jobs: Jobs, scheduler: Scheduler) -> None:
        self.registry, self._jobs, self._scheduler = registry, jobs, scheduler

    def ApplyMonitors(
        self, request: pb.ApplyMonitorsRequest, context: grpc.ServicerContext
    ) -> pb.ApplyMonitorsResponse:
        return self.registry.apply(request.monitors)

    def ListMonitors(self, request: pb.ListMonitorsRequest, context: grpc.ServicerContext) -> pb.ListMonitorsResponse:
        skipped, size = page_bounds(request.page_size, request.page_token)
        page = list(self.registry.specs().values())[skipped : skipped + size]
        live, notes = self.registry.newest(pb.VERSION_STATE_LIVE), self._scheduler.review([spec.name for spec in page])
        monitors = [
            pb.MonitorInfo(
                spec=spec, live_version=live[spec.name].version if spec.name in live else 0, note=notes[spec.name][0]
            )
            for spec in page
            if spec.name in notes
        ]
        return pb.ListMonitorsResponse(monitors=monitors, next_page_token=next_token(page, size, skipped + size))

    def Train(self, request: pb.TrainRequest, context: grpc.ServicerContext) -> pb.TrainResponse:
        return pb.TrainResponse(job=self._jobs.submit(self.registry.spec(request.monitor).name))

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

    def SyncDeployments(
        self, request: pb.SyncDeploymentsRequest, context: grpc.ServicerContext
    ) -> pb.SyncDeploymentsResponse:
        return pb.SyncDeploymentsResponse(deployments=self.registry.sync(request, _SYNC_SECONDS if request.wait else 0))


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Modeler:
    settings = service.settings
    database = Database(service.own_folder() / "registry.db", MIGRATIONS)
    service.on_close(database.close)
    registry = Registry(database)
    if settings.config:
        registry.apply(load_config(settings.config).monitors)
    ingest, detector, executor = Peer("ingest", settings.peers), Peer("detector", settings.peers), LocalExecutor()
    service.on_close(ingest.close)
    service.on_close(detector.close)
    trainer = Trainer(registry, executor, ingest, detector, clock)
    jobs = Jobs(database, trainer, service.stopping)
    scheduler = Scheduler(registry, jobs, trainer, clock)
    modeler = Modeler(registry, jobs, scheduler)
    service.repeat(jobs.work, wake=jobs.wake.set)
    service.on_close(executor.rest)
    service.repeat(scheduler.start_due_jobs, pause=1)
    service.serve("askew.v1.ModelerService", partial(add_ModelerServiceServicer_to_server, modeler)).set_ready(True)
    return modeler

"""The modeler service's calls, and its start."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import grpc

from askew.cluster.single import serve_from_one
from askew.errors import InvalidInput
from askew.runtime.database import Database
from askew.runtime.paging import next_token, page_bounds
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.specs.load import load_config
from askew.specs.monitors import is_trained, why_untrained
from askew.training.executor import new_executor
from askew.training.options import varied
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2_grpc import ModelerServiceServicer, add_ModelerServiceServicer_to_server
from askew.v1.rollout_pb2 import Rollout
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.accuracy_keeper import AccuracyKeeper
from askew_modeler.backtests import Backtests
from askew_modeler.feedback import FeedbackStore
from askew_modeler.imports import checked_import, checked_rule, joined
from askew_modeler.jobs import Jobs
from askew_modeler.registry import Registry, with_verdicts
from askew_modeler.runner import Runner
from askew_modeler.scheduler import Scheduler
from askew_modeler.schema import MIGRATIONS
from askew_modeler.trainer import Trainer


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
        live, reviews = self.registry.live(), self._scheduler.review([spec.name for spec in page])
        rollouts = self._rollouts([spec.name for spec in page])
        monitors = [
            pb.MonitorInfo(
                spec=spec,
                live_version=live.get(spec.name, pb.VersionInfo()).version,
                group_count=live.get(spec.name, pb.VersionInfo()).group_count,
                note=reviews[spec.name].note,
                trouble=reviews[spec.name].trouble,
                rollout=rollouts.get(spec.name),
            )
            for spec in page
            if spec.name in reviews
        ]
        return pb.ListMonitorsResponse(monitors=monitors, next_page_token=next_token(page, size, skipped + size))

    def ListRules(self, request: pb.ListRulesRequest, context: grpc.ServicerContext) -> pb.ListRulesResponse:
        skipped, size = page_bounds(request.page_size, request.page_token)
        with self.registry.read() as records:
            page = list(records.rules().values())[skipped : skipped + size]
        live, rollouts, rules = self.registry.live(), self._rollouts([rule.name for rule in page]), []
        for rule in page:
            info = live.get(rule.name, pb.VersionInfo(rule=rule))
            note = "It differs from the rule that was applied last." * (info.rule != rule)
            rules.append(pb.RuleInfo(spec=rule, live_version=info.version, note=note, rollout=rollouts.get(rule.name)))
        return pb.ListRulesResponse(rules=rules, next_page_token=next_token(page, size, skipped + size))

    def Train(self, request: pb.TrainRequest, context: grpc.ServicerContext) -> pb.TrainResponse:
        applied = spec = self._trainable(request.monitor)
        if request.options or request.HasField("spec"):
            spec = varied(applied, request.spec if request.HasField("spec") else applied, request.options)
        job = self._jobs.submit(spec.name, pb.JOB_CAUSE_REQUEST, request.actor, None if spec == applied else spec)
        return pb.TrainResponse(job=job)

    def GetJob(self, request: pb.GetJobRequest, context: grpc.ServicerContext) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=self._jobs.get(request.id))

    def ListJobs(self, request: pb.ListJobsRequest, context: grpc.ServicerContext) -> pb.ListJobsResponse:
        before, size = page_bounds(request.page_size, request.page_token)
        if not (page := self._jobs.before(before, size, request.monitor)) and request.monitor and not before:
            self.registry.spec(request.monitor)
        return pb.ListJobsResponse(jobs=page, next_page_token=next_token(page, size, page[-1].id if page else 0))

    def CancelJob(self, request: pb.CancelJobRequest, context: grpc.ServicerContext) -> pb.CancelJobResponse:
        return pb.CancelJobResponse(job=self._jobs.cancel(request.id, request.actor))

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
        self, request_iterator: Iterator[pb.ImportVersionRequest], context: grpc.ServicerContext
    ) -> pb.ImportVersionResponse:
        first = next(request_iterator, pb.ImportVersionRequest())
        if first.info.HasField("rule"):
            info = self.registry.add_rule(checked_rule(first.info, first.monitor), first.actor)
        else:
            spec = self._trainable(first.monitor)
            version, about = checked_import(first.info, joined(first, request_iterator), spec)
            info = self.registry.add_imported(version, about, first.actor)
        return pb.ImportVersionResponse(version=info)

    def ProposeRule(self, request: pb.ProposeRuleRequest, context: grpc.ServicerContext) -> pb.ProposeRuleResponse:
        return pb.ProposeRuleResponse(version=self.registry.add_rule(request.rule, request.actor))

    def RollOut(self, request: pb.RollOutRequest, context: grpc.ServicerContext) -> pb.RollOutResponse:
        self._versioned(request.monitor)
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
        return self.registry.sync(request)

    def Backtest(self, request: pb.BacktestRequest, context: grpc.ServicerContext) -> Iterator[pb.BacktestResponse]:
        return self._backtests.run(request, context.add_callback)

    def Forecast(self, request: pb.ForecastRequest, context: grpc.ServicerContext) -> Iterator[pb.ForecastResponse]:
        return self._trainer.forecast(request)

    def AddFeedback(self, request: pb.AddFeedbackRequest, context: grpc.ServicerContext) -> pb.AddFeedbackResponse:
        spec = self._versioned(request.feedback.monitor)
        stored = self._feedback.add(request.feedback, spec)
        self._learn(spec)
        return pb.AddFeedbackResponse(feedback=stored)

    def ListFeedback(self, request: pb.ListFeedbackRequest, context: grpc.ServicerContext) -> pb.ListFeedbackResponse:
        after, size = page_bounds(request.page_size, request.page_token)
        page = self._feedback.of(self.registry.applied(request.monitor).name, after, size)
        return pb.ListFeedbackResponse(
            feedback=page, next_page_token=next_token(page, size, page[-1].id if page else 0)
        )

    def RemoveFeedback(
        self, request: pb.RemoveFeedbackRequest, context: grpc.ServicerContext
    ) -> pb.RemoveFeedbackResponse:
        spec = self._versioned(request.monitor)
        self._feedback.remove(spec.name, request.id)
        self._learn(spec)
        return pb.RemoveFeedbackResponse()

    def _learn(self, spec: MonitorSpec | RuleSpec) -> None:
        if isinstance(spec, MonitorSpec):
            self._jobs.submit(spec.name, pb.JOB_CAUSE_FEEDBACK)

    def _rollouts(self, names: list[str]) -> dict[str, Rollout]:
        with self.registry.read() as records:
            rollouts = records.rollouts()
            return {name: with_verdicts(records, rollouts[name]) for name in names if name in rollouts}

    def _versioned(self, name: str) -> MonitorSpec | RuleSpec:
        return spec if isinstance(spec := self.registry.applied(name), RuleSpec) else self._trainable(name)

    def _trainable(self, name: str) -> MonitorSpec:
        spec = self.registry.spec(name)
        if not is_trained(spec):
            raise InvalidInput(f"{name} is not trained, because {why_untrained(spec)}. Change it in askew.yml.")
        return spec


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Any:
    calls = pb.DESCRIPTOR.services_by_name["ModelerService"]
    return serve_from_one(service, calls, add_ModelerServiceServicer_to_server, partial(_assemble, clock=clock))


def _assemble(service: Service, clock: Callable[[], int]) -> Modeler:
    settings, database = service.settings, Database(service.store("registry"), MIGRATIONS)
    service.on_close(database.close)
    registry, feedback = Registry(database, clock), FeedbackStore(database)
    if settings.config:
        config = load_config(settings.config)
        registry.apply(config.monitors, config.rules, "askew serve")
    ingest, detector, executor = Peer("ingest", settings.peers), Peer("detector", settings.peers), new_executor()
    service.on_close(ingest.close)
    service.on_close(detector.close)
    trainer = Trainer(registry, feedback, executor, ingest, detector, clock)
    jobs = Jobs(database, clock)
    runner, scheduler = Runner(jobs, trainer, service.stopping), Scheduler(registry, jobs, trainer, clock)
    service.on_close((backtesters := new_executor()).rest)
    backtests = Backtests(registry, feedback, trainer, backtesters, ingest, detector, clock)
    modeler = Modeler(registry, feedback, trainer, jobs, scheduler, backtests)
    service.repeat(runner.work, wake=jobs.wake.set)
    service.on_close(executor.rest)
    service.repeat(runner.tend, pause=0.2)
    service.repeat(AccuracyKeeper(registry, feedback, detector).refresh, pause=1)
    service.repeat(scheduler.start_due_jobs, pause=1)
    return modeler

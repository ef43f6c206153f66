"""The alerter service's calls, and its start."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc

from askew.cluster.single import serve_from_one
from askew.data.time import HOUR, SECOND
from askew.errors import NotFound, suggest
from askew.runtime.disks import disk_warnings
from askew.runtime.retention import RetentionClock
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.specs import complete_routing
from askew.specs.load import load_config
from askew.specs.selectors import Matcher
from askew.v1 import alerter_pb2 as pb
from askew.v1.alerter_pb2_grpc import AlerterServiceServicer, add_AlerterServiceServicer_to_server
from askew.v1.config_pb2 import Config
from askew.v1.receiver_pb2 import Receiver
from askew_alerter import answers, failures, incidents, ranking
from askew_alerter.courier import Courier
from askew_alerter.digests import post_due_digests
from askew_alerter.follower import Follower
from askew_alerter.holds import Holds
from askew_alerter.intake import Intake
from askew_alerter.painter import Painter
from askew_alerter.setbacks import Setbacks
from askew_alerter.store import Store
from askew_alerter.telemetry import METRICS
from askew_alerter.trial import send_test
from askew_alerter.upkeep import expire
from askew_alerter.watch import WATCHED, Watch

# Between commits of findings, so that a flood is stored in batches.
_COMMIT_PAUSE_SECONDS = 0.01
_WATCH_SECONDS = 10

Context = grpc.ServicerContext


class Alerter(AlerterServiceServicer):
    def __init__(self, store: Store, peers: str | None, employ: Callable[[Courier], None]) -> None:
        """`employ` is given each new receiver's courier, and must see to it that it runs."""
        self.store, self._employ = store, employ
        self._holds, self.painter = Holds(store), Painter(peers)
        self.intake = Intake(store, self._holds)
        self._peers = {name: Peer(name, peers) for name in WATCHED}
        self.watch = Watch(store, self.intake, self._peers)
        self._couriers: dict[str, Courier] = {}
        self._applying = threading.Lock()
        self.warnings: Callable[[], list[str]] = list

    def apply(self, config: Config) -> None:
        routing = complete_routing(config)
        with self._applying:
            self.intake.apply(routing)
            for receiver in routing.receivers:
                if receiver.name not in self._couriers:
                    self._couriers[receiver.name] = courier = Courier(
                        receiver.name, self.store, self._holds, self.painter
                    )
                    self.store.listeners.append(courier.wake.set)
                    self._employ(courier)

    def watch_afresh(self) -> None:
        self.watch = Watch(self.store, self.intake, self._peers)

    def hang_up(self) -> None:
        for peer in self._peers.values():
            peer.close()

    def close(self) -> None:
        for courier in self._couriers.values():
            courier.close()
        self.painter.close()
        self.store.close()

    def ApplyRouting(self, request: pb.ApplyRoutingRequest, context: Context) -> pb.ApplyRoutingResponse:
        self.apply(request.config)
        return pb.ApplyRoutingResponse()

    def GetAlerterStatus(self, request: pb.GetAlerterStatusRequest, context: Context) -> pb.GetAlerterStatusResponse:
        return pb.GetAlerterStatusResponse(
            sequence=self.store.place[1],
            receivers=[answers.receiver_status(self.store, name) for name in self.store.router.receivers],
            holds=[hold.reason for _, hold in self._holds.screen(self.store.clock()).timed],
            troubles=self.watch.troubles() + self.warnings(),
        )

    def ListAlerts(self, request: pb.ListAlertsRequest, context: Context) -> pb.ListAlertsResponse:
        return answers.list_alerts(self.store, request)

    def RankAlerts(self, request: pb.RankAlertsRequest, context: Context) -> pb.RankAlertsResponse:
        return ranking.rank_alerts(self.store, request)

    def GetAlert(self, request: pb.GetAlertRequest, context: Context) -> pb.GetAlertResponse:
        return pb.GetAlertResponse(alert=answers.get_alert(self.store, request.id))

    def Acknowledge(self, request: pb.AcknowledgeRequest, context: Context) -> pb.AcknowledgeResponse:
        return pb.AcknowledgeResponse(count=self.intake.acknowledge(request.alerts, request.by, request.note))

    def CloseAlerts(self, request: pb.CloseAlertsRequest, context: Context) -> pb.CloseAlertsResponse:
        return pb.CloseAlertsResponse(count=self.intake.close(request.alerts, request.by, request.note))

    def ListFailedMessages(
        self, request: pb.ListFailedMessagesRequest, context: Context
    ) -> pb.ListFailedMessagesResponse:
        return answers.list_failed_messages(self.store, request)

    def Resend(self, request: pb.ResendRequest, context: Context) -> pb.ResendResponse:
        names = [self._receiver(request.receiver).name] if request.receiver else list(self.store.router.receivers)
        with self.store.read() as connection:
            number = incidents.find(connection, request.id).number if request.id else None
        with self.store.change() as (connection, revision):
            count = failures.resend(connection, revision, self.store.clock(), names, incident=number)
        return pb.ResendResponse(count=count)

    def SendTest(self, request: pb.SendTestRequest, context: Context) -> pb.SendTestResponse:
        send_test(self.store, self._receiver(request.receiver))
        return pb.SendTestResponse()

    def AddSilence(self, request: pb.AddSilenceRequest, context: Context) -> pb.AddSilenceResponse:
        self._holds.add_silence(request.silence)
        picks = Matcher(request.silence.match)
        with self.store.read() as connection:
            count = sum(picks(incident.latest) for incident in incidents.read_open(connection))
        return pb.AddSilenceResponse(silence=request.silence, open_incidents=count)

    def ListSilences(self, request: pb.ListSilencesRequest, context: Context) -> pb.ListSilencesResponse:
        return pb.ListSilencesResponse(silences=self._holds.silences())

    def RemoveSilence(self, request: pb.RemoveSilenceRequest, context: Context) -> pb.RemoveSilenceResponse:
        self._holds.remove_silence(request.id)
        return pb.RemoveSilenceResponse()

    def _receiver(self, name: str) -> Receiver:
        receivers = self.store.router.receivers
        if name not in receivers:
            raise NotFound(f"There is no receiver {name!r}. {suggest(name, receivers)}")
        return receivers[name]


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Any:
    calls = pb.DESCRIPTOR.services_by_name["AlerterService"]
    return serve_from_one(service, calls, add_AlerterServiceServicer_to_server, partial(_assemble, clock=clock))


def _assemble(service: Service, clock: Callable[[], int]) -> Alerter:
    settings = service.settings
    store = Store(service.store("alerts"), clock, service.stopping)
    setbacks, believed, retention = Setbacks(store), RetentionClock(store).for_expiring, settings.finding_retention

    def employ(courier: Courier) -> None:
        service.repeat(setbacks.heeding(courier.work, forget=courier.close), wake=courier.wake.set)

    def watch() -> None:
        # An alerter that cannot store could raise no alert, so it must send no heartbeat.
        with store.change():
            pass
        alerter.watch.check()

    alerter = Alerter(store, settings.peers, employ)
    if not settings.cluster:
        alerter.warnings = partial(disk_warnings, settings.folder)
    service.on_close(alerter.close)
    alerter.apply(load_config(settings.config) if settings.config else store.router.config)
    follower = Follower(Peer("detector", settings.peers), alerter.intake, store.place)
    service.repeat(follower.read)
    service.repeat(follower.store, pause=_COMMIT_PAUSE_SECONDS, wake=follower.stop)
    service.repeat(setbacks.look, pause=0.5)
    service.repeat(setbacks.heeding(watch, forget=alerter.watch_afresh), pause=_WATCH_SECONDS, wake=alerter.hang_up)
    service.repeat(lambda: post_due_digests(store), pause=1)
    service.repeat(lambda: expire(store, believed(clock()) - retention), pause=min(HOUR, retention / 4) / SECOND)
    service.measure(METRICS, alerter.GetAlerterStatus, pb.GetAlerterStatusRequest())
    return alerter

"""The alerter service's calls, its reading of findings, and its start."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import grpc

from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.specs import complete_routing
from askew.specs.load import load_config
from askew.v1 import alerter_pb2 as pb
from askew.v1.alerter_pb2_grpc import AlerterServiceServicer, add_AlerterServiceServicer_to_server
from askew.v1.config_pb2 import Config
from askew.v1.detector_pb2 import WatchFindingsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import Finding
from askew.v1.routing_pb2 import Receiver, Route
from askew_alerter.courier import Courier
from askew_alerter.outbox import Outbox


class Alerter(AlerterServiceServicer):
    def __init__(self, service: Service, outbox: Outbox, clock: Callable[[], int]) -> None:
        self._service, self._outbox, self._clock = service, outbox, clock
        self._couriers: dict[str, Courier] = {}
        self._routing_lock = threading.Lock()

    def ApplyRouting(self, request: pb.ApplyRoutingRequest, context: grpc.ServicerContext) -> pb.ApplyRoutingResponse:
        self.apply(request.receivers, request.routes)
        return pb.ApplyRoutingResponse()

    def GetAlerterStatus(
        self, request: pb.GetAlerterStatusRequest, context: grpc.ServicerContext
    ) -> pb.GetAlerterStatusResponse:
        return pb.GetAlerterStatusResponse(
            receivers=[self._outbox.status(one.name) for one in self._outbox.routing.receivers]
        )

    def apply(self, receivers: Sequence[Receiver], routes: Sequence[Route]) -> None:
        routing = complete_routing(Config(receivers=receivers, routes=routes))
        with self._routing_lock:
            self._outbox.set_routing(routing, self._clock())
            for receiver in routing.receivers:
                if receiver.name not in self._couriers:
                    self._couriers[receiver.name] = courier = Courier(receiver.name, self._outbox, self._clock)
                    self._service.repeat(courier.work, wake=courier.wake.set)

    def follow(self, detector: Peer) -> None:
        store_id, sequence = self._outbox.place
        request = WatchFindingsRequest(after_sequence=sequence, store_id=store_id)
        with detector.errors():
            for reply in DetectorServiceStub(detector.channel).WatchFindings(request):
                with self._routing_lock:
                    owed = route(reply.findings, self._outbox.routing.routes)
                    self._outbox.add(
                        owed, (reply.store_id, max(reply.sequences, default=reply.after_sequence)), self._clock()
                    )
                    for courier in self._couriers.values():
                        courier.wake.set()


def route(findings: Sequence[Finding], routes: Sequence[Route]) -> Iterator[tuple[Finding, str, int]]:
    """Pair each finding with its receivers, and with the shortest wait among the routes that lead to each."""
    for finding in findings:
        matching = [one for one in routes if finding.severity >= one.severity]
        for name in dict.fromkeys(name for one in matching for name in one.to):
            yield finding, name, min(one.group_wait.ToNanoseconds() for one in matching if name in one.to)


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Alerter:
    settings = service.settings
    outbox = Outbox(service.own_folder() / "alerts.db")
    service.on_close(outbox.close)
    alerter = Alerter(service, outbox, clock)
    routing = load_config(settings.config) if settings.config else outbox.routing
    alerter.apply(routing.receivers, routing.routes)
    detector = Peer("detector", settings.peers)
    service.repeat(lambda: alerter.follow(detector), wake=detector.close)
    service.repeat(lambda: outbox.expire(clock() - settings.finding_retention), pause=3600)
    service.serve("askew.v1.AlerterService", partial(add_AlerterServiceServicer_to_server, alerter)).set_ready(True)
    return alerter

"""A process that shares a service's work with others: ingest or the detector."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.descriptor import ServiceDescriptor

from askew.cluster.board import BEAT_SECONDS, LOOK_SECONDS, Board
from askew.cluster.forwarding import WHOLE_REPLICA, Remotes, Switchboard, piece_meant
from askew.cluster.homes import Kind
from askew.cluster.jetstream import JetStream
from askew.cluster.postgres import Postgres
from askew.cluster.sharing import Held, Sharing, Tenure
from askew.errors import Unavailable
from askew.runtime.cluster_settings import Cluster
from askew.runtime.service import Service
from askew.runtime.settings import split_address
from askew.v1.cluster_pb2 import ReplicaStatus

Answer = TypeVar("Answer")


def own_address(service: Service, cluster: Cluster) -> str:
    host, port = split_address(service.settings.listen)
    if not cluster.host and host in ("0.0.0.0", "[::]"):
        host = socket.gethostbyname(socket.gethostname())
    return f"{cluster.host or host}:{port}"


class Replica(ABC, Generic[Held]):
    """It answers calls from the start. Until NATS and PostgreSQL can be reached, the answer says what is missing."""

    # The servicer for calls from outside.
    router: Any

    def __init__(self, service: Service, cluster: Cluster, name: str, calls: ServiceDescriptor) -> None:
        self.service, self.cluster, self._name = service, cluster, name
        self.address = own_address(service, cluster)
        self.postgres, self.jetstream, self.remotes = Postgres(cluster), JetStream(cluster), Remotes(name, calls)
        for one in (self.postgres, self.jetstream, self.remotes):
            service.on_close(one.close)
        self.front: Any = Switchboard(self._servicer)
        self._trouble: str | None = "This replica is starting. The call can be repeated."

    def join(self, set_ready: Callable[[bool], None]) -> None:
        service = self.service

        def enter() -> None:
            try:
                self.postgres.require_whole()
                self.jetstream.require_answer()
                self.board = Board(self.jetstream, self._name, self.address)
                self.board.look()
                self._prepare()
            except Unavailable as error:
                self._trouble = str(error)
                raise
            self.sharing = Sharing(self.board, self.postgres, self._open)
            self._trouble = None
            with Service(service.settings, service.stopping) as member:
                self._take_part(member, set_ready)
                service.stopping.wait()
            service.fault = service.fault or member.fault

        service.repeat(enter)

    def require_joined(self) -> None:
        if self._trouble is not None:
            raise Unavailable(self._trouble)

    def partition_count(self) -> int:
        return self.postgres.fact("partitions", self.cluster.partitions)

    def owner_of(self, key: str) -> Any:
        """Give the servicer for a piece of work, wherever it is."""
        self.board.require_fresh()
        address = self.board.owner_address(key)
        return self._own(key) if address is None or address == self.address else self.remotes.at(address, key)

    def ask_others(self, ask: Callable[[Any], Answer], absent: Callable[[str, str], Answer]) -> list[Answer]:
        """`absent` is given the address of one that does not answer, and the reason."""

        def answer_of(address: str) -> Answer:
            try:
                return ask(self.remotes.at(address))
            except Unavailable as error:
                return absent(address, str(error))

        self.board.require_fresh()
        with ThreadPoolExecutor() as threads:
            return list(threads.map(answer_of, set(self.board.replicas().values()) - {self.address}))

    def statuses_of_others(self, ask: Callable[[Any], Answer], reply: Callable[..., Answer]) -> list[Answer]:
        """One that does not answer is listed with the reason."""
        return self.ask_others(ask, lambda address, why: reply(replicas=[ReplicaStatus(address=address, problem=why)]))

    def _own(self, key: str) -> Any:
        if (work := self.sharing.held.get(key)) and not work.term.stopping.is_set():
            return work.calls
        changing = f"{self._describe(key)} is changing hands. The call can be repeated."
        raise Unavailable(self.sharing.faults.get(key) or changing)

    def _servicer(self, context: grpc.ServicerContext) -> Any:
        self.require_joined()
        if (piece := piece_meant(context)) is None:
            return self.router
        self.board.require_fresh()
        return self._calls_of_replica() if piece == WHOLE_REPLICA else self._own(piece)

    def _take_part(self, member: Service, set_ready: Callable[[bool], None]) -> None:
        def look() -> None:
            is_ready = False
            try:
                self.board.look()
                self.remotes.keep(self.board.replicas().values())
                with suppress(Unavailable):
                    self._require_ready()
                    is_ready = True
            finally:
                set_ready(is_ready)

        def balance() -> None:
            self.board.changed.clear()
            self.sharing.balance(self._pools())
            self._after_balancing()
            self.board.changed.wait(LOOK_SECONDS)

        member.on_close(self._say_goodbye)
        member.on_close(self.sharing.leave)
        member.repeat(self._probe, pause=BEAT_SECONDS)
        member.repeat(self.board.beat, pause=BEAT_SECONDS)
        member.repeat(look, pause=LOOK_SECONDS)
        member.repeat(balance, wake=self.board.changed.set)

    def _after_balancing(self) -> None:
        """What is held may have changed."""

    def _probe(self) -> None:
        self.postgres.now()
        self.board.note_fit()

    def _say_goodbye(self) -> None:
        with suppress(Unavailable):
            self.board.beat(gone=True)

    @abstractmethod
    def _prepare(self) -> None:
        """Do what must be done before any work is taken. It is repeated if it fails."""

    @abstractmethod
    def _pools(self) -> Mapping[str, Kind]:
        """List the work to be shared."""

    @abstractmethod
    def _open(self, tenure: Tenure) -> Held: ...

    @abstractmethod
    def _require_ready(self) -> None: ...

    @abstractmethod
    def _describe(self, key: str) -> str: ...

    @abstractmethod
    def _calls_of_replica(self) -> Any:
        """Give what answers another replica that asks about this one as a whole."""

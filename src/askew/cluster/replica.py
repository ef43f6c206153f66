"""A process that shares a service's work with others: ingest or the detector."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic

import grpc
from google.protobuf.descriptor import ServiceDescriptor

from askew.cluster.board import BEAT_SECONDS, LOOK_SECONDS, Board
from askew.cluster.forwarding import Remotes
from askew.cluster.jetstream import JetStream
from askew.cluster.postgres import Postgres
from askew.cluster.settings import Cluster
from askew.cluster.sharing import Held, Sharing, Tenure
from askew.errors import Unavailable
from askew.runtime.service import Service
from askew.runtime.settings import split_address


def own_address(service: Service, cluster: Cluster) -> str:
    host, port = split_address(service.settings.listen)
    if not cluster.host and host in ("0.0.0.0", "[::]"):
        host = socket.gethostbyname(socket.gethostname())
    return f"{cluster.host or host}:{port}"


class Joining:
    """Makes a servicer once NATS and PostgreSQL answer. Until then each call is told what is missing."""

    def __init__(self, service: Service, join: Callable[[], Any]) -> None:
        self._service, self._join = service, join
        self._servicer: Any = None
        self._trouble = "This replica is starting. The call can be repeated."

    def servicer(self, context: grpc.ServicerContext | None = None) -> Any:
        if self._servicer is None:
            raise Unavailable(self._trouble)
        return self._servicer

    def work(self) -> None:
        try:
            self._servicer = self._join()
        except Unavailable as error:
            self._trouble = str(error)
            raise
        self._service.stopping.wait()


class Replica(Generic[Held]):
    def __init__(self, service: Service, cluster: Cluster, name: str, calls: ServiceDescriptor) -> None:
        self.service, self.cluster, self._name = service, cluster, name
        self.address = own_address(service, cluster)
        self.postgres, self.jetstream, self.remotes = Postgres(cluster), JetStream(cluster), Remotes(name, calls)
        for one in (self.postgres, self.jetstream, self.remotes):
            service.on_close(one.close)
        self.board: Board
        self.sharing: Sharing[Held]

    def partition_count(self) -> int:
        return self.postgres.fact("partitions", self.cluster.partitions)

    def share(self, open: Callable[[Tenure], Held]) -> None:
        self.board = Board(self.jetstream, self._name, self.address)
        self.sharing = Sharing(self.board, self.postgres, open)
        self.board.look()

    def begin(self, pools: Callable[[], Mapping[str, str]], tended: Callable[[], object]) -> None:
        """Let the others know of this replica, and take its share of what `pools` lists."""
        service = self.service

        def balance() -> None:
            try:
                self.sharing.balance(pools())
            finally:
                tended()

        service.on_close(self._say_goodbye)
        service.repeat(self.board.beat, pause=BEAT_SECONDS)
        service.repeat(self._look, pause=LOOK_SECONDS)
        service.on_close(self.sharing.leave)
        service.repeat(balance, pause=LOOK_SECONDS)

    def _look(self) -> None:
        self.board.look()
        self.remotes.keep(self.board.replicas().values())

    def _say_goodbye(self) -> None:
        with suppress(Unavailable):
            self.board.beat(gone=True)

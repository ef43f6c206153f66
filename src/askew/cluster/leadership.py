"""Replicas of which one works at a time, by holding a lock in PostgreSQL: the modeler and the alerter."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
import psycopg
from google.protobuf.descriptor import ServiceDescriptor

from askew.cluster.board import BEAT_SECONDS, LEASE_SECONDS
from askew.cluster.forwarding import Remotes, Switchboard, piece_meant
from askew.cluster.postgres import Claim, Postgres
from askew.cluster.replica import own_address
from askew.errors import Unavailable
from askew.runtime.cluster_settings import Cluster
from askew.runtime.database import Place
from askew.runtime.service import Service

log = logging.getLogger(__name__)

_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtextextended(%s, 1))"


class Term(Service):
    """A service within a service. Its stores lie in PostgreSQL, and are written under a claim."""

    def __init__(
        self, outer: Service, postgres: Postgres, claim: Claim, stopping: threading.Event, prefix: str = ""
    ) -> None:
        super().__init__(outer.settings, stopping)
        self._postgres, self._claim, self._prefix = postgres, claim, prefix

    def store(self, name: str) -> Place:
        return self._postgres.store(self._prefix + name, self._claim)


class Leadership:
    def __init__(
        self,
        service: Service,
        cluster: Cluster,
        name: str,
        calls: ServiceDescriptor,
        assemble: Callable[[Service], Any],
    ) -> None:
        self._service, self._name, self._assemble = service, name, assemble
        self._address, self._postgres = own_address(service, cluster), Postgres(cluster)
        self._remotes = Remotes(name, calls)
        service.on_close(self._postgres.close)
        service.on_close(self._remotes.close)
        # The servicer here, or else the address of the one that works.
        self.own: Any = None
        self._leader: str | None = None
        self._trouble = self._between_terms = f"No {name} replica is in charge just now. The call can be repeated."
        self.front = Switchboard(self._servicer)

    def contend(self, set_ready: Callable[[bool], None]) -> None:
        postgres = self._postgres
        try:
            postgres.require_whole()
            # The server ends the session of a process that has frozen, and that frees its lock.
            with postgres.errors(), postgres.connect(f"SET idle_session_timeout = '{LEASE_SECONDS}s'") as session:
                self._trouble = self._between_terms
                while not self._service.stopping.is_set():
                    if session.execute(_TRY_LOCK, [f"{postgres.name} {self._name}"]).fetchone() == (True,):
                        self._follow(None, set_ready)
                        return self._lead(session, set_ready)
                    self._follow(postgres.claimant(self._name), set_ready)
                    self._service.stopping.wait(BEAT_SECONDS / 2)
        except Unavailable as error:
            self._trouble = str(error)
            raise
        finally:
            self._follow(None, set_ready)

    def _follow(self, leader: str | None, set_ready: Callable[[bool], None]) -> None:
        self._leader = None if leader == self._address else leader
        self._remotes.keep([self._leader])
        set_ready(self._leader is not None)

    def _lead(self, session: psycopg.Connection[Any], set_ready: Callable[[bool], None]) -> None:
        claim = self._postgres.claim(self._name, self._postgres.next_epoch(self._name), self._address)
        # The claim outlasts an orderly stop, so that a message which is on its way out is recorded as sent.
        with Term(self._service, self._postgres, claim, threading.Event()) as term:
            term.repeat(partial(self._keep_lock, session, claim), pause=BEAT_SECONDS)
            try:
                self.own = self._assemble(term)
                log.info("This replica is now in charge.")
                set_ready(True)
                while not (claim.lost.wait(0.1) or term.stopping.is_set() or self._service.stopping.is_set()):
                    pass
            finally:
                self.own = None
        claim.lost.set()
        if term.fault:
            self._service.fail(term.fault)

    def _keep_lock(self, session: psycopg.Connection[Any], claim: Claim) -> None:
        asked = time.monotonic()
        try:
            session.execute("SELECT")
        except psycopg.Error:
            claim.lost.set()
        else:
            claim.sure_until = asked + LEASE_SECONDS

    def _servicer(self, context: grpc.ServicerContext) -> Any:
        if (own := self.own) is not None:
            return own
        if (leader := self._leader) is None or piece_meant(context):
            raise Unavailable(self._trouble)
        return self._remotes.at(leader)

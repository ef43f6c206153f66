"""Lets any replica take any call, by passing it on to the one that can answer."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from askew.errors import Unavailable
from askew.runtime import telemetry
from askew.runtime.interceptors import FOR_PIECE
from askew.runtime.rpc import CALL_SECONDS, Peer

WHOLE_REPLICA = "replica"
_LONGEST_CALL_SECONDS = 7 * 24 * 3600


def piece_meant(context: grpc.ServicerContext | None) -> str | None:
    """Say which piece a call is for, if another replica has passed it on."""
    metadata = context.invocation_metadata() if context else ()
    return next((str(value) for key, value in metadata if key == FOR_PIECE), None)


class Switchboard:
    """A servicer that asks, at each call, who is to answer it."""

    def __init__(self, choose: Callable[[grpc.ServicerContext], Any]) -> None:
        self._choose = choose

    def __getattr__(self, method: str) -> Callable[[Any, grpc.ServicerContext], Any]:
        return lambda request, context: getattr(self._choose(context), method)(request, context)


class Remotes:
    """The other replicas of a service."""

    def __init__(self, name: str, service: ServiceDescriptor) -> None:
        self._name, self._service, self._lock = name, service, threading.Lock()
        self._peers: dict[str, Peer] = {}

    def at(self, address: str, piece: str = WHOLE_REPLICA) -> Any:
        """Give what can be called as a servicer is. The context may be None."""
        with self._lock:
            if address not in self._peers:
                self._peers[address] = Peer(self._name, own_address=address)
            return _Remote(self._peers[address], self._service, piece)

    def keep(self, addresses: Iterable[str | None]) -> None:
        """Hang up on all others, which ends the calls that wait for them."""
        with self._lock:
            gone = [self._peers.pop(address) for address in self._peers.keys() - set(addresses)]
        for peer in gone:
            peer.close()

    def close(self) -> None:
        self.keep(())


class _Remote:
    def __init__(self, peer: Peer, service: ServiceDescriptor, piece: str) -> None:
        self._peer, self._service, self._metadata = peer, service, [(FOR_PIECE, piece)]

    def __getattr__(self, name: str) -> Callable[[Any, grpc.ServicerContext | None], Any]:
        method = self._service.methods_by_name[name]
        return partial(self._stream if method.server_streaming else self._call, method)

    def _call(self, method: MethodDescriptor, request: Any, context: grpc.ServicerContext | None) -> Any:
        with self._errors():
            return self._begin(method, request, context, CALL_SECONDS)

    def _stream(self, method: MethodDescriptor, request: Any, context: grpc.ServicerContext | None) -> Iterator[Any]:
        with self._errors():
            replies = self._begin(method, request, context, _LONGEST_CALL_SECONDS)
            try:
                if context:
                    context.add_callback(replies.cancel)
                yield from replies
            finally:
                replies.cancel()

    def _begin(self, method: Any, request: Any, context: grpc.ServicerContext | None, seconds: float) -> Any:
        kind = "_".join("stream" if many else "unary" for many in (method.client_streaming, method.server_streaming))
        path, reply = f"/{self._service.full_name}/{method.name}", GetMessageClass(method.output_type)
        call = getattr(self._peer.channel, kind)(path, lambda one: one.SerializeToString(), reply.FromString)
        seconds = min(context.time_remaining(), _LONGEST_CALL_SECONDS) if context else seconds
        return call(request, timeout=seconds, metadata=[*self._metadata, *(telemetry.metadata() or ())])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        advice = "Another replica will take over its work, and the call can be repeated."
        try:
            with self._peer.errors(advice):
                yield
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            # gRPC's word for a channel that `keep` has closed.
            raise Unavailable(f"The replica at {self._peer.address} has gone. {advice}") from None

"""The start of a service that does its work in one process, however many replicas it has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor

from askew.errors import InvalidInput
from askew.runtime.service import Service


def serve_from_one(
    service: Service,
    calls: ServiceDescriptor,
    register: Callable[[Any, grpc.Server], None],
    assemble: Callable[[Service], Any],
) -> Any:
    """`assemble` starts the work and gives the servicer. In a cluster it is called each time this one takes charge."""
    if (cluster := service.settings.cluster) is None:
        servicer = assemble(service)
        service.serve(calls.full_name, partial(register, servicer)).set_ready(True)
        return servicer
    if service.settings.config:
        # A replica that started again with an old file would undo what has been applied since.
        raise InvalidInput("A cluster's replicas take no --config. Start them without, and run `askew apply`.")
    from askew.cluster.leadership import Leadership

    leadership = Leadership(service, cluster, calls.name.removesuffix("Service").lower(), calls, assemble)
    server = service.serve(calls.full_name, partial(register, leadership.front))
    service.repeat(partial(leadership.contend, server.set_ready))
    return leadership

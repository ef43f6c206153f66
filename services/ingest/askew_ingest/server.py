"""The start of the ingest service."""

import time
from collections.abc import Callable
from typing import Any

import grpc

from askew.runtime.database import Database
from askew.runtime.service import Service
from askew.runtime.settings import http_address
from askew.runtime.web import WebServer
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew.v1.ingest_pb2_grpc import add_IngestServiceServicer_to_server
from askew_ingest.ended_series import Charge
from askew_ingest.kafka import read_kafka
from askew_ingest.log import SqliteLog
from askew_ingest.protocols.routes import Routes
from askew_ingest.schema import MIGRATIONS
from askew_ingest.series import SeriesRegistry
from askew_ingest.servicer import Ingest
from askew_ingest.telemetry import METRICS, traced


def start(service: Service, clock: Callable[[], int] = time.time_ns) -> Any:
    ingest: Any
    if cluster := service.settings.cluster:
        from askew_ingest.cluster.replica import IngestReplica

        ingest = IngestReplica(service, cluster, clock)
        calls = ingest.front
    else:
        calls = ingest = _embedded(service, clock)
    ingest.kafka_status = read_kafka(service, ingest, ingest.postgres.store if cluster else service.store)
    service.measure(METRICS, ingest.own_status, GetIngestStatusRequest())
    routes = Routes(ingest, service.settings.beacons)

    def register(server: grpc.Server) -> None:
        add_IngestServiceServicer_to_server(calls, server)
        routes.add_otlp(server)

    service.on_close(WebServer(http_address(service.settings.listen), traced(routes)).stop)
    server = service.serve("askew.v1.IngestService", register)
    if cluster:
        ingest.join(server.set_ready)
    else:
        server.set_ready(True)
    return ingest


def _embedded(service: Service, clock: Callable[[], int]) -> Ingest:
    log = SqliteLog(service.own_folder() / "log.db")
    service.on_close(log.close)
    database = Database(service.store("history"), MIGRATIONS, bulky=True)
    service.on_close(database.close)
    registry = SeriesRegistry(database)
    service.repeat(registry.shrink, pause=1)
    return Ingest(service, log, database, registry, clock, Charge(database))

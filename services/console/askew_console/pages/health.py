"""How the services are, how far behind, and what they have left out."""

import time

from flask import Blueprint, render_template

from askew.v1.alerter_pb2 import GetAlerterStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew_console.catalog import read_catalog
from askew_console.link import ask, link, unless_down

routes = Blueprint("health", __name__)


@routes.get("/health")
def health() -> str:
    catalog = read_catalog()
    detector = catalog.detector
    return render_template(
        "health.html",
        catalog=catalog,
        lag=time.time_ns() - detector.arrival_time.ToNanoseconds() if detector and detector.offset else None,
        ingest=unless_down(ask, "ingest", "GetIngestStatus", GetIngestStatusRequest()),
        alerter=unless_down(ask, "alerter", "GetAlerterStatus", GetAlerterStatusRequest()),
        addresses={name: peer.address for name, peer in link().peers.items()},
    )

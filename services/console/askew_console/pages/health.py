"""How the services are, how far behind, and what they have left out."""

from flask import Blueprint, render_template

from askew.v1.alerter_pb2 import GetAlerterStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew_console.catalog import lag_of, read_catalog
from askew_console.link import ask, link, unless_down

routes = Blueprint("health", __name__)


@routes.get("/health")
def health() -> str:
    catalog = read_catalog()
    return render_template(
        "health.html",
        catalog=catalog,
        lag=lag_of(catalog.detector),
        ingest=unless_down(ask, "ingest", "GetIngestStatus", GetIngestStatusRequest()),
        alerter=unless_down(ask, "alerter", "GetAlerterStatus", GetAlerterStatusRequest()),
        addresses={name: peer.address for name, peer in link().peers.items()},
    )

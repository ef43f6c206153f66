"""The metrics and streams that have arrived."""

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, render_template, request

from askew.data.selector import selector_for
from askew.errors import NotFound
from askew.v1.ingest_pb2 import ListMetricsRequest, ListStreamsRequest
from askew_console.addresses import page_number
from askew_console.link import ask, unless_down

routes = Blueprint("data", __name__)

_PAGE = 50
_DESCRIBE_SECONDS = 20


@routes.get("/data")
def index() -> str:
    page, wanted = page_number(), request.args.get("q", "").strip().lower()
    sources = unless_down(lambda: [*_streams(ListStreamsRequest()), *_metrics(ListMetricsRequest())])
    found = [one for one in sources or () if wanted in one.name.lower()]
    shown = None if sources is None else found[(page - 1) * _PAGE : page * _PAGE]
    return render_template("data.html", sources=shown, count=len(found), page=page, more=len(found) > page * _PAGE)


@routes.get("/data/<any(metric, stream):kind>")
def source(kind: str) -> str:
    """The name is a parameter, since it may hold any character."""
    name, found = request.args.get("name", ""), list[Any]()
    if name and kind == "metric":
        found += _metrics(ListMetricsRequest(metric=selector_for(name), detailed=True))
    elif name:
        found += _streams(ListStreamsRequest(stream=name, detailed=True))
    if not found:
        raise NotFound(f"There is no {kind} {name!r}.")
    return render_template("source.html", kind=kind, source=found[0])


def _metrics(order: ListMetricsRequest) -> Sequence[Any]:
    return [one for reply in ask("ingest", "ListMetrics", order, _DESCRIBE_SECONDS) for one in reply.metrics]


def _streams(order: ListStreamsRequest) -> Sequence[Any]:
    return [one for reply in ask("ingest", "ListStreams", order, _DESCRIBE_SECONDS) for one in reply.streams]

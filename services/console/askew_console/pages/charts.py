"""The stretch of one series that a chart asks for."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from flask import Blueprint, request

from askew.charts.figure import clocks
from askew.data.time import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    format_duration,
    format_time,
    parse_duration,
    parse_time,
    stamp,
    zone_named,
)
from askew.errors import InvalidInput
from askew.v1.detector_pb2 import DrawGroupsRequest
from askew.v1.modeler_pb2 import MonitorInfo
from askew.v1.spec_pb2 import MonitorSpec
from askew_console.addresses import given_labels
from askew_console.catalog import Entry, read_catalog
from askew_console.figures import STRETCHES, chart_of, steady_zone
from askew_console.link import ask

routes = Blueprint("charts", __name__)

DRAW_SECONDS = 20
_SPANS = (15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_FEWEST_WINDOWS, _USUAL_WINDOWS = 10, 250


@routes.get("/monitors/<name>/chart")
def chart(name: str) -> dict[str, Any]:
    """`from` and `to` may be clocks in the zone `read_in`. The reply's `view` has them as any reader can use them."""
    entry, given = read_catalog().entry(name), request.args
    # A day is the monitor's own, wherever its reader is.
    is_daily = entry.window >= DAY
    zone = entry.status.timezone if entry.status and is_daily else _known_or_utc(given.get("zone", ""))
    order, view = DrawGroupsRequest(monitor=name, stretches=STRETCHES, explain=True), {}
    order.groups.add(labels=given_labels())
    if "last" in given:
        order.last.FromNanoseconds(parse_duration(given["last"]))
    for field, parameter in (("start", "from"), ("end", "to")):
        if parameter in given:
            edge = parse_time(given[parameter], given.get("read_in", zone))
            getattr(order, field).CopyFrom(stamp(edge))
            view[parameter] = format_time(edge // MILLISECOND * MILLISECOND)
    if not (drawings := ask("detector", "DrawGroups", order, DRAW_SECONDS).drawings):
        return {"figures": [], "caption": "No windows were judged in this time.", "view": view}
    starts = drawings[0].windows.start_unix_nano
    spec = entry.info.spec if isinstance(entry.info, MonitorInfo) else MonitorSpec()
    figures = chart_of(drawings[0], spec, zone if is_daily else steady_zone(zone, starts[0], starts[-1]))
    age = time.time_ns() - starts[-1] - entry.window
    if "to" not in given and age > max(3 * entry.window, 5 * MINUTE):
        figures["caption"] += f". The latest ended {format_duration(age // MINUTE * MINUTE)} ago"
    return figures | {"view": view}


@routes.app_template_global()
def spans_for(entry: Entry) -> tuple[list[str], str]:
    """Give the spans of time that are worth offering, and the one to start with."""
    window = entry.window or MINUTE
    spans = [span for span in _SPANS if span >= _FEWEST_WINDOWS * window] or [_USUAL_WINDOWS // 10 * window]
    usual = next((span for span in spans if span >= _USUAL_WINDOWS * window), spans[-1])
    offered = [span for span in spans if span <= max(30 * DAY, usual)]
    return list(map(format_duration, offered)), format_duration(usual)


def _known_or_utc(zone: str) -> str:
    """A browser may name a zone that has no rules here, such as Etc/Unknown. The caption says which one is used."""
    with suppress(InvalidInput, pl.exceptions.ComputeError):
        zone_named(zone)
        clocks(np.zeros(1, np.int64), zone)
        return zone or "UTC"
    return "UTC"

"""The silences that are in force or to come."""

import time

from flask import Blueprint, render_template

from askew.data.patterns import compile_pattern
from askew.v1.alerter_pb2 import ListSilencesRequest
from askew_console.catalog import read_catalog
from askew_console.link import ask, unless_down

routes = Blueprint("silences", __name__)


@routes.get("/silences")
def index() -> str:
    found, catalog = unless_down(ask, "alerter", "ListSilences", ListSilencesRequest()), read_catalog()
    names = sorted(catalog.entries)
    patterns = {name for one in found.silences for name in one.match.names} if found and catalog.has_modeler else ()
    unfit = {pattern for pattern in patterns if not any(map(compile_pattern(pattern), names))}
    return render_template("silences.html", found=found, names=names, unfit=unfit, now=time.time_ns())

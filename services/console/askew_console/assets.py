"""Scripts, styles and the icon. Each URL holds a hash of the content, so a browser fetches it once."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from flask import Blueprint, Response, abort, request, url_for

routes = Blueprint("assets", __name__)

_FILES = {file.name: file for file in (files(__package__) / "static").iterdir()}
_FILES["plotly.js"] = files("plotly") / "package_data" / "plotly.min.js"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_WORTH_COMPRESSING = 2000


def asset_url(name: str) -> str:
    return url_for("assets.asset", digest=_digest(name), name=name)


@routes.get("/assets/<digest>/<name>")
def asset(digest: str, name: str) -> Response:
    if name not in _FILES:
        abort(404)
    zipped = _takes_gzip()
    reply = Response(_zipped(name) if zipped else _FILES[name].read_bytes(), mimetype=_TYPES[PurePath(name).suffix])
    if zipped:
        reply.content_encoding = "gzip"
    if digest == _digest(name):
        reply.headers["Cache-Control"] = "public, max-age=31536000, immutable"
    return reply


@routes.after_app_request
def compress(reply: Response) -> Response:
    reply.vary.add("Accept-Encoding")
    if not reply.content_encoding and (reply.content_length or 0) > _WORTH_COMPRESSING and _takes_gzip():
        reply.data, reply.content_encoding = gzip.compress(reply.data, 1), "gzip"
    return reply


def warm_up() -> None:
    for name in _FILES:
        _digest(name)
        _zipped(name)


def _takes_gzip() -> bool:
    return bool(request.accept_encodings["gzip"])


@cache
def _digest(name: str) -> str:
    return hashlib.sha256(_FILES[name].read_bytes()).hexdigest()[:12]


@cache
def _zipped(name: str) -> bytes:
    return gzip.compress(_FILES[name].read_bytes(), 6)

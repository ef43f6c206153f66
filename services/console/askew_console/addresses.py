"""What the console's URLs hold, both ways."""

import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from flask import request, url_for

from askew.errors import InvalidInput

# Starts the name of a parameter that holds a label.
_LABEL = "l."
_LAST_PAGE = 1_000_000


def given_labels() -> dict[str, str]:
    return {name.removeprefix(_LABEL): value for name, value in request.values.items() if name.startswith(_LABEL)}


def label_parameters(labels: Mapping[str, str]) -> dict[str, str]:
    return {_LABEL + name: value for name, value in sorted(labels.items())}


def page_number() -> int:
    text = request.args.get("page") or "1"
    if not (text.isascii() and text.isdigit() and len(text) < 8 and 1 <= int(text) <= _LAST_PAGE):
        raise InvalidInput(f"{text!r} is not the number of a page.")
    return int(text)


def series_url(name: str, labels: Mapping[str, str], endpoint: str = "monitors.monitor", **more: Any) -> str:
    return _with_query(url_for(endpoint, name=name), label_parameters(labels) | more)


def here(**changes: Any) -> str:
    """Give this page's address with some parameters changed. None takes one out."""
    parameters = request.args.to_dict() | {"did": None, "live": None} | changes
    return _with_query(request.script_root + request.path, parameters)


def back(**changes: str) -> str:
    """Give the page that a form came from. It is never one of another site."""
    path, _, query = request.form.get("back", "").partition("?")
    if not (path.startswith("/") and path.isprintable() and query.isprintable()) or path[1:2] in ("/", "\\"):
        path, query = url_for("incidents.overview"), ""
    return "?".join(filter(None, [path, "&".join(filter(None, [query, urlencode(changes)]))]))


def _with_query(path: str, parameters: Mapping[str, Any]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{path}?{query}" if query else path


GLOBALS = {
    "back": back,
    "here": here,
    "label_parameters": label_parameters,
    "series_url": series_url,
    # Put into a form, so that sending it twice does the thing once.
    "new_id": lambda: secrets.token_hex(4),
}

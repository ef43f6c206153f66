"""The web application: its routes, what every page is given, and its error pages."""

from collections.abc import Iterable
from typing import Any

from flask import Flask, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.proxy_fix import ProxyFix

from askew.errors import AskewError, NotFound, NotReady, Unavailable
from askew.runtime.tokens import Tokens
from askew_console import actions, addresses, assets, scrape, sign_in
from askew_console.admission import guard
from askew_console.link import Link
from askew_console.pages import charts, data, health, incidents, monitors, silences, versions
from askew_console.wording import FILTERS

_STATUSES = {NotFound: 404, NotReady: 409, Unavailable: 503}
_TITLES = {404: "Not found", 500: "Askew hit a fault of its own", 503: "A service is down"}


def make_app(link: Link, host_names: Iterable[str], tokens: Tokens) -> Flask:
    app = Flask(__package__, static_folder=None)
    # A proxy may serve it under a path, which it names in X-Forwarded-Prefix.
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=0, x_proto=0, x_prefix=1)  # type: ignore[method-assign]
    app.extensions["link"] = link
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= FILTERS
    app.jinja_env.globals |= addresses.GLOBALS | {
        "asset": assets.asset_url,
        "states": link.states,
        "news": actions.NEWS,
    }
    guard(app, host_names, tokens)
    for module in (actions, assets, charts, data, health, incidents, monitors, scrape, sign_in, silences, versions):
        app.register_blueprint(module.routes)
    app.register_error_handler(AskewError, lambda error: _failure(_STATUSES.get(type(error), 400), str(error)))
    app.register_error_handler(HTTPException, _refusal)
    return app


def warm_up(app: Flask) -> None:
    assets.warm_up()
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)


def _refusal(error: HTTPException) -> Any:
    own = {404: "There is no page at this address.", 500: "The console's log says what went wrong."}
    status = error.code or 500
    return _failure(status, own.get(status, error.description or ""))


def _failure(status: int, message: str) -> Any:
    # The page's script shows this where the part would have been.
    if request.headers.get("X-Askew-Part"):
        return message, status, {"Content-Type": "text/plain; charset=utf-8"}
    is_action = request.method == "POST" and status < 500
    title = "That was not done" if is_action else _TITLES.get(status, "That cannot be shown")
    return render_template("error.html", title=title, message=message, status=status), status

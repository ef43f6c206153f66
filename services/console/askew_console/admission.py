"""The one place where a request is let in, and where a browser is told what a page may do."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from flask import Flask, abort, g, request
from werkzeug import Response

from askew.runtime.tokens import PermissionDenied, Role, Tokens, Unauthenticated
from askew.runtime.web import READY_PATH
from askew_console.sign_in import role_of_session, sign_in_page, tokens

# plotly makes empty style elements, whose hash this is, and fills them by script.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_LONGEST_NAME = 60
_OPEN = ("assets.asset", "session.sign_in", "session.sign_out")


def guard(app: Flask, host_names: Iterable[str], known: Tokens) -> None:
    app.extensions["tokens"] = known
    names = {"localhost", *(name.strip().lower() for name in host_names)} - {""}
    app.before_request(lambda: _admit(names))
    app.after_request(_restrict)


def _admit(host_names: Collection[str]) -> Response | None:
    if request.path == READY_PATH:
        return Response(status=204)
    if not _is_ours(request.host, host_names):
        # Plain text, since a page would tell the stranger the state of the services.
        refusal = "The console does not go by this host name. If it should, add the name to ASKEW_CONSOLE_HOSTS.\n"
        return Response(refusal, 421, mimetype="text/plain")
    acts = request.method not in ("GET", "HEAD")
    if acts and not _is_from_own_page():
        abort(403, "This request did not come from one of the console's own pages, so nothing was changed.")
    if _is_loaded_by_other_page():
        return Response("Another site may link to the console, and load nothing from it.\n", 403, mimetype="text/plain")
    # As the person named themself. Nothing verifies it.
    g.actor = " ".join(unquote(request.cookies.get("askew_name", "")).split())[:_LONGEST_NAME] or "console"
    if not tokens() or request.endpoint in _OPEN:
        return None
    return _require_role(Role.ADMIN if acts else Role.READ)


def _require_role(needed: Role) -> Response | None:
    if role := role_of_session():
        g.role, g.only_reads = role, not role.covers(Role.ADMIN)
        if not role.covers(needed):
            abort(403, "You are signed in with a read token. To act, sign out, and sign in with an admin token.")
        return None
    authorization = request.headers.get("Authorization", "")
    try:
        g.only_reads = not tokens().require(authorization, needed).covers(Role.ADMIN)
    except (Unauthenticated, PermissionDenied) as error:
        # A proxy's own login may put a header of another kind on a browser's requests.
        if "text/html" in request.headers.get("Accept", "") and not authorization.lower().startswith("bearer"):
            return sign_in_page()
        return Response(f"{error}\n", 401 if isinstance(error, Unauthenticated) else 403, mimetype="text/plain")
    return None


def _is_ours(host: str, names: Collection[str]) -> bool:
    """A stranger can point a name of theirs at this machine, and so be its origin. An address they cannot."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or bool(ip_address(name))
    return False


def _is_from_own_page() -> bool:
    # Browsers send this only over TLS and on loopback. Elsewhere they send the origin.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return request.headers.get("Origin") in (f"http://{request.host}", f"https://{request.host}")


def _is_loaded_by_other_page() -> bool:
    """Such a page could read nothing, but it could keep the services busy."""
    site, destination = (request.headers.get(f"Sec-Fetch-{name}") for name in ("Site", "Dest"))
    return site in ("cross-site", "same-site") and (destination != "document" or "Sec-Purpose" in request.headers)


def _restrict(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response

"""Signing in with a token. The cookie is a signature made with it, so the console stores nothing, any replica can
check it, and it ends when the token is withdrawn."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from flask import Blueprint, current_app, make_response, redirect, render_template, request, url_for
from itsdangerous import BadSignature, TimestampSigner
from werkzeug import Response

from askew.runtime.tokens import Role, Tokens, digest
from askew_console.addresses import back, here

routes = Blueprint("session", __name__)

_SESSION_SECONDS = 7 * 24 * 3600


@routes.post("/sign-in")
def sign_in() -> Response:
    token = request.form.get("token", "").strip()
    role = tokens().role_of(token)
    if role is None:
        return sign_in_page("That token is not known here.")
    if not role.covers(Role.READ):
        return sign_in_page("That token can only write data. Use a read or an admin token.", 403)
    reply, signature = redirect(back(), 303), _signer(digest(token)).sign("session").decode()
    reply.set_cookie(value=signature, max_age=_SESSION_SECONDS, **_cookie())
    return reply


@routes.get("/sign-in")
def signed_in() -> Response:
    """A mistyped token leaves this address in the browser."""
    return redirect(url_for("incidents.overview"), 303)


@routes.post("/sign-out")
def sign_out() -> Response:
    reply = redirect(url_for("incidents.overview"), 303)
    reply.delete_cookie(**_cookie())
    return reply


def sign_in_page(fault: str = "", status: int = 401) -> Response:
    destination = back() if request.method == "POST" else here()
    return make_response(render_template("sign_in.html", fault=fault, destination=destination), status)


def role_of_session() -> Role | None:
    cookie = request.cookies.get(_cookie()["key"], "")
    for key, role in tokens().roles.items():
        with suppress(BadSignature):
            _signer(key).unsign(cookie, _SESSION_SECONDS)
            # Whoever has a write token could sign with it too.
            return role if role.covers(Role.READ) else None
    return None


def tokens() -> Tokens:
    own: Tokens = current_app.extensions["tokens"]
    return own


def _signer(key: bytes) -> TimestampSigner:
    return TimestampSigner(key, salt="askew-console", key_derivation="hmac", digest_method=sha256)


def _cookie() -> dict[str, Any]:
    _, has_port, port = request.host.rpartition("]")[2].partition(":")
    return {
        # Browsers share a host's cookies among its ports, and two installs must not sign each other's users out.
        "key": f"askew_session{f'_{port}' if has_port else ''}",
        "path": request.script_root or "/",
        "httponly": True,
        # Not strict, so that a link in a message opens its incident. Actions are guarded by their origin.
        "samesite": "Lax",
        # Behind a proxy that ends TLS, only the origin shows it.
        "secure": request.is_secure or request.headers.get("Origin", "").startswith("https:"),
    }

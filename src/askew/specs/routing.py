"""Defaults and limits of receivers and routes. No message here repeats a secret."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from askew.data.time import DAY, SECOND
from askew.errors import suggest
from askew.specs.problems import inside, require, require_distinct, require_known_enums, require_name
from askew.v1 import routing_pb2 as pb
from askew.v1.config_pb2 import Config
from askew.v1.routing_pb2 import EmailSettings, Receiver, Route
from askew.v1.spec_pb2 import SEVERITY_CRITICAL

_PORTS = {pb.TLS_STARTTLS: 587, pb.TLS_TLS: 465, pb.TLS_NONE: 25}
_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]{1,64}@[A-Za-z0-9.-]{1,190}")


def complete_routing(given: Config) -> Config:
    """Check receivers and routes, and return them alone, with their defaults filled in."""
    receivers, routes = given.receivers, given.routes
    config = Config(receivers=receivers, routes=routes)
    for position, receiver in enumerate(config.receivers):
        with inside("receivers", position):
            _complete_receiver(receiver)
    names = [receiver.name for receiver in receivers]
    require_distinct("receivers", names)
    if names and not routes:
        config.routes.add(to=names)
    for position, route in enumerate(config.routes):
        with inside("routes", position):
            _complete_route(route, names)
    return config


def _complete_receiver(receiver: Receiver) -> None:
    require_name(receiver.name)
    kind = receiver.WhichOneof("kind")
    require(kind, "name", f"{receiver.name!r} needs settings under `slack` or `email`.")
    with inside(str(kind)):
        if kind == "slack":
            require(_is_web_url(receiver.slack.webhook_url), "webhook_url", "must be an http:// or https:// URL.")
        else:
            _complete_email(receiver.email)


def _is_web_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return bool(
            url.scheme in ("http", "https") and url.hostname and url.port != 0 and re.fullmatch(r"[!-~]+", text)
        )
    except ValueError:
        return False


def _complete_email(email: EmailSettings) -> None:
    require_known_enums(email)
    require(email.to, "to", "needs at least one address.")
    sender = getattr(email, "from")
    require(sender, "from", "is missing.")
    for key, address in [("from", sender), *(("to", address) for address in email.to)]:
        require(_ADDRESS.fullmatch(address), key, f"{address!r} is not a plain address such as ops@example.com.")
    require(email.host, "host", "is missing. Name the SMTP server.")
    require(
        re.fullmatch(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*", email.host), "host", "must be a bare host name."
    )
    require(email.port < 65536, "port", "must be below 65536.")
    require(bool(email.username) == bool(email.password), "username", "and `password` go together.")
    require((email.username + email.password).isascii(), "password", "and `username` must be ASCII.")
    email.tls = email.tls or pb.TLS_STARTTLS
    email.port = email.port or _PORTS[email.tls]


def _complete_route(route: Route, receivers: Sequence[str]) -> None:
    require_known_enums(route)
    require(route.to, "to", "needs at least one receiver.")
    for name in route.to:
        require(name in receivers, "to", f"there is no receiver {name!r}. {suggest(name, receivers)}")
    if not route.HasField("group_wait"):
        route.group_wait.FromNanoseconds(5 * SECOND)
    require(0 <= route.group_wait.ToNanoseconds() <= DAY, "group_wait", "must be at most 1d.")
    route.severity = route.severity or SEVERITY_CRITICAL

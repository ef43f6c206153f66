"""Defaults and limits of receivers. No message here repeats a secret."""

import base64
import binascii
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from askew.data.hosts import is_loopback
from askew.data.time import MINUTE, SECOND, WEEK, zone_named
from askew.specs.problems import SpecError, inside, require, require_known_enums, require_name, settle_duration
from askew.v1 import receiver_pb2 as pb

if TYPE_CHECKING:
    from apprise import Apprise

# The kinds that can take any message, and not only one about incidents.
READ_BY_PEOPLE = ("slack", "email", "apprise")
_PORTS = {pb.TLS_STARTTLS: 587, pb.TLS_TLS: 465, pb.TLS_NONE: 25}
_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]{1,64}@[A-Za-z0-9.-]{1,189}")
_PRINTABLE = re.compile(r"[!-~]{1,2000}")
# What every SMTP server must take in one message.
_MOST_RECIPIENTS = 100
_SHORTEST_KEY = 16


def complete_receiver(receiver: pb.Receiver) -> None:
    require_name(receiver.name)
    try:
        _complete(receiver)
    except SpecError as error:
        raise SpecError(error.where, f"{error.problem} (This is the receiver {receiver.name!r}.)") from None


def _complete(receiver: pb.Receiver) -> None:
    kind = receiver.WhichOneof("kind") or ""
    others = "`pagerduty`, `alertmanager`, `webhook` or `apprise`"
    require(kind, "name", f"needs settings beside it, under `slack` or `email`, or under {others}.")
    with inside(kind):
        _KINDS[kind](getattr(receiver, kind))
    with inside("timezone"):
        zone_named(receiver.timezone)
    can_draw = kind == "email" or bool(receiver.slack.token)
    require(can_draw or not receiver.chart, "chart", "can be shown only by email, or by Slack with a `token`.")
    receiver.chart = receiver.chart if receiver.HasField("chart") else can_draw
    for field, source in receiver.template.ListFields():
        from askew.specs.templates import check_template

        require(kind != "webhook", "template", "has no use in a webhook, which sends the finding as it is.")
        with inside("template", field.name):
            check_template(source)


def require_url(text: str, key: str, *, carries_secret: bool = False) -> None:
    require(text, key, "is missing.")
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and _PRINTABLE.fullmatch(text)
    except ValueError:
        sound = False
    require(sound, key, "must be an http:// or https:// URL.")
    if carries_secret or "@" in url.netloc:
        require(url.scheme == "https" or is_loopback(url.hostname), key, "must be https://, since a secret goes to it.")


def _complete_slack(slack: pb.SlackSettings) -> None:
    require(bool(slack.webhook_url) != bool(slack.token), "webhook_url", "is needed, or else `token`, but not the two.")
    for who in slack.mention:
        known = re.fullmatch(r"here|channel|[UWS][A-Z0-9]{2,20}", who)
        require(known, "mention", f"{who!r} must be here, channel, or the id of a user or group, such as U024BE7LH.")
    require(len(slack.mention) <= 20, "mention", "may have at most 20 entries.")
    if slack.webhook_url:
        require_url(slack.webhook_url, "webhook_url", carries_secret=True)
        for key in ("channel", "api_url"):
            require(not getattr(slack, key), key, "goes with `token`. A webhook's is fixed.")
        return
    require(re.fullmatch(r"xox[!-~]{2,500}", slack.token), "token", "must be a bot token, which starts with xoxb-.")
    require(re.fullmatch(r"#?[\w.-]{1,80}", slack.channel), "channel", 'needs an id, or a name in quotes: "#alerts".')
    slack.api_url = slack.api_url.rstrip("/") or "https://slack.com/api"
    require_url(slack.api_url, "api_url", carries_secret=True)


def _complete_email(email: pb.EmailSettings) -> None:
    require_known_enums(email)
    email.to[:] = dict.fromkeys(email.to)
    require(email.to, "to", "needs at least one address.")
    require(len(email.to) <= _MOST_RECIPIENTS, "to", f"may have at most {_MOST_RECIPIENTS} addresses.")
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
    exposed = email.password and email.tls == pb.TLS_NONE and not is_loopback(email.host)
    require(not exposed, "tls", "cannot be `none` with a password, which would cross the network in the clear.")
    email.tls = email.tls or pb.TLS_STARTTLS
    email.port = email.port or _PORTS[email.tls]


def _complete_pagerduty(pagerduty: pb.PagerDutySettings) -> None:
    sound = re.fullmatch(r"[A-Za-z0-9]{32}", pagerduty.routing_key)
    require(sound, "routing_key", "must be the 32 characters of an Events API v2 integration key.")
    pagerduty.url = pagerduty.url or "https://events.pagerduty.com/v2/enqueue"
    require_url(pagerduty.url, "url", carries_secret=True)


def _complete_alertmanager(alertmanager: pb.AlertmanagerSettings) -> None:
    require(0 < len(alertmanager.urls) <= 10, "urls", "needs from 1 to 10 URLs.")
    alertmanager.urls[:] = [url.rstrip("/").removesuffix("/api/v2/alerts") for url in alertmanager.urls]
    for url in alertmanager.urls:
        require_url(url, "urls")


def _complete_webhook(webhook: pb.WebhookSettings) -> None:
    require_url(webhook.url, "url")
    try:
        strong = len(signing_key(webhook.secret)) >= _SHORTEST_KEY
    except binascii.Error:
        raise SpecError(("secret",), "must be base64 after whsec_.") from None
    require(strong, "secret", f"needs at least {_SHORTEST_KEY} bytes. Make one with `openssl rand -hex 32`.")
    webhook.limit = webhook.limit if webhook.HasField("limit") else 10
    require(0 < webhook.limit <= 10_000, "limit", "must be from 1 to 10,000.")
    settle_duration(webhook, "per", SECOND, WEEK, default=MINUTE)
    settle_duration(webhook, "max_age", SECOND, default=5 * MINUTE)


def signing_key(secret: str) -> bytes:
    """Standard Webhooks writes a key as base64 after `whsec_`. Any other text is the key itself."""
    key = secret.encode()
    return base64.b64decode(key.removeprefix(b"whsec_"), validate=True) if key.startswith(b"whsec_") else key


def _complete_apprise(settings: pb.AppriseSettings) -> None:
    require(settings.url, "url", "is missing.")
    require(len(open_apprise(settings.url)) == 1, "url", "is not a URL of one service that apprise can use.")


def open_apprise(url: str) -> "Apprise":
    from apprise import Apprise, AppriseAsset
    from apprise.logger import logger, quiet_logs

    # Its log quotes URLs and replies, and hides only what it takes for a secret.
    logger.propagate = False
    services = Apprise(asset=AppriseAsset(async_mode=False, app_id="Askew", app_desc="Askew", app_url=""))
    with quiet_logs():
        services.add(url)
    return services


_KINDS: dict[str, Callable[[Any], None]] = {
    "slack": _complete_slack,
    "email": _complete_email,
    "pagerduty": _complete_pagerduty,
    "alertmanager": _complete_alertmanager,
    "webhook": _complete_webhook,
    "apprise": _complete_apprise,
}

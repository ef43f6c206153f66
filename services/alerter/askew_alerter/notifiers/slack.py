"""Slack, by incoming webhook."""

import html
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx

from askew.v1.routing_pb2 import SlackSettings
from askew_alerter.message import Message
from askew_alerter.notifiers.base import DeliveryError

_TIMEOUT_SECONDS = 15
_LONGEST_HEADER, _LONGEST_SECTION, _LONGEST_TEXT = 150, 3000, 4000
_LONGEST_RETRY_AFTER = 3600


class Slack:
    pause_seconds = 1.0
    recipients: Sequence[str] = ()

    def __init__(self, settings: SlackSettings) -> None:
        self._url = settings.webhook_url

    def send(self, message: Message, recipients: Sequence[str]) -> None:
        plain = {
            "text": _escaped(f"{message.title}\n{message.body}", _LONGEST_TEXT),
            "mrkdwn": False,
            "unfurl_links": False,
        }
        reply = self._post(plain | {"blocks": _blocks(message)})
        if reply.status_code == httpx.codes.BAD_REQUEST:
            reply = self._post(plain)
        if reply.is_success:
            return
        # Slack answers with a short code. Anything else might echo the URL.
        code = f" ({reply.text})" if re.fullmatch(r"[a-z_]{1,40}", reply.text) else ""
        retryable = reply.status_code in (408, 429) or reply.is_server_error
        wait = reply.headers.get("Retry-After", "")
        raise DeliveryError(
            f"Slack answered HTTP {reply.status_code}{code}." + ("" if retryable else " Check the webhook URL."),
            retryable=retryable,
            retry_after=min(int(wait), _LONGEST_RETRY_AFTER) if re.fullmatch(r"[0-9]{1,9}", wait) else 0,
        )

    def _post(self, payload: dict[str, Any]) -> httpx.Response:
        # A proxy from the environment could not reach this machine's loopback.
        local = urlsplit(self._url).hostname in ("localhost", "127.0.0.1", "::1")
        try:
            return httpx.post(self._url, json=payload, timeout=_TIMEOUT_SECONDS, trust_env=not local)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise DeliveryError(f"Cannot reach Slack ({type(error).__name__}).", retryable=True) from None


def _blocks(message: Message) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain(message.title, _LONGEST_HEADER)}]
    for item in message.items:
        blocks.append({"type": "section", "text": _plain(item.text, _LONGEST_SECTION)})
        blocks.append({"type": "context", "elements": [_plain(item.details, _LONGEST_SECTION)]})
    if message.footer:
        blocks.append({"type": "section", "text": _plain(message.footer, _LONGEST_SECTION)})
    return blocks


def _plain(text: str, length: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, length), "emoji": False}


def _escaped(text: str, length: int) -> str:
    """Escape what Slack would read as a mention or link, and cut to its limit without splitting an entity."""
    escaped = html.escape(text, quote=False)
    return escaped if len(escaped) <= length else re.sub(r"&\w*$", "", escaped[: length - 1]) + "…"

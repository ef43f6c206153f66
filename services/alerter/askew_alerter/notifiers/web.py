"""HTTP, with errors that repeat neither the URL nor anything in the reply that might echo it."""

import json
import logging
import re
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx

from askew.data.hosts import is_loopback
from askew.data.time import SECOND
from askew_alerter.notifiers.base import DeliveryError, Notifier

# It would log every URL.
logging.getLogger("httpx").setLevel(logging.WARNING)

_TIMEOUT_SECONDS = 15
_LONGEST_REPLY = 1 << 18
_LONGEST_RETRY_AFTER = 3600

_trusted = cache(httpx.create_ssl_context)


@dataclass(frozen=True)
class Reply:
    service: str
    status: int
    body: bytes
    retry_after: float

    def json(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(content := json.loads(self.body), dict):
                return content
        return {}

    def require_success(self, hint: str) -> None:
        if 200 <= self.status < 300:
            return
        code = error_code(self.body.decode(errors="replace"))
        retryable = self.status in (408, 425, 429) or self.status >= 500
        reason = f"{self.service} answered HTTP {self.status}{f' ({code})' if code else ''}."
        raise DeliveryError(
            reason if retryable else f"{reason} {hint}", retryable=retryable, retry_after=self.retry_after
        )


def error_code(text: object) -> str:
    """Let through only what looks like one of a service's own short codes."""
    return text if isinstance(text, str) and re.fullmatch(r"[a-z]{1,15}(_[a-z]{1,15}){1,5}|ratelimited", text) else ""


class Web:
    def __init__(self, service: str, url: str, timeout: float | None = None) -> None:
        self._service, self._timeout = service, timeout or _TIMEOUT_SECONDS
        # A proxy from the environment could not reach this machine's loopback.
        self._client = httpx.Client(
            verify=_trusted(),
            timeout=self._timeout,
            trust_env=not is_loopback(urlsplit(url).hostname),
            headers={"User-Agent": "Askew", "Accept-Encoding": "identity"},
        )
        self.close = self._client.close

    def request(self, url: str, now: int, method: str = "POST", **options: Any) -> Reply:
        try:
            deadline, body = time.monotonic() + self._timeout, b""
            with self._client.stream(method, url, **options) as reply:
                for piece in reply.iter_bytes():
                    body += piece
                    if len(body) > _LONGEST_REPLY or time.monotonic() > deadline:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unreachable(error) from None
        return Reply(self._service, reply.status_code, body, _retry_after(reply.headers.get("Retry-After", ""), now))

    def _unreachable(self, error: Exception) -> DeliveryError:
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return untrusted(self._service, cause)
            cause = cause.__cause__ or cause.__context__
        unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError | httpx.InvalidURL)
        reason = f"Cannot reach {self._service} ({type(error).__name__})."
        return DeliveryError(reason, retryable=True, may_have_arrived=not unsent)


class WebNotifier(Notifier):
    def __init__(self, service: str, url: str) -> None:
        self._web, self._url = Web(service, url), url

    def close(self) -> None:
        self._web.close()


def untrusted(server: str, error: ssl.SSLCertVerificationError) -> DeliveryError:
    return DeliveryError(f"The certificate of {server} is not trusted: {error.verify_message}.", retryable=True)


def _retry_after(header: str, now: int) -> float:
    """It is a number of seconds, or a date."""
    try:
        counted = re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", header)
        seconds = float(header) if counted else parsedate_to_datetime(header).timestamp() - now / SECOND
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)

"""Reading raw samples from a Prometheus query API."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from askew.data.hosts import is_loopback
from askew.data.patterns import choices_of
from askew.data.secrets import secret
from askew.data.selector import NAME_LABEL, LabelMatcher, SeriesSelector
from askew.errors import InvalidInput, Unavailable
from askew.specs.documents import DEEPEST, STRAY_ERRORS

LARGEST_REPLY = 32 << 20
_PAUSES = (1, 2, 4, 8, 15)  # seconds before each further try
_TIMEOUT = httpx.Timeout(150, connect=10)  # Prometheus gives a query two minutes.
_PASSING = (429, 500, 502, 503, 504)
_OVER_A_LIMIT = re.compile(r"too many samples|timed out in|timeout|exceeded.*limit|limit.*exceeded|cannot select more")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CREDENTIALS = "Set ASKEW_PROMETHEUS_TOKEN, or ASKEW_PROMETHEUS_USER and ASKEW_PROMETHEUS_PASSWORD."
# What is read of each reply. A key may be absent, and `str` as a key stands for every key.
_SETTINGS = {
    "global": {"external_labels": {str: str}},
    "remote_write": [{"write_relabel_configs": [{"action": str}]}],
}
_SERIES = {"result": [{"metric": {str: str}, "values": list, "histograms": list}]}


class TooMuch(InvalidInput):
    """A shorter span of time may succeed."""


class Prometheus:
    """Times are milliseconds since 1970, as the API's own are."""

    def __init__(self, url: str) -> None:
        base = _checked(url)
        self.url, self.tenant = str(base).rstrip("/"), _header("ASKEW_PROMETHEUS_TENANT")
        self.warnings: dict[str, None] = {}
        self._was_reached = False
        token, user = _header("ASKEW_PROMETHEUS_TOKEN"), os.environ.get("ASKEW_PROMETHEUS_USER")
        if token and user:
            raise InvalidInput("Both ASKEW_PROMETHEUS_TOKEN and ASKEW_PROMETHEUS_USER are set. Unset one.")
        if (token or user) and base.scheme != "https" and not is_loopback(base.host):
            raise InvalidInput("The URL must be https://, since credentials go to it.")
        headers = {"Authorization": token and f"Bearer {token}", "X-Scope-OrgID": self.tenant}
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={name: value for name, value in headers.items() if value},
            auth=(user, secret("ASKEW_PROMETHEUS_PASSWORD")) if user else None,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(base.host),
        )
        self.close = self._http.close

    def settings(self) -> Mapping[str, Any]:
        """Give prometheus.yml, or nothing if this server does not tell, as those that only share the API do not."""
        try:
            data, _ = self._get("status/config", {}, {"yaml": str})
        except InvalidInput:
            return {}
        # Every value stays text, as a label's is.
        reader = YAML(typ="base")
        reader.max_depth = DEEPEST
        with suppress(YAMLError, TypeError, *STRAY_ERRORS):
            if _fits(settings := reader.load(data.get("yaml", "")) or {}, _SETTINGS):
                return dict(settings)
        raise InvalidInput(f"{self.url} gave settings that are no prometheus.yml, so its external labels are unknown.")

    def names(self, matchers: list[str], start: int, end: int) -> list[str]:
        query = {"match[]": f"{{{','.join(matchers)}}}", "start": _seconds(start), "end": _seconds(end)}
        return sorted(self._get("label/__name__/values", query, [str])[0])

    def samples(self, name: str, matchers: list[str], start: int, end: int) -> tuple[list[dict[str, Any]], int]:
        """Give a metric's series with their samples up to `end`, and the bytes that took. Some include `start`."""
        query = f"{{{','.join([f'__name__={_quoted(name)}', *matchers])}}}[{end - start}ms]"
        data, size = self._get("query", {"query": query, "time": _seconds(end)}, _SERIES)
        return data.get("result") or [], size

    def _get(self, path: str, query: Mapping[str, str], shape: Any) -> tuple[Any, int]:
        for pause in _PAUSES:
            try:
                return self._try(path, query, shape)
            except Unavailable:
                # More likely a wrong URL than an outage.
                if not self._was_reached:
                    raise
                time.sleep(pause)
        return self._try(path, query, shape)

    def _try(self, path: str, query: Mapping[str, str], shape: Any) -> tuple[Any, int]:
        body = bytearray()
        try:
            with self._http.stream("GET", path, params=query) as reply:
                self._was_reached = True
                for part in reply.iter_bytes():
                    body += part
                    if len(body) > LARGEST_REPLY:
                        raise TooMuch(f"its reply is over {LARGEST_REPLY >> 20} MiB")
        except httpx.HTTPError as error:
            raise Unavailable(f"Cannot reach Prometheus at {self.url}: {str(error) or type(error).__name__}") from None
        try:
            answer = dict(json.loads(body))
        except (ValueError, TypeError, RecursionError):
            answer = {}
        data, warnings = answer.get("data") or type(shape)(), answer.get("warnings") or []
        if not (
            reply.is_success and answer.get("status") == "success" and _fits(data, shape) and _fits(warnings, [str])
        ):
            raise self._fault(reply, str(answer.get("error", ""))[:500])
        self.warnings |= dict.fromkeys(warnings)
        return data, len(body)

    def _fault(self, reply: httpx.Response, said: str) -> Exception:
        status = f"{self.url} answered {reply.status_code} {reply.reason_phrase}"
        if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return InvalidInput(f"{status}. {_CREDENTIALS}")
        if reply.status_code != HTTPStatus.TOO_MANY_REQUESTS and _OVER_A_LIMIT.search(said):
            return TooMuch(said)
        if reply.status_code in _PASSING:
            return Unavailable(f"{status}. {said}".strip())
        if reply.is_redirect:
            return InvalidInput(f"{status}, and credentials are sent nowhere else. Give the URL that it leads to.")
        if said:
            return InvalidInput(f"{status}: {said}")
        return InvalidInput(f"{status}, which is not the Prometheus query API. Give the URL that /api/v1 is under.")


def name_matchers(selector: SeriesSelector) -> list[str]:
    """Write in PromQL what a selector asks of names."""
    names = [
        LabelMatcher.of(NAME_LABEL, selector.names),
        *(one for one in selector.matchers if one.label == NAME_LABEL),
    ]
    # Prometheus wants one matcher that the empty text does not fit.
    return ['__name__=~".+"', *(promql(one._replace(label="__name__")) for one in names)]


def promql(matcher: LabelMatcher) -> str:
    r"""Write a matcher for Prometheus.

    >>> print(promql(LabelMatcher.of("host", "!web-*|db.1")), promql(LabelMatcher.of("env", "prod")))
    host!~"(?s:web-.*|db\\.1)" env="prod"
    """
    first, *others = choices = choices_of(matcher.pattern)
    if len(first) == 1 and not others:
        return f"{matcher.label}{'!=' if matcher.negated else '='}{_quoted(first[0])}"
    plain = ([re.sub(r"[\\.+*?()|[\]{}^$]", r"\\\g<0>", text) for text in choice] for choice in choices)
    expression = "|".join(".*".join(choice) for choice in plain)
    return f"{matcher.label}{'!~' if matcher.negated else '=~'}{_quoted(f'(?s:{expression})')}"


def _fits(value: Any, shape: Any) -> bool:
    """
    >>> _fits({"a": ["x"], "b": 1}, {"a": [str]}), _fits({"a": [1]}, {"a": [str]}), _fits({"a": 1}, {str: str})
    (True, False, False)
    """
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(one, shape[0]) for one in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            _fits(key, str) and _fits(one, shape.get(key, shape.get(str, object))) for key, one in value.items()
        )
    # JSON and YAML can spell half a character, which nothing can store.
    return isinstance(value, shape) and not (isinstance(value, str) and _SURROGATE.search(value))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}"


def _checked(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.userinfo:
        raise InvalidInput(f"Leave credentials out of the URL, where others can see them. {_CREDENTIALS}")
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.query or parsed.fragment:
        raise InvalidInput("Give the URL of Prometheus first, such as http://127.0.0.1:9090, with no query.")
    return parsed


def _header(variable: str) -> str:
    value = secret(variable).strip()
    if not (value.isascii() and value.isprintable()):
        raise InvalidInput(f"{variable} may hold only printable ASCII characters.")
    return value

"""Events from web pages. A beacon's URL is public, so all that it allows is to append a few known fields, slowly."""

import json
import logging
import re
import threading
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import numpy as np

from askew.data.time import MINUTE, SECOND
from askew.data.words import counted
from askew.errors import InvalidInput
from askew.runtime.tokens import digest
from askew.v1.ingest_pb2 import WriteEventsRequest, WriteEventsResponse
from askew_ingest.protocols.exchange import Refused, Reply, Request, Store, require_at_most
from askew_ingest.protocols.json_rows import read_rows, readable_json
from askew_ingest.protocols.plain_json import outcome
from askew_ingest.protocols.rows import encode_events

log = logging.getLogger(__name__)

# What browsers allow `sendBeacon`.
_LARGEST_BODY = 64 << 10
_MOST_EVENTS = 100
_BYTES_PER_EVENT = 1 << 10
_BURST_SECONDS = 10
_KEY, _ORIGIN = r"[\w-]{8,128}", r"https?://[a-z\d.\[\]:-]+"


class Beacon:
    def __init__(
        self, store: Store, stream: str, *, key: str, origins: list[str], fields: list[str], per_second: float = 100
    ) -> None:
        _check(_matches(_KEY, key), stream, "`key` must be 8 to 128 letters, digits, hyphens or underscores")
        _check(
            _all_match(_ORIGIN, origins), stream, "`origins` must be a list such as https://example.com, with no path"
        )
        _check(_all_match(".+", fields), stream, "`fields` must be a list of names")
        _check(
            isinstance(per_second, int | float) and 1 <= per_second <= 1e6,
            stream,
            "`per_second` must be 1 to 1,000,000",
        )
        self.key, self._store, self._stream, self._origins, self._fields = key, store, stream, origins, set(fields)
        self._per_second, self._lock = per_second, threading.Lock()
        self._allowance, self._allowed_at, self._dropped, self._warned_at = 0.0, 0, 0, 0

    def __call__(self, request: Request) -> Reply:
        if request.origin is None or request.origin not in self._origins:
            raise Refused(HTTPStatus.FORBIDDEN, "This origin is not among the beacon's `origins`.")
        reply = Reply(HTTPStatus.NO_CONTENT) if request.method == "OPTIONS" else self._write(request)
        permission = {
            "Access-Control-Allow-Origin": request.origin,
            "Access-Control-Allow-Headers": "Content-Type",
            # `sendBeacon` always offers credentials. They are never read.
            "Access-Control-Allow-Credentials": "true",
            "Access-Control-Max-Age": "7200",
        }
        return replace(reply, headers={**reply.headers, **permission})

    def _write(self, request: Request) -> Reply:
        request.require_post()
        write, now = WriteEventsRequest(stream=self._stream), self._store.clock()
        # First, so that a request which fails or holds nothing is paid for too.
        self._spend(1, now)
        with readable_json():
            rows = read_rows(body := request.body(_LARGEST_BODY))
            require_at_most(_MOST_EVENTS, len(rows), "events")
            for row in rows:
                # A visitor's clock may be anywhere.
                row.pop("timestamp", None)
                if unlisted := row.keys() - self._fields:
                    raise InvalidInput(f"{min(unlisted)!r} is not among the beacon's `fields`.")
            encode_events(np.full(len(rows), now), rows, write.events)
        self._spend(max(len(rows), len(body) / _BYTES_PER_EVENT, 1) - 1, now)
        return outcome(self._store.write_events(write) if rows else WriteEventsResponse())

    def _spend(self, count: float, now: int) -> None:
        with self._lock:
            earned = max(now - self._allowed_at, 0) / SECOND * self._per_second
            self._allowance, self._allowed_at = min(self._allowance + earned, _BURST_SECONDS * self._per_second), now
            if count <= self._allowance:
                self._allowance -= count
                return
            self._dropped += 1
            if now - self._warned_at >= MINUTE:
                self._warned_at = now
                log.warning(
                    "The beacon of %r has refused %s over its `per_second`.",
                    self._stream,
                    counted(self._dropped, "request"),
                )
        raise Refused(
            HTTPStatus.TOO_MANY_REQUESTS, f"This beacon takes {self._per_second} events, and as many KiB, a second."
        )


def beacons_by_key(store: Store, setting: str) -> dict[bytes, Beacon]:
    """By digest, so that the time a look-up takes says nothing of a key."""
    try:
        beacons = [Beacon(store, stream, **options) for stream, options in json.loads(setting or "{}").items()]
    except InvalidInput:
        raise
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise InvalidInput(
            "ASKEW_BEACONS must be a JSON object that gives each stream `key`, `origins`, `fields` and, "
            "optionally, `per_second`."
        ) from None
    if len(by_key := {digest(beacon.key): beacon for beacon in beacons}) < len(beacons):
        raise InvalidInput("ASKEW_BEACONS: each stream needs a key of its own.")
    return by_key


def _matches(pattern: str, text: Any) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII) is not None


def _all_match(pattern: str, texts: Any) -> bool:
    return isinstance(texts, list) and bool(texts) and all(_matches(pattern, text) for text in texts)


def _check(holds: bool, stream: str, rule: str) -> None:
    if not holds:
        raise InvalidInput(f"ASKEW_BEACONS, stream {stream!r}: {rule}.")

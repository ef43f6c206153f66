"""What the protocols share: requests, replies, their limits, and the calls that store rows."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import parse_qsl

from askew.errors import InvalidInput, suggest
from askew.v1 import ingest_pb2 as pb

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
LARGEST_JSON = 16 << 20


class Store(Protocol):
    clock: Callable[[], int]

    def write_samples(self, request: pb.WriteSamplesRequest) -> pb.WriteSamplesResponse: ...

    def write_events(self, request: pb.WriteEventsRequest) -> pb.WriteEventsResponse: ...


class Refused(InvalidInput):
    """A fault that HTTP has a better status for than 400."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def require_at_most(most: int, found: int, what: str) -> None:
    if found > most:
        raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may hold at most {most:,} {what}. Split it.")


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_json(cls, status: HTTPStatus, content: object) -> "Reply":
        return cls(status, json.dumps(content).encode() + b"\n", {"Content-Type": JSON})


class Request:
    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._environ = environ
        self.method: str = environ["REQUEST_METHOD"]
        # WSGI hands bytes over as Latin-1.
        self.path: str = environ["PATH_INFO"].encode("latin-1").decode(errors="replace")
        self.origin: str | None = environ.get("HTTP_ORIGIN")
        self.authorization: str = environ.get("HTTP_AUTHORIZATION", "")
        self.encoding: str = environ.get("HTTP_CONTENT_ENCODING", "").lower()
        self.content_type = Message()
        self.content_type["Content-Type"] = environ.get("CONTENT_TYPE", "")

    def require_post(self) -> None:
        if self.method != "POST":
            raise Refused(HTTPStatus.METHOD_NOT_ALLOWED, "This path takes only POST.")

    def require_type(self, *accepted: str) -> str:
        if (found := self.content_type.get_content_type()) not in accepted:
            raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send the header Content-Type: {' or '.join(accepted)}.")
        return found

    def options(self, known: Collection[str]) -> dict[str, str]:
        options = dict(parse_qsl(self._environ.get("QUERY_STRING", ""), keep_blank_values=True))
        for name in options.keys() - known:
            raise InvalidInput(f"There is no option {name[:60]!r}. {suggest(name[:60], known)}")
        return options

    def raw_body(self, most: int) -> bytes:
        body: bytes = self._environ["wsgi.input"].read(most + 1)
        require_at_most(most, len(body), "bytes")
        return body

    def body(self, most: int) -> bytes:
        if self.encoding in ("", "identity"):
            return self.raw_body(most)
        if self.encoding != "gzip":
            raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip, or be left out.")
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(self.raw_body(most))).read(most + 1)
        except (OSError, EOFError, zlib.error):
            raise InvalidInput("The body is not whole gzip data, though Content-Encoding says so.") from None
        require_at_most(most, len(body), "bytes after decompression")
        return body

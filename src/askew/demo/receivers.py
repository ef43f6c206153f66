"""A Slack webhook and an SMTP server on loopback, which hold to the real ones' limits and keep what they are sent."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email import message_from_bytes, policy
from email.message import EmailMessage
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, cast

from aiosmtpd.controller import Controller

from askew.runtime.ports import LOOPBACK, free_ports


@dataclass(frozen=True)
class Request:
    path: str
    headers: HTTPMessage
    body: bytes


# A status, headers and a body.
Reply = tuple[int, dict[str, str], bytes]


class WebInbox(ABC):
    def __init__(self) -> None:
        self.url = ""

    @abstractmethod
    def answer(self, request: Request) -> Reply: ...

    @contextmanager
    def running(self) -> Iterator[None]:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                content = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status, headers, body = answer(Request(self.path, cast(HTTPMessage, self.headers), content))
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST

            def log_message(self, format: str, *args: Any) -> None:
                pass

        with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
            self.url = f"http://{LOOPBACK}:{server.server_port}/services/hook"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


class SlackInbox(WebInbox):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[dict[str, Any]] = []

    def answer(self, request: Request) -> Reply:
        payload = json.loads(request.body)
        if not fits_slack(payload):
            return 400, {}, b"invalid_payload"
        self.messages.append(payload)
        return 200, {}, b"ok"


def fits_slack(payload: dict[str, Any]) -> bool:
    blocks = payload.get("blocks", [])
    for block in blocks:
        texts = block["elements"] if block["type"] == "context" else [block["text"]]
        longest = 150 if block["type"] == "header" else 3000
        if not 0 < len(texts) <= 10 or not all(0 < len(text["text"]) <= longest for text in texts):
            return False
    return len(blocks) <= 50 and 0 < len(payload.get("text", "")) <= 4000


class Mail(EmailMessage):
    def get_content(self, *args: Any, **options: Any) -> Any:
        """Of a message in several forms, give the plain text."""
        plain = self.get_body(["plain"]) if self.is_multipart() else None
        return plain.get_content() if plain else super().get_content(*args, **options)


class MailInbox:
    def __init__(self) -> None:
        self.port = free_ports(1)
        self.messages: list[EmailMessage] = []

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        self.messages.append(message_from_bytes(envelope.content, Mail, policy=policy.default))
        return "250 OK"

    @contextmanager
    def running(self, **options: Any) -> Iterator[None]:
        controller = Controller(self, LOOPBACK, self.port, server_hostname="localhost", **options)
        controller.start()
        try:
            yield
        finally:
            controller.stop()

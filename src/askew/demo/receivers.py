"""A Slack webhook and an SMTP server on loopback, which keep what they are sent."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import SystemRandom
from typing import Any

from aiosmtpd.controller import Controller

from askew.errors import AskewError

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> int:
    """Find the first of some free ports in a row, below those that the system gives to outgoing connections."""
    for first in SystemRandom().sample(range(10_000, 30_000, count), 100):
        with ExitStack() as sockets, suppress(OSError):
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind((LOOPBACK, port))
            return first
    raise AskewError(f"Cannot find {count} free ports on {LOOPBACK}.")


class SlackInbox:
    def __init__(self) -> None:
        self.url = ""
        self.messages: list[dict[str, Any]] = []

    def answer(self, payload: dict[str, Any]) -> tuple[int, dict[str, str], bytes]:
        self.messages.append(payload)
        return 200, {}, b"ok"

    @contextmanager
    def running(self) -> Iterator[None]:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                status, headers, body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
            self.url = f"http://{LOOPBACK}:{server.server_port}/services/hook"
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


class MailInbox:
    def __init__(self) -> None:
        self.port = free_ports(1)
        self.messages: list[EmailMessage] = []

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    @contextmanager
    def running(self, **options: Any) -> Iterator[None]:
        controller = Controller(self, LOOPBACK, self.port, server_hostname="localhost", **options)
        controller.start()
        try:
            yield
        finally:
            controller.stop()

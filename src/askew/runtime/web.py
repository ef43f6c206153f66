"""An HTTP server for a WSGI application, and a way to ask whether one is up."""

import logging
import socket
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryDirectory
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.server import create_server

from askew.errors import Unavailable
from askew.runtime.rpc import LARGEST_MESSAGE, listening_socket
from askew.runtime.security import Gate
from askew.runtime.settings import address_of
from askew.runtime.tls import tls_from_environment
from askew.runtime.web_callers import Channel

READY_PATH = "/ready"
# Writes that wait together share a commit, so threads help even on one core.
_THREADS = 8
_MOST_CONNECTIONS = 500
_LARGEST_HEADERS = 64 << 10
# A larger body waits in a temporary file.
_BODY_IN_MEMORY = 2 << 20


class WebServer:
    def __init__(self, listen: str, application: WSGIApplication, largest_body: int = LARGEST_MESSAGE) -> None:
        gate, listener, self._undo = Gate(listen), listening_socket(listen), ExitStack()
        if tls := gate.tls:
            from askew.runtime.tls_front import TlsFront

            path = f"{self._undo.enter_context(TemporaryDirectory(prefix='askew-', ignore_cleanup_errors=True))}/http"
            outer, listener = listener, socket.create_server(path, family=socket.AF_UNIX)
            self._undo.callback(TlsFront(outer, tls.server_context(), path, 2 * _MOST_CONNECTIONS).stop)
        # It would warn of every request that waits for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._channels: dict[int, Any] = {}
        server: Any = create_server(
            application,
            self._channels,
            sockets=[listener],
            url_scheme="https" if tls else "http",
            ident="askew",
            threads=_THREADS,
            connection_limit=_MOST_CONNECTIONS,
            max_request_header_size=_LARGEST_HEADERS,
            max_request_body_size=largest_body + 1,
            inbuf_overflow=_BODY_IN_MEMORY,
            recv_bytes=1 << 18,
            asyncore_use_poll=True,
        )
        self._server, server.channel_class = server, partial(Channel, gate.tokens)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Let the requests under way finish, and then drop every connection."""
        self._server.task_dispatcher.shutdown()
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        self._thread.join()
        self._undo.close()


class WebPeer:
    """Stands for a Peer where the service speaks HTTP."""

    def __init__(self, service: str, base: str | None = None) -> None:
        self.service, self.address = service, address_of(service, base)
        self._tls = tls_from_environment()

    def require_ready(self, seconds: float = 2) -> None:
        with suppress(OSError, HTTPException), closing(HTTPConnection(self.address, timeout=seconds)) as connection:
            if tls := self._tls:
                connection.connect()
                name = tls.name or connection.host
                connection.sock = tls.client_context().wrap_socket(connection.sock, server_hostname=name)
            connection.request("GET", READY_PATH)
            if connection.getresponse().status == 204:
                return
        raise Unavailable(f"Cannot reach the {self.service} at {self.address}. Start it with `askew serve`.")

    def close(self) -> None:
        """It keeps no connection."""

"""An HTTP server for a WSGI application."""

import logging
import threading
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.server import create_server

from askew.runtime.rpc import LARGEST_MESSAGE, listening_socket

# Writes that wait together share a commit, so threads help even on one core.
_THREADS = 8
_MOST_CONNECTIONS = 500
_LARGEST_HEADERS = 64 << 10
# A larger body waits in a temporary file.
_BODY_IN_MEMORY = 2 << 20


class WebServer:
    def __init__(self, listen: str, application: WSGIApplication) -> None:
        # It would warn of every request that waits for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            application,
            self._channels,
            sockets=[listening_socket(listen)],
            ident="askew",
            threads=_THREADS,
            connection_limit=_MOST_CONNECTIONS,
            max_request_header_size=_LARGEST_HEADERS,
            max_request_body_size=LARGEST_MESSAGE + 1,
            inbuf_overflow=_BODY_IN_MEMORY,
            recv_bytes=1 << 18,
            asyncore_use_poll=True,
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Let the requests under way finish, and then drop every connection."""
        self._server.task_dispatcher.shutdown()
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        self._thread.join()

"""What waitress allows a caller that has shown no token: no large body, and no place that another is waiting for."""

import socket
import time
from contextlib import suppress
from copy import copy
from typing import Any

from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser

from askew.runtime.tokens import Tokens, Unauthenticated

# Above what a beacon or one of the console's forms may send, which are all that a stranger's body can be for.
STRANGERS_BODY = 256 << 10
GRACE_SECONDS = 5.0


class Channel(HTTPChannel):
    def __init__(self, tokens: Tokens, *arguments: Any, **keywords: Any) -> None:
        self.tokens, self.is_known, self._opened = tokens, False, time.monotonic()
        super().__init__(*arguments, **keywords)

    def parser_class(self, settings: Any) -> HTTPRequestParser:  # type: ignore[override]
        return _Parser(settings, self)

    def readable(self) -> bool:
        """Waitress's own timeout starts again at every byte, so slow callers could keep all its places for ever."""
        if self.server.in_connection_overflow and not self.is_known:
            is_being_answered = self.requests and not self.total_outbufs_len
            if not is_being_answered and time.monotonic() - self._opened > GRACE_SECONDS and self.socket:
                self.will_close = True
                with suppress(OSError):
                    self.socket.shutdown(socket.SHUT_RDWR)
        return super().readable()


class _Parser(HTTPRequestParser):
    def __init__(self, settings: Any, channel: Channel) -> None:
        super().__init__(settings)
        self._channel = channel

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        with suppress(Unauthenticated):
            self._channel.tokens.require(self.headers.get("AUTHORIZATION", ""), None)
            self._channel.is_known = True
            return
        if self.chunked:
            # The lines between chunks are held in memory, up to the limit of the whole body.
            self.adj = copy(self.adj)
            self.adj.max_request_body_size = min(self.adj.max_request_body_size, STRANGERS_BODY)
        elif self.body_rcv is not None:
            self.body_rcv.buf = _Beginning(self.adj.inbuf_overflow)


class _Beginning(OverflowableBuffer):
    """Drops the rest as it comes. Hanging up instead would often lose the reply that says what is wrong."""

    def append(self, piece: bytes) -> None:
        if (room := STRANGERS_BODY - len(self)) > 0:
            super().append(piece[:room])

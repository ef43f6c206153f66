"""TLS for a server that has none: asyncio's, relayed to a socket that only this user can open."""

import asyncio
import socket
import ssl
import threading
from contextlib import closing, suppress

_HANDSHAKE_SECONDS = 10
_STALL_SECONDS = 120
_PIECE_BYTES = 1 << 18


class TlsFront:
    """Handshakes run side by side, so a caller that stalls in one holds nobody up."""

    def __init__(self, listener: socket.socket, context: ssl.SSLContext, inner_path: str, most: int) -> None:
        """Beyond `most` connections, it hangs up."""
        self._inner_path, self._most, self._stopping = inner_path, most, asyncio.Event()
        # The loop itself holds a task only weakly.
        self._relays: set[asyncio.Task[None]] = set()
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = runner.get_loop()

        def run() -> None:
            with closing(runner):
                runner.run(self._serve(listener, context))

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _serve(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        limits = {"ssl_handshake_timeout": _HANDSHAKE_SECONDS, "ssl_shutdown_timeout": _HANDSHAKE_SECONDS}
        with closing(await asyncio.start_server(self._accept, sock=listener, ssl=context, **limits)):  # type: ignore[arg-type]
            await self._stopping.wait()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._relays) >= self._most:
            writer.transport.abort()
            return
        # asyncio does this only for sockets that it has made.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._relays.add(relay := asyncio.create_task(self._relay(reader, writer)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            inner_reader, inner_writer = await asyncio.open_unix_connection(self._inner_path)
            await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while piece := await reader.read(_PIECE_BYTES):
            writer.write(piece)
            async with asyncio.timeout(_STALL_SECONDS):
                await writer.drain()

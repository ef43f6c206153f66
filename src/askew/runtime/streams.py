"""Replies that are read from one snapshot of a store."""

import threading
from collections.abc import Iterator
from typing import TypeVar

import grpc

Reply = TypeVar("Reply")

STALL_SECONDS = 600.0


def unless_stalled(replies: Iterator[Reply], context: grpc.ServicerContext | None) -> Iterator[Reply]:
    """Hang up on a reader that takes nothing for long. The store's journal grows for as long as its snapshot lasts."""
    for reply in replies:
        timer = threading.Timer(STALL_SECONDS, lambda: context and context.cancel())
        timer.daemon = True
        timer.start()
        try:
            yield reply
        finally:
            timer.cancel()

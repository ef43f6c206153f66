"""Ports for processes that nobody needs to find at a known address."""

import socket
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from random import SystemRandom

from askew.errors import AskewError

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> int:
    """Find the first of some free ports in a row, below those that the system gives to outgoing connections."""
    for first in _candidates(count):
        with ExitStack() as sockets, suppress(OSError):
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind((LOOPBACK, port))
            return first
    raise AskewError(f"Cannot find {count} free ports on {LOOPBACK}.")


def _candidates(count: int) -> Iterable[int]:
    return SystemRandom().sample(range(10_000, 20_000, count), 100)

"""Anomaly detection for live metrics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from askew.errors import AskewError, InvalidInput, NotFound, NotReady, Unavailable

if TYPE_CHECKING:
    from askew.client import Client, DeadlineExceeded, deadline
    from askew.client.async_client import AsyncClient
    from askew.offline import detect
    from askew.offline.forecast import forecast
    from askew.runtime.tls import Tls
    from askew.runtime.tokens import PermissionDenied, Unauthenticated

__all__ = [
    "AskewError",
    "AsyncClient",
    "Client",
    "DeadlineExceeded",
    "InvalidInput",
    "NotFound",
    "NotReady",
    "PermissionDenied",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "deadline",
    "detect",
    "forecast",
]

# Loaded on first use, so that the command line starts without grpc, polars or numba.
_HOMES = {
    "AsyncClient": "askew.client.async_client",
    "Client": "askew.client",
    "DeadlineExceeded": "askew.client",
    "PermissionDenied": "askew.runtime.tokens",
    "Tls": "askew.runtime.tls",
    "Unauthenticated": "askew.runtime.tokens",
    "deadline": "askew.client",
    "detect": "askew.offline",
    "forecast": "askew.offline.forecast",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'askew' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

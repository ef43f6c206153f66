"""Anomaly detection for live metrics."""

from importlib import import_module
from typing import Any

from askew.errors import AskewError, InvalidInput, NotFound, NotReady, Unavailable

__all__ = ["AskewError", "Client", "InvalidInput", "NotFound", "NotReady", "Unavailable", "detect", "forecast"]

# Loaded on first use, so that the command line starts without grpc, polars or numba.
_HOMES = {"Client": "askew.client", "detect": "askew.offline", "forecast": "askew.offline.forecast"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'askew' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

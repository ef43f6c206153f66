"""The Python client."""

from askew.client.client import Client
from askew.client.results import (
    Feedback,
    Finding,
    Judgement,
    MatchedEvent,
    Part,
    Refusal,
    RefusedRowsWarning,
    Version,
    WriteResult,
)

__all__ = [
    "Client",
    "Feedback",
    "Finding",
    "Judgement",
    "MatchedEvent",
    "Part",
    "Refusal",
    "RefusedRowsWarning",
    "Version",
    "WriteResult",
]

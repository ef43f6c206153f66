"""The Python client."""

from askew.client.alert_results import Acknowledgement, Alert, Delivery, FailedMessage, Silence
from askew.client.client import Client
from askew.client.results import (
    Contributor,
    Crossing,
    Feedback,
    Finding,
    Judgement,
    MatchedEvent,
    Mover,
    Part,
    Refusal,
    RefusedRowsWarning,
    RelatedIncident,
    Version,
    WriteResult,
)

__all__ = [
    "Acknowledgement",
    "Alert",
    "Client",
    "Contributor",
    "Crossing",
    "Delivery",
    "FailedMessage",
    "Feedback",
    "Finding",
    "Judgement",
    "MatchedEvent",
    "Mover",
    "Part",
    "Refusal",
    "RefusedRowsWarning",
    "RelatedIncident",
    "Silence",
    "Version",
    "WriteResult",
]

"""The Python client."""

from askew.client.alert_results import Acknowledgement, Alert, Delivery, FailedMessage, Silence
from askew.client.buffer import Buffer, Counts
from askew.client.client import Client
from askew.client.comparison import Backtest, Comparison, Incident, Preview
from askew.client.limits import DeadlineExceeded, deadline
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
    WriteResult,
)
from askew.client.source_results import Field, Metric, Stream
from askew.client.version_results import Change, Rollout, Version

__all__ = [
    "Acknowledgement",
    "Alert",
    "Backtest",
    "Buffer",
    "Change",
    "Client",
    "Comparison",
    "Contributor",
    "Counts",
    "Crossing",
    "DeadlineExceeded",
    "Delivery",
    "FailedMessage",
    "Feedback",
    "Field",
    "Finding",
    "Incident",
    "Judgement",
    "MatchedEvent",
    "Metric",
    "Mover",
    "Part",
    "Preview",
    "Refusal",
    "RefusedRowsWarning",
    "RelatedIncident",
    "Rollout",
    "Silence",
    "Stream",
    "Version",
    "WriteResult",
    "deadline",
]

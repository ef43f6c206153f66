"""The Python client."""

from askew.client.alert_results import Acknowledgement, Alert, Delivery, FailedMessage, Silence
from askew.client.buffer import Buffer, Counts
from askew.client.client import Client
from askew.client.comparison import Backtest, Comparison, Incident, Preview, Shadows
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
from askew.client.version_results import Accuracy, Change, Job, Rollout, Verdict, Version

__all__ = [
    "Accuracy",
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
    "Job",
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
    "Shadows",
    "Silence",
    "Stream",
    "Verdict",
    "Version",
    "WriteResult",
    "deadline",
]

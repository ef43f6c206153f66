"""The Python client."""

from askew.client.client import Client
from askew.client.results import Finding, Judgement, Part, Refusal, RefusedRowsWarning, Version, WriteResult

__all__ = ["Client", "Finding", "Judgement", "Part", "Refusal", "RefusedRowsWarning", "Version", "WriteResult"]

"""What every notifier offers."""

from collections.abc import Sequence
from typing import Protocol

from askew_alerter.message import Message


class DeliveryError(Exception):
    """The text is shown to users and stored, so it must hold no password or webhook URL."""

    def __init__(self, reason: str, *, retryable: bool, retry_after: float = 0, missed: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.retryable, self.retry_after = retryable, retry_after
        # Set when only some recipients missed the message.
        self.missed = missed


class Notifier(Protocol):
    # The least time between two messages.
    pause_seconds: float
    # Empty where a message cannot reach some and miss others.
    recipients: Sequence[str]

    def send(self, message: Message, recipients: Sequence[str]) -> None:
        """Deliver to these of its recipients, or raise DeliveryError."""

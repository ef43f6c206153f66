"""What every notifier is given, and gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from askew.v1.finding_pb2 import Finding
from askew.v1.receiver_pb2 import Receiver
from askew_alerter.message import Composer, Message
from askew_alerter.painter import Picture
from askew_alerter.parcels import Tally


class DeliveryError(Exception):
    """The text is shown to users and stored, so it must hold no password, token or URL."""

    def __init__(self, reason: str, *, retryable: bool, retry_after: float = 0, may_have_arrived: bool = False) -> None:
        super().__init__(reason)
        self.retryable, self.retry_after, self.may_have_arrived = retryable, retry_after, may_have_arrived
        # Set where the attempt may have begun a thread that later ones must keep to.
        self.thread = ""

    @classmethod
    def of(cls, error: Exception) -> "DeliveryError":
        """Any other error's text might hold a secret, and it must not stop the other receivers."""
        if isinstance(error, DeliveryError):
            return error
        return cls(f"Sending failed with {type(error).__name__}.", retryable=True)


@dataclass(frozen=True)
class Notice:
    message: Message
    now: int
    # The incidents behind the message. A digest has none.
    tally: Tally = field(default_factory=Tally)
    composer: Composer = field(default_factory=lambda: Composer(Receiver(), ""))
    # Names these incidents to a service that wants the sender to name a thread.
    key: str = ""
    # For news of incidents that were told before: their thread, and how all of its incidents now stand.
    thread: str = ""
    whole: "Notice | None" = None
    # Waits at most so many seconds.
    chart: Callable[[float], Picture | None] = lambda seconds: None
    # Of an email: those who are to get it now.
    recipients: Sequence[str] = ()
    # Of a webhook: what to send, in order.
    findings: Sequence[Finding] = ()
    is_test: bool = False


@dataclass(frozen=True)
class Receipt:
    # Where later news of these incidents belongs. Empty if the medium has no threads.
    thread: str = ""
    # Recipients who did not get it, while others did. None stands for one who was not tried.
    missed: Mapping[str, DeliveryError | None] = field(default_factory=dict)
    # Run once the message is recorded as sent.
    afterwards: Callable[[], None] = lambda: None


class Notifier(ABC):
    # After `burst` messages at once, the least time between two.
    pause, burst = 0, 1
    # Empty where a message cannot reach some and miss others.
    recipients: Sequence[str] = ()

    @abstractmethod
    def send(self, notice: Notice) -> Receipt:
        """Try once, and raise DeliveryError if it reached nobody."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connections."""

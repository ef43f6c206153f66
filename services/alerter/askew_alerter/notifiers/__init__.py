"""A notifier formats a message, tries once, and says how it failed. Retries belong to the courier."""

from collections.abc import Callable

from askew.v1.receiver_pb2 import Receiver
from askew_alerter.notifiers.alertmanager import Alertmanager
from askew_alerter.notifiers.apprise import Apprise
from askew_alerter.notifiers.base import DeliveryError, Notice, Notifier, Receipt
from askew_alerter.notifiers.mail import Email
from askew_alerter.notifiers.pagerduty import PagerDuty
from askew_alerter.notifiers.slack import SlackBot, SlackWebhook
from askew_alerter.notifiers.webhook import Webhook

__all__ = ["ITEMISED", "DeliveryError", "Notice", "Notifier", "Receipt", "notifier_for", "try_once"]

# The kinds that are programs, and take every incident by itself where a person takes the worst few and a count.
ITEMISED = ("alertmanager", "webhook")

_KINDS: dict[str, Callable[[Receiver], Notifier]] = {
    "slack": lambda receiver: (SlackBot if receiver.slack.token else SlackWebhook)(receiver.slack),
    "email": lambda receiver: Email(receiver.email),
    "pagerduty": lambda receiver: PagerDuty(receiver.pagerduty),
    "alertmanager": lambda receiver: Alertmanager(receiver.alertmanager),
    "webhook": lambda receiver: Webhook(receiver.webhook),
    "apprise": lambda receiver: Apprise(receiver.apprise),
}


def notifier_for(receiver: Receiver) -> Notifier:
    try:
        return _KINDS[receiver.WhichOneof("kind") or ""](receiver)
    except Exception as error:
        return _Unusable(error)


class _Unusable(Notifier):
    """Stands for one that the alerter's environment keeps from starting, which must not stop the others."""

    def __init__(self, error: Exception) -> None:
        self._cause = type(error).__name__

    def send(self, notice: Notice) -> Receipt:
        hint = "Check the alerter's SSL_CERT_FILE and proxy variables, and restart it."
        raise DeliveryError(f"Setting it up failed with {self._cause}. {hint}", retryable=True)


def try_once(notifier: Notifier, notice: Notice) -> Receipt | DeliveryError:
    try:
        return notifier.send(notice)
    except Exception as error:
        return DeliveryError.of(error)

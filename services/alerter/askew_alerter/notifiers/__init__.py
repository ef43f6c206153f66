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
    return _KINDS[receiver.WhichOneof("kind") or ""](receiver)


def try_once(notifier: Notifier, notice: Notice) -> Receipt | DeliveryError:
    try:
        return notifier.send(notice)
    except DeliveryError as error:
        return error
    except Exception as error:
        # Its text might hold a secret, and it must not stop the other receivers.
        return DeliveryError(f"Sending failed with {type(error).__name__}.", retryable=True)

"""A notifier formats a message, tries once, and says how it failed. Retries belong to the courier."""

from askew.v1.routing_pb2 import Receiver
from askew_alerter.notifiers.base import DeliveryError, Notifier
from askew_alerter.notifiers.mail import Email
from askew_alerter.notifiers.slack import Slack

__all__ = ["DeliveryError", "Notifier", "notifier_for"]


def notifier_for(receiver: Receiver) -> Notifier:
    return Slack(receiver.slack) if receiver.HasField("slack") else Email(receiver.email)

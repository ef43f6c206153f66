"""Any other service, through apprise."""

import re

from askew.specs.receivers import open_apprise
from askew.v1.receiver_pb2 import AppriseSettings
from askew_alerter.notifiers.base import DeliveryError, Notice, Notifier, Receipt

_TYPES = {"critical": "failure", "warning": "warning", "resolved": "success"}
# Chat services read <!channel>, <@123> and @everyone in plain text too, and some put a title into markup as it is.
_MARKUP = re.compile(r"(<(?=\S)|(?<!\w)@)")
_ZERO_WIDTH_SPACE = "\u200b"


class Apprise(Notifier):
    def __init__(self, settings: AppriseSettings) -> None:
        self._services = open_apprise(settings.url)

    def send(self, notice: Notice) -> Receipt:
        title, body = (
            _MARKUP.sub(rf"\1{_ZERO_WIDTH_SPACE}", text) for text in (notice.message.title, notice.message.body)
        )
        with self._services.notify(body, title, _TYPES.get(notice.message.tone, "info"), body_format="text") as result:
            if result:
                return Receipt()
            # Only its log says what went wrong, and nothing but a status in that is safe to repeat.
            statuses = [int(code) for entry in result.logs() for code in re.findall(r"error=(\d{3})\b", entry.message)]
        if not statuses:
            raise DeliveryError("Apprise could not deliver it. Check `url` and the network.", retryable=True)
        retryable = statuses[-1] in (408, 429) or statuses[-1] >= 500
        hint = "" if retryable else " Check `url`."
        raise DeliveryError(f"The service behind apprise answered HTTP {statuses[-1]}.{hint}", retryable=retryable)

"""One signed request for each finding, as the Standard Webhooks specification describes."""

import base64
import hmac
import json

from askew.client.results import Finding, to_json
from askew.data.enums import word
from askew.data.time import SECOND
from askew.specs.receivers import signing_key
from askew.v1.alerter_pb2 import AlertState
from askew.v1.receiver_pb2 import WebhookSettings
from askew_alerter.notifiers.base import Notice, Receipt
from askew_alerter.notifiers.web import WebNotifier


class Webhook(WebNotifier):
    def __init__(self, settings: WebhookSettings) -> None:
        super().__init__("The webhook", settings.url)
        self._key = signing_key(settings.secret)

    def send(self, notice: Notice) -> Receipt:
        incident = notice.tally.worst[0].incident
        for finding in notice.findings:
            # JSON has no infinity, which an open side of a band is.
            data = json.loads(to_json(Finding.decode(finding)), parse_constant=lambda _: None)
            event = {
                "type": "test" if notice.is_test else f"finding.{data['kind']}",
                "timestamp": data["time"],
                "state": word(AlertState, incident.state),
                "link": notice.composer.link(incident),
                "data": data,
            }
            body, sent = json.dumps(event).encode(), str(notice.now // SECOND)
            signature = hmac.digest(self._key, f"{finding.id}.{sent}.".encode() + body, "sha256")
            headers = {
                "Content-Type": "application/json",
                "Idempotency-Key": finding.id,
                "Webhook-Id": finding.id,
                "Webhook-Timestamp": sent,
                "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
            }
            reply = self._web.request(self._url, notice.now, content=body, headers=headers)
            reply.require_success("Check `url` and `secret`.")
        return Receipt()

"""Outside services on loopback. Each refuses what the real one would, after giving the replies in its `script`."""

import base64
import hmac
import json
import re
from urllib.parse import parse_qsl

from askew.data.time import MINUTE, SECOND
from askew.demo.receivers import MailInbox, WebInbox, fits_slack
from askew.runtime.ports import LOOPBACK

# Is in every URL, token and key, and must be in nothing that Askew shows.
SECRET = "T0PSECRET"


class StandIn(WebInbox):
    def __init__(self, clock):
        super().__init__()
        self.clock, self.script, self.outage = clock, [], None
        self.requests, self.times, self.messages = [], [], []

    def answer(self, request):
        self.requests.append(request)
        self.times.append(self.clock())
        if reply := self.outage or (self.script.pop(0) if self.script else None):
            return reply
        return self.serve(request)

    def too_many(self, most, span, times=None):
        return sum(time > self.clock() - span for time in (self.times if times is None else times)) > most

    def receiver(self, name=None, more="", **settings):
        settings = json.dumps(self.settings() | settings)
        return f"{{name: {name or self.kind}, {self.kind}: {settings}, chart: false, {more}}}"


class Slack(StandIn):
    kind = "slack"

    def settings(self):
        return {"webhook_url": f"{self.url}/{SECRET}"}

    def serve(self, request):
        payload = json.loads(request.body)
        if self.too_many(14, 10 * SECOND):
            return 429, {"Retry-After": "30"}, b"rate_limited"
        if not fits_slack(payload):
            return 400, {}, b"invalid_payload"
        self.messages.append(payload)
        return 200, {}, b"ok"

    @property
    def texts(self):
        return [message["text"] for message in self.messages]

    @property
    def titles(self):
        return [text.splitlines()[0] for text in self.texts]


def api_error(code):
    return 200, {}, json.dumps({"ok": False, "error": code}).encode()


class SlackApi(Slack):
    """`messages` is the channel as it now looks, replies included."""

    def __init__(self, clock):
        super().__init__(clock)
        self.uploads, self.files, self.may_upload = {}, [], True

    def settings(self):
        return {"token": f"xoxb-{SECRET}", "channel": "#alerts", "api_url": self.url}

    def serve(self, request):
        method = request.path.rpartition("/")[2]
        if method in self.uploads:
            fits = self.uploads[method] == len(request.body) and "Authorization" not in request.headers
            self.uploads[method] = request.body
            return 200 if fits else 400, {}, b"OK"
        if request.headers["Authorization"] != f"Bearer xoxb-{SECRET}":
            return api_error("invalid_auth")
        # The methods for files take only forms.
        arguments = json.loads(request.body) if method.startswith("chat.") else dict(parse_qsl(request.body.decode()))
        if method.startswith("chat.") and not fits_slack(arguments):
            return api_error("invalid_blocks")
        result = getattr(self, method.partition(".")[2])(arguments)
        return api_error(result) if isinstance(result, str) else (200, {}, json.dumps({"ok": True} | result).encode())

    def postMessage(self, message):
        if message["channel"] not in ("#alerts", "C1"):
            return "channel_not_found"
        self.messages.append(message | {"ts": f"17.{len(self.requests):06}"})
        return {"channel": "C1", "ts": self.messages[-1]["ts"]}

    def update(self, edit):
        if edit["channel"] != "C1":
            return "channel_not_found"
        for message in self.messages:
            if message["ts"] == edit["ts"]:
                message.update(edit)
                return {}
        return "message_not_found"

    def getUploadURLExternal(self, file):
        if not self.may_upload:
            return "missing_scope"
        id = f"F{len(self.uploads)}"
        self.uploads[id] = int(file["length"])
        return {"upload_url": f"{self.url}/{id}", "file_id": id}

    def completeUploadExternal(self, share):
        (file,) = json.loads(share["files"])
        self.files.append((share["channel_id"], share["thread_ts"], self.uploads[file["id"]]))
        return {}

    @property
    def layout(self):
        return [
            ("  " if "thread_ts" in one else "") + title for one, title in zip(self.messages, self.titles, strict=True)
        ]


class PagerDuty(StandIn):
    kind, key = "pagerduty", SECRET.ljust(32, "0")

    def __init__(self, clock):
        super().__init__(clock)
        # By dedup key: "trigger" or "acknowledge".
        self.pages, self.actions, self.drops_replies = {}, [], 0

    def settings(self):
        return {"routing_key": self.key, "url": self.url}

    def serve(self, request):
        event = json.loads(request.body)
        action, key, payload = event["event_action"], event["dedup_key"], event.get("payload", {})
        if self.too_many(120, MINUTE):
            return 429, {}, b""
        sound = event["routing_key"] == self.key and 0 < len(key) <= 255 and len(request.body) <= 512_000
        if action == "trigger":
            sound &= 0 < len(payload["summary"]) <= 1024 and bool(payload["source"])
            sound &= payload["severity"] in ("critical", "error", "warning", "info")
        if not sound or action not in ("trigger", "acknowledge", "resolve"):
            return 400, {}, b'{"status": "invalid event"}'
        self.actions.append(action)
        if action == "trigger":
            self.messages.append(event)
            self.pages.setdefault(key, action)
        elif action == "resolve":
            self.pages.pop(key, None)
        elif key in self.pages:
            self.pages[key] = action
        if self.drops_replies:
            self.drops_replies -= 1
            return 202, {"Transfer-Encoding": "broken"}, b""
        return 202, {}, b'{"status": "success"}'

    @property
    def texts(self):
        return [event["payload"]["summary"] + event["payload"]["custom_details"]["message"] for event in self.messages]


class Alertmanager(StandIn):
    kind = "alertmanager"

    def settings(self):
        return {"urls": [f"{self.url}/{SECRET}"]}

    def serve(self, request):
        alerts = json.loads(request.body)
        named = all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for alert in alerts for name in alert["labels"])
        if not (request.path.endswith("/api/v2/alerts") and named):
            return 400, {}, b""
        self.messages += alerts
        return 200, {}, b""

    @property
    def texts(self):
        return [alert["annotations"]["summary"] for alert in self.messages]


class Webhook(StandIn):
    kind, key = "webhook", f"{SECRET}-0123456789".encode()

    def settings(self):
        return {"url": f"{self.url}/{SECRET}", "secret": self.key.decode()}

    def serve(self, request):
        id, sent, signature = (request.headers[f"webhook-{name}"] for name in ("id", "timestamp", "signature"))
        right = base64.b64encode(hmac.digest(self.key, f"{id}.{sent}.".encode() + request.body, "sha256")).decode()
        if signature != f"v1,{right}" or abs(int(sent) - self.clock() / SECOND) > 300:
            return 401, {}, b""
        self.messages.append(json.loads(request.body, parse_constant=lambda name: 1 / 0))
        return 200, {}, b""

    @property
    def texts(self):
        return [event["data"]["summary"] for event in self.messages]


class Apprise(StandIn):
    kind = "apprise"

    def settings(self, query=""):
        return {"url": f"{self.url.replace('http', 'json')}/{SECRET}?{query}"}

    def serve(self, request):
        self.messages.append(json.loads(request.body))
        return 200, {}, b""

    @property
    def texts(self):
        return [f"{message['title']}\n{message['message']}" for message in self.messages]


class Smtp(MailInbox):
    def __init__(self):
        super().__init__()
        self.refusals, self.script, self.envelopes = {}, [], []

    def receiver(self, more="chart: false", **settings):
        usual = {
            "to": "ops@example.com",
            "from": "askew@example.com",
            "host": LOOPBACK,
            "port": self.port,
            "tls": "none",
        }
        return f"{{name: mail, email: {json.dumps(usual | settings)}, {more}}}"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.script:
            return self.script.pop(0)
        self.envelopes.append(envelope.rcpt_tos)
        return await super().handle_DATA(server, session, envelope)

    @property
    def titles(self):
        return [message["Subject"] for message in self.messages]

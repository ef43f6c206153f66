"""Slack, by incoming webhook or as a bot."""

import json
from collections.abc import Sequence
from functools import partial

from askew.data.time import MILLISECOND, SECOND
from askew.v1.receiver_pb2 import SlackSettings
from askew_alerter.message import Message
from askew_alerter.notifiers.base import DeliveryError, Notice, Receipt
from askew_alerter.notifiers.slack_layout import Payload, escaped, layouts
from askew_alerter.notifiers.web import WebNotifier, error_code
from askew_alerter.schema import FIRING

_CHART_SECONDS = 1.0
_TEMPORARY = {"ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"}
_BAD_PAYLOAD = {
    *("invalid_payload", "invalid_blocks", "invalid_blocks_format", "invalid_arguments"),
    *("msg_blocks_too_long", "msg_too_long", "no_text", "too_many_attachments"),
}
_NOT_EDITABLE = {"message_not_found", "cant_update_message", "edit_window_closed", "channel_not_found", "is_archived"}
_HINTS = {
    "not_in_channel": "Invite the bot to the channel.",
    "channel_not_found": "Check `channel`, and invite the bot to it.",
    "is_archived": "The channel is archived.",
    "missing_scope": "The bot needs the scopes chat:write and files:write.",
}


class SlackWebhook(WebNotifier):
    pause, burst = SECOND, 3

    def __init__(self, settings: SlackSettings) -> None:
        super().__init__("Slack", settings.webhook_url)
        self._mention = list(settings.mention)

    def send(self, notice: Notice) -> Receipt:
        for payload in layouts(notice.message, self._mention):
            reply = self._web.request(self._url, notice.now, json=payload)
            if reply.status != 400 or reply.body == b"user_not_found":
                break
        reply.require_success("Check the webhook URL and its channel.")
        return Receipt()


class _Refusal(DeliveryError):
    def __init__(self, code: str, retry_after: float) -> None:
        retryable = code in _TEMPORARY or not code
        hint = "" if retryable else " " + _HINTS.get(code, "Check `token` and `channel`.")
        reason = f"Slack answered {code or 'in a way that its API does not'}.{hint}"
        super().__init__(reason, retryable=retryable, retry_after=retry_after)
        self.code = code


class SlackBot(WebNotifier):
    """The first message of some incidents always shows how they stand. Their chart and news go in its thread."""

    # chat.update allows 50 calls a minute.
    pause, burst = 1300 * MILLISECOND, 3

    def __init__(self, settings: SlackSettings) -> None:
        super().__init__("Slack", settings.api_url)
        self._channel, self._mention = settings.channel, list(settings.mention)
        self._login = {"Authorization": f"Bearer {settings.token}"}

    def send(self, notice: Notice) -> Receipt:
        if notice.whole and self._update(notice.thread, notice.whole):
            channel, ts = notice.thread.split()
            # A reminder or an escalation must be seen by those who do not follow the thread.
            urgent = bool(notice.tally.states[FIRING])
            place = {"channel": channel, "thread_ts": ts, "reply_broadcast": urgent}
            self._say("chat.postMessage", place, notice.message, notice.now, self._mention)
            return Receipt(notice.thread, afterwards=partial(self._attach_chart, notice, channel, ts))
        reply = self._say("chat.postMessage", {"channel": self._channel}, notice.message, notice.now, self._mention)
        channel, ts = str(reply["channel"]), str(reply["ts"])
        return Receipt(f"{channel} {ts}", afterwards=partial(self._attach_chart, notice, channel, ts))

    def _update(self, thread: str, whole: Notice) -> bool:
        """Edit the first message, and say whether its thread can still be used."""
        channel, ts = thread.split()
        try:
            self._say("chat.update", {"channel": channel, "ts": ts}, whole.message, whole.now)
        except _Refusal as refusal:
            if refusal.code not in _NOT_EDITABLE:
                raise
            return False
        return True

    def _say(self, method: str, place: Payload, message: Message, now: int, mention: Sequence[str] = ()) -> Payload:
        rich, bare = layouts(message, mention)
        try:
            return self._call(method, now, json=rich | place)
        except _Refusal as refusal:
            if refusal.code not in _BAD_PAYLOAD:
                raise
        return self._call(method, now, json=bare | place | {"blocks": []})

    def _attach_chart(self, notice: Notice, channel: str, ts: str) -> None:
        if (picture := notice.chart(_CHART_SECONDS)) is None:
            return
        about = {"filename": "chart.png", "length": len(picture.png), "alt_txt": picture.caption}
        ticket = self._call("files.getUploadURLExternal", notice.now, data=about)
        self._web.request(str(ticket.get("upload_url")), notice.now, content=picture.png).require_success("")
        files = json.dumps([{"id": ticket.get("file_id"), "title": escaped(picture.caption, 250)}])
        self._call(
            "files.completeUploadExternal", notice.now, data={"files": files, "channel_id": channel, "thread_ts": ts}
        )

    def _call(self, method: str, now: int, **body: Payload) -> Payload:
        reply = self._web.request(f"{self._url}/{method}", now, "POST", headers=self._login, **body)
        reply.require_success("Check `api_url`.")
        if not (content := reply.json()).get("ok"):
            raise _Refusal(error_code(content.get("error")), reply.retry_after)
        return content

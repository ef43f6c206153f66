"""A message as Slack's blocks, within Slack's limits."""

import html
import re
from collections.abc import Sequence
from typing import Any

from askew_alerter.message import Message

_LONGEST_HEADER, _LONGEST_SECTION, _LONGEST_TEXT = 150, 3000, 4000

Payload = dict[str, Any]


def layouts(message: Message, mention: Sequence[str] = ()) -> tuple[Payload, Payload]:
    """Give the message with blocks, and as bare text for when Slack refuses those."""
    calls = " ".join(map(_call, mention)) if message.tone == "critical" else ""
    text = escaped(f"{message.title}\n{message.body}", _LONGEST_TEXT - len(calls) - 1)
    bare = {"text": f"{text}\n{calls}".rstrip(), "mrkdwn": False, "parse": "none"}
    bare |= {"unfurl_links": False, "unfurl_media": False}
    blocks: list[Payload] = [{"type": "header", "text": _plain(message.title, _LONGEST_HEADER)}]
    if calls:
        blocks.append({"type": "section", "text": _marked_up(calls)})
    if message.intro:
        blocks.append({"type": "section", "text": _plain(message.intro)})
    for item in message.items:
        blocks.append({"type": "section", "text": _plain(f"{item.heading}\n{item.text}".strip())})
        context = [_plain(item.details)] if item.details else []
        context += [_marked_up(f"<{escaped(item.link, 2000)}|Open in Askew>")] if item.link else []
        blocks += [{"type": "context", "elements": context}] if context else []
    if message.footer:
        blocks.append({"type": "context", "elements": [_plain(line) for line in message.footer.splitlines()]})
    return bare | {"blocks": blocks}, bare


def escaped(text: str, length: int) -> str:
    """Escape what Slack would read as a mention or link, and cut to its limit without splitting an entity."""
    safe = html.escape(text, quote=False)
    return safe if len(safe) <= length else re.sub(r"&\w*$", "", safe[: length - 1]) + "…"


def _call(who: str) -> str:
    return f"<!{who}>" if who.islower() else f"<!subteam^{who}>" if who.startswith("S") else f"<@{who}>"


def _plain(text: str, length: int = _LONGEST_SECTION) -> Payload:
    return {"type": "plain_text", "text": escaped(text, length), "emoji": False}


def _marked_up(text: str) -> Payload:
    """Only for text that no label can reach."""
    return {"type": "mrkdwn", "text": text, "verbatim": True}

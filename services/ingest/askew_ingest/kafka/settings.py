"""ASKEW_KAFKA."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from askew.data.time import parse_duration, zone_named
from askew.errors import InvalidInput, suggest
from askew.specs.variables import expand_variables
from askew_ingest.series_rules import LONGEST_NAME

_EXAMPLE = '{"brokers": "kafka:9092", "topics": {"metrics": {}, "auth": {"events": "logins"}}}'
_KEYS = {"brokers": str, "topics": dict, "group": str, "backfill_after": str, "options": dict}
_TOPIC_KEYS = {"events": str, "key": str, "time": str, "timezone": str, "fields": list, "topic_id": str}
_KINDS: dict[type, str] = {str: "text", dict: "an object", list: "a list"}
_USUAL_OPTIONS = {
    "client.id": "askew",
    # Anything else would pass over the first messages of a new partition.
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": "1000",
    # How long the partitions of a process that has died stay unread.
    "session.timeout.ms": "10000",
    "topic.metadata.refresh.interval.ms": "30000",
    "reconnect.backoff.max.ms": "2000",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
    "queued.max.messages.kbytes": "16384",
    # Its errors reach the status and the log by a callback, once.
    "log_level": "2",
}
# The group's offsets are stored only behind a write, and librdkafka commits whatever is stored.
_FIXED_OPTIONS = {"enable.auto.commit": "true", "enable.auto.offset.store": "false", "enable.partition.eof": "true"}
_SECRET = re.compile(r"password|passphrase|secret|\.key\.pem|oauthbearer\.config")


@dataclass(frozen=True)
class Topic:
    name: str
    # The stream. Empty for samples.
    events: str = ""
    key: str = ""
    time: str = "timestamp"
    timezone: str = "UTC"
    fields: Sequence[str] = ()
    topic_id: str = ""


@dataclass(frozen=True)
class KafkaSettings:
    topics: Sequence[Topic]
    backfill_after: int
    # For librdkafka.
    options: Mapping[str, str] = field(repr=False)

    @property
    def from_oldest(self) -> bool:
        return self.options["auto.offset.reset"] in ("earliest", "smallest", "beginning")

    def without_secrets(self, text: str) -> str:
        for name, value in self.options.items():
            if value and _SECRET.search(name):
                text = text.replace(value, "…")
        return text


def read_settings(text: str) -> KafkaSettings:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidInput(f"ASKEW_KAFKA must be JSON, such as {_EXAMPLE}.") from None
    try:
        return _settings(given)
    except InvalidInput as error:
        raise InvalidInput(f"ASKEW_KAFKA: {error}") from None


def _settings(given: Any) -> KafkaSettings:
    _check_keys(given, _KEYS)
    if not {"brokers", "topics"} <= given.keys():
        raise InvalidInput(f"it needs `brokers` and `topics`, as in {_EXAMPLE}.")
    own = {"bootstrap.servers": expand_variables(given["brokers"]), "group.id": given.get("group", "askew")}
    options = {name: _option(name, value) for name, value in given.get("options", {}).items()}
    for name in options.keys() & {*own, *_FIXED_OPTIONS}:
        raise InvalidInput(f"Askew sets {name} itself. Take it out of `options`.")
    usual = dict(_USUAL_OPTIONS)
    if options.get("group.protocol") == "consumer":
        # There the broker sets it.
        del usual["session.timeout.ms"]
    topics = [_topic(name, keys) for name, keys in given["topics"].items()]
    return KafkaSettings(
        topics, parse_duration(given.get("backfill_after", "1h")), usual | options | own | _FIXED_OPTIONS
    )


def _option(name: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise InvalidInput(f"the option {name} must be text, a number, true or false.")
    return expand_variables(value) if isinstance(value, str) else json.dumps(value)


def _topic(name: str, keys: Any) -> Topic:
    if not re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII):
        raise InvalidInput(f"{name[:60]!r} is not a topic's name. List each topic; patterns are not taken.")
    try:
        _check_keys(keys, _TOPIC_KEYS)
        topic = Topic(name, **keys)
        zone_named(topic.timezone)
        names = [topic.events, topic.key, topic.time, topic.topic_id, *topic.fields]
        if not all(isinstance(one, str) and len(one) <= LONGEST_NAME and one.isprintable() for one in names):
            raise InvalidInput(f"a name must be text of at most {LONGEST_NAME} characters.")
        if (topic.key or topic.topic_id) and not topic.events:
            raise InvalidInput("`key` and `topic_id` are for events. Name their stream in `events`.")
    except InvalidInput as error:
        raise InvalidInput(f"topic {name}: {error}") from None
    return topic


def _check_keys(given: Any, kinds: Mapping[str, type]) -> None:
    if not isinstance(given, dict):
        raise InvalidInput(f"it must be a JSON object, as in {_EXAMPLE}.")
    for key, value in given.items():
        if key not in kinds:
            raise InvalidInput(f"there is no key {key[:60]!r}. {suggest(key[:60], kinds)}")
        if not isinstance(value, kinds[key]) or not (value or key == "options"):
            raise InvalidInput(f"`{key}` must be {_KINDS[kinds[key]]}, and not empty.")

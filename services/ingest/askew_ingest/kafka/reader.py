"""A member of the consumer group. The group's offsets follow the writes, and what is read twice is stored once."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from askew.data.time import MINUTE, SECOND
from askew.errors import AskewError, InvalidInput, Unavailable
from askew.v1.kafka_pb2 import KafkaStatus
from askew_ingest.kafka import offsets
from askew_ingest.kafka.backlog import MOST_MESSAGES, Backlog, Held, Partition
from askew_ingest.kafka.positions import Positions
from askew_ingest.kafka.settings import KafkaSettings
from askew_ingest.kafka.topics import Tally, TopicWriter
from askew_ingest.protocols.exchange import Store

log = logging.getLogger(__name__)

# The messages that come within this time share a write.
_GATHER_SECONDS = 0.05
_ASK_SECONDS = 2
_PROBE_EVERY = 2 * SECOND
_ADVANCE_EVERY = SECOND // 2


class Reader:
    """One thread steps. Any may ask for the status."""

    def __init__(
        self, settings: KafkaSettings, store: Store, positions: Positions, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self._settings, self._positions, self._clock = settings, positions, clock
        self._topics = {topic.name: topic for topic in settings.topics}
        self._writers = {topic.name: TopicWriter(topic, store) for topic in settings.topics}
        self._tallies = {name: Tally() for name in self._topics}
        self._backlog, self._paused = Backlog(), set[Partition]()
        self._topic_problems: dict[str, str] = {}
        self._broker_problem = self._step_problem = ""
        self._must_rejoin = self._has_joined = self._is_busy = False
        self._advanced_at = 0
        self._probed_at, self._warned_at = 0, defaultdict[str, int](int)
        self._status = self._described()
        try:
            self._consumer = self._connect()
        except (KafkaException, TypeError, ValueError) as error:
            raise InvalidInput(f"ASKEW_KAFKA: librdkafka refuses `options`: {self._text(error)}") from None

    def status(self) -> KafkaStatus:
        return self._status

    def step(self) -> None:
        """No trouble with Kafka may stop ingest, so each is raised as one that is worth a retry."""
        try:
            self._fetch()
            self._store_ready()
            if not self._has_joined:
                self._join()
            self._advance()
            self._step_problem = ""
        except Exception as error:
            known = isinstance(error, AskewError | KafkaException)
            self._step_problem = (
                self._text(error) if known else f"Askew hit a fault of its own ({type(error).__name__})."
            )
            self._warn("step", f"Kafka's messages wait: {self._step_problem}", exc_info=not known)
            raise Unavailable(self._step_problem) from None
        finally:
            self._status = self._described()

    def close(self) -> None:
        """Commit and leave the group, unless the brokers take too long: nothing depends on either."""
        leaving = threading.Thread(target=self._consumer.close, daemon=True)
        leaving.start()
        leaving.join(_ASK_SECONDS)

    def _connect(self) -> Consumer:
        return Consumer({**self._settings.options, "error_cb": self._on_error, "logger": log})

    def _join(self) -> None:
        # Without the positions it could only give its partitions back, and each coming and going stops the whole group.
        self._positions.load()
        self._consumer.subscribe(list(self._topics), on_assign=self._on_assign, on_revoke=self._on_revoke)
        self._has_joined = True

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        try:
            if partitions:
                offsets.take_back(
                    consumer, self._positions, _places(partitions), from_oldest=self._settings.from_oldest
                )
        except Exception:
            # They are assigned all the same, and must not be read from offsets that may leave a gap.
            self._must_rejoin = True
            raise
        self._backlog.assign(_places(partitions))
        for partition in partitions:
            self._topic_problems.pop(partition.topic, None)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._backlog.revoke(_places(partitions))
        # A pause would outlast the assignment.
        self._pause(self._paused.difference(_places(partitions)))

    def _on_error(self, error: KafkaError) -> None:
        self._must_rejoin |= error.fatal()
        # That all brokers are down follows the error that says why.
        if error.code() != KafkaError._ALL_BROKERS_DOWN or not self._broker_problem:
            self._broker_problem = f"Kafka reports: {self._text(error)}"
            self._warn("broker", self._broker_problem)

    def _fetch(self) -> None:
        if self._must_rejoin:
            consumer, self._must_rejoin, self._paused = self._connect(), False, set()
            self.close()
            self._consumer, self._has_joined = consumer, False
            self._backlog.revoke(list(self._backlog.runs))
        messages = self._consumer.consume(MOST_MESSAGES, 0 if self._is_busy else _GATHER_SECONDS)
        now, backlog, heard = self._clock(), self._backlog, set()
        for message in messages:
            place: Any = message.topic(), message.partition()
            if (error := message.error()) is None:
                backlog.add(place, message, message.offset() or 0, now)
                heard.add(place[0])
            elif error.code() == KafkaError._PARTITION_EOF:
                backlog.note_end(place, message.offset() or 0)
            elif place[0] in self._topics and not error.fatal():
                self._topic_problems[place[0]] = problem = self._text(error)
                self._warn(f"topic {place[0]}", f"Kafka's topic {place[0]}: {problem}")
            else:
                self._on_error(error)
        for name in heard:
            self._topic_problems.pop(name, None)
        for place, run in backlog.runs.items():
            run.end_offset = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)[1]
        self._pause(backlog.to_pause(self._paused))
        if self._broker_problem and now - self._probed_at >= _PROBE_EVERY:
            self._probe()

    def _pause(self, wanted: set[Partition]) -> None:
        """Fetching stops while polling goes on, so that a long wait for ingest does not cost the group a member."""
        for change, places in (
            (self._consumer.pause, wanted - self._paused),
            (self._consumer.resume, self._paused - wanted),
        ):
            if places:
                change([TopicPartition(*place) for place in places])
        self._paused = wanted

    def _probe(self) -> None:
        """librdkafka does not say when a trouble is over."""
        with suppress(KafkaException):
            self._consumer.list_topics(next(iter(self._topics)), timeout=_ASK_SECONDS / 4)
            self._broker_problem = ""
        self._probed_at = self._clock()

    def _store_ready(self) -> None:
        now, by_topic, self._is_busy = self._clock(), defaultdict(list), False
        for message in (ready := self._backlog.ready(now)):
            by_topic[message.run.place[0]].append(message)
        for name, messages in by_topic.items():
            if self._topics[name].events:
                self._name_sources(name, messages)
            tally = self._writers[name].write(messages, now - self._settings.backfill_after)
            self._tallies[name] += tally
            if tally.last_fault:
                # What was wrong may quote the message, and so stays out of the log.
                self._warn(f"faults {name}", f"Some of Kafka's topic {name} was left out. `askew status` says why.")
            self._backlog.drop(messages)
        self._is_busy = len(ready) == MOST_MESSAGES

    def _advance(self) -> None:
        if abs((now := self._clock()) - self._advanced_at) >= _ADVANCE_EVERY and (moved := self._backlog.moved()):
            offsets.advance(self._consumer, self._positions, {run.place: run.first_unstored for run in moved})
            self._advanced_at = now
            for run in moved:
                run.noted_offset = run.first_unstored

    def _name_sources(self, topic: str, messages: Sequence[Held]) -> None:
        """The id tells a topic from an earlier one of its name, whose offsets also began at 0.

        It is asked for anew with the first message of each run, and a topic that is made again begins a run.
        """
        identity = cache(lambda: self._topics[topic].topic_id or self._topic_id(topic))
        for run in {message.run for message in messages}:
            if not run.source and identity():
                run.source = f"kafka/{self._cluster_id}/{topic}/{identity()}/{run.place[1]}"

    def _topic_id(self, topic: str) -> str:
        """Return "" if the topic is gone."""
        try:
            asked = self._admin.describe_topics(TopicCollection([topic]), request_timeout=_ASK_SECONDS)
            return str(asked[topic].result().topic_id)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return ""
            hint = "If the brokers are up and cannot tell it, set the topic's `topic_id`."
            raise Unavailable(f"Cannot learn the id of the topic {topic}: {self._text(error)}. {hint}") from None

    @cached_property
    def _cluster_id(self) -> str:
        return self._consumer.cluster_id(_ASK_SECONDS)

    @cached_property
    def _admin(self) -> AdminClient:
        # Nothing polls it, so it must keep no log. The consumer reports the same troubles.
        quiet: dict[str, Any] = {"log_level": 0, "error_cb": lambda error: None}
        return AdminClient({**self._settings.options, **quiet})

    def _described(self) -> KafkaStatus:
        status = KafkaStatus(problem=self._broker_problem or self._step_problem)
        for name, tally in self._tallies.items():
            lags = [run.lag for run in self._backlog.runs.values() if run.place[0] == name]
            status.topics.add(
                topic=name,
                partitions=len(lags),
                lag=sum(lags),
                messages=tally.messages,
                refused_rows=tally.refused_rows,
                last_fault=tally.last_fault.encode(errors="replace").decode(),
                problem=self._topic_problems.get(name, ""),
            )
        return status

    def _text(self, error: object) -> str:
        cause = error.args[0] if isinstance(error, KafkaException) else error
        return self._settings.without_secrets(cause.str() if isinstance(cause, KafkaError) else str(cause))

    def _warn(self, subject: str, text: str, *, exc_info: bool = False) -> None:
        if (now := self._clock()) - self._warned_at[subject] >= MINUTE:
            self._warned_at[subject] = now
            log.warning("%s", text, exc_info=exc_info)


def _places(partitions: Iterable[TopicPartition]) -> list[Partition]:
    return [(partition.topic, partition.partition) for partition in partitions]

"""Kafka's part of `askew status`."""

from collections.abc import Iterator

from askew.data.words import counted
from askew.v1.kafka_pb2 import KafkaStatus

_OUTCOMES = {"backfill": "stored as history for their age", "empty": "empty", "skipped": "skipped"}


def kafka_lines(status: KafkaStatus) -> Iterator[str]:
    if status.problem:
        yield _plain(status.problem)
    for topic in status.topics:
        parts = [counted(topic.partitions, "partition"), counted(sum(topic.messages.values()), "message")]
        parts += [f"{count:,} {news}" for name, news in _OUTCOMES.items() if (count := topic.messages.get(name))]
        parts += [f"{counted(topic.refused_rows, 'row')} refused"] * bool(topic.refused_rows)
        yield _plain(f"Kafka topic {topic.topic}: {', '.join(parts)}, {topic.lag:,} behind. {topic.problem}".rstrip())
        if topic.last_fault:
            yield _plain(f"  Last left out: {topic.last_fault}")


def _plain(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)

"""The group's offsets. They follow the stored positions, and are taken back if they are ever found ahead of them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from askew_ingest.kafka.backlog import Partition
from askew_ingest.kafka.positions import Positions

log = logging.getLogger(__name__)

# Goes with each commit. An offset that lacks it was set by hand, and stands.
_MARK = "askew"
_ASK_SECONDS = 5


def advance(consumer: Consumer, positions: Positions, offsets: Mapping[Partition, int]) -> None:
    positions.save(offsets)
    for place, offset in offsets.items():
        # It may just have been taken away. Its next reader then repeats a little.
        with suppress(KafkaException):
            consumer.store_offsets(offsets=[TopicPartition(*place, offset, _MARK)])


def take_back(consumer: Consumer, positions: Positions, assigned: Sequence[Partition], *, from_oldest: bool) -> None:
    """Call it before the partitions are read. With `from_oldest`, one of which nothing is stored begins again."""
    committed = _checked(consumer.committed([TopicPartition(*place) for place in assigned], _ASK_SECONDS))
    # Read second, so that what another member commits meanwhile is in it.
    stored, earlier = positions.load(), []
    for one in committed:
        end = stored.get((one.topic, one.partition), 0 if from_oldest else one.offset)
        if one.metadata == _MARK and end < one.offset:
            # From an offset that Kafka no longer has, `auto.offset.reset` might skip to the end.
            oldest, _ = consumer.get_watermark_offsets(TopicPartition(one.topic, one.partition), _ASK_SECONDS)
            earlier.append(TopicPartition(one.topic, one.partition, max(end, oldest), _MARK))
    if earlier:
        _checked(consumer.commit(offsets=earlier, asynchronous=False))
        topics = ", ".join(sorted({one.topic for one in earlier}))
        log.warning("Kafka's group had read more of %s than is stored, as after a restore. That is read again.", topics)


def _checked(partitions: list[TopicPartition]) -> list[TopicPartition]:
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
    return partitions

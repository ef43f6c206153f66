from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from askew_ingest.kafka.offsets import take_back


@pytest.mark.parametrize(("oldest", "expected"), [(0, 100), (5000, 5000)])
def test_the_group_is_taken_back_no_further_than_kafka_reaches(oldest, expected):
    """The mock broker cannot be told to drop old messages."""
    commits = []
    consumer = SimpleNamespace(
        committed=lambda *_: [TopicPartition("orders", 0, 9000, "askew")],
        get_watermark_offsets=lambda *_: (oldest, 9500),
        commit=lambda offsets, **_: commits.extend(offsets) or offsets,
    )
    take_back(consumer, SimpleNamespace(load=lambda: {("orders", 0): 100}), [("orders", 0)], from_oldest=False)
    assert [one.offset for one in commits] == [expected]

"""librdkafka's built-in mock cluster, or the real brokers that ASKEW_TEST_KAFKA names."""

import ctypes
import json
import os
import uuid
from contextlib import ExitStack, contextmanager

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition, cimpl
from confluent_kafka.admin import AdminClient, NewTopic

# Groups form in a moment, where the defaults take seconds.
QUICK = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 100, "auto.commit.interval.ms": 100}


class Cluster(ExitStack):
    def connect(self, brokers):
        self.brokers, self.options = brokers, QUICK
        self._connection = {"bootstrap.servers": brokers, "log_level": 0, "error_cb": lambda error: None}
        self._producer = Producer(self._connection | {"linger.ms": 0, "reconnect.backoff.max.ms": 200})
        self.callback(self._producer.close)
        return self

    def topic(self, partitions=1):
        name = f"askew-test-{uuid.uuid4().hex[:12]}"
        self.create(name, partitions)
        self.callback(self.delete, name)
        return name

    def send(self, topic, messages, **options):
        """Bytes and None go as they are, and anything else as JSON."""
        for message in messages:
            value = message if isinstance(message, bytes | None) else json.dumps(message)
            self._producer.produce(topic, value, **options)
        assert self._producer.flush(60) == 0

    def setting(self, topics, **keys):
        """Give ASKEW_KAFKA, with a group that no other test has."""
        options = self.options | keys.pop("options", {})
        return json.dumps({"brokers": self.brokers, "group": min(topics), "topics": topics, "options": options} | keys)

    def committed(self, topic, partitions=1, group=None):
        with Consumer(self._connection | {"group.id": group or topic}) as consumer:
            asked = [TopicPartition(topic, number) for number in range(partitions)]
            return sum(max(one.offset, 0) for one in consumer.committed(asked, timeout=30))


class RealCluster(Cluster):
    def create(self, name, partitions):
        admin = AdminClient(self._connection)
        admin.create_topics([NewTopic(name, partitions)])[name].result()

    def delete(self, name):
        admin = AdminClient(self._connection)
        admin.delete_topics([name])[name].result()

    def down(self):
        pytest.skip("Only the mock cluster can be taken down.")


class MockCluster(Cluster):
    """confluent-kafka can start it, but only the C interface can make topics and stop brokers."""

    def __init__(self):
        super().__init__()
        self._library = library = ctypes.CDLL(cimpl.__file__)
        library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        conf, no_errors = ctypes.c_void_p(library.rd_kafka_conf_new()), (None, ctypes.c_size_t(0))
        library.rd_kafka_conf_set(conf, b"log_level", b"0", *no_errors)
        owner = ctypes.c_void_p(library.rd_kafka_new(0, conf, *no_errors))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
        self._call("set_controller_id", 1)
        self._call("group_initial_rebalance_delay_ms", 0)
        self.callback(library.rd_kafka_destroy, owner)
        self.callback(self._call, "cluster_destroy")
        self.connect(self._call("cluster_bootstraps").decode())
        self.options = QUICK | {"session.timeout.ms": 2000}

    def create(self, name, partitions):
        assert self._call("topic_create", name.encode(), partitions, 1) == 0

    def delete(self, name):
        self._call("topic_delete", name.encode())

    @contextmanager
    def down(self):
        self._call("broker_set_down", 1)
        try:
            yield
        finally:
            self._call("broker_set_up", 1)

    def _call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)


def cluster():
    return RealCluster().connect(brokers) if (brokers := os.environ.get("ASKEW_TEST_KAFKA")) else MockCluster()

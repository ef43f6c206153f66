"""Kafka messages of one row each, per CPU-second of ingest, from librdkafka's mock cluster in this process."""

import os
import time
from unittest.mock import patch

from benchmarks.fleet import cpu_seconds, running_fleet, wait_for
from tests.support.kafka import MockCluster

PARTITIONS, HOSTS = 8, 10_000
# The mock cluster keeps only a few megabytes a partition, so each round is stored before the next is sent.
PER_ROUND, ROUNDS = 50_000, 20


def _sample(number, start):
    host, second = number % HOSTS, number // HOSTS
    return {"timestamp": start + second, "metric": "cpu", "value": number % 997 / 10, "host": f"host-{host:06}"}


def _event(number, start):
    fields = {"user": f"u{number * 7919 % 100_000}", "action": "fail" if number % 9 else "ok", "bytes": number % 4096}
    return {"timestamp": start * 1000 + number // 10, **fields}


def _rate(row, reading, rounds):
    with MockCluster() as kafka:
        topic, start = kafka.topic(PARTITIONS), int(time.time()) - 600
        with patch.dict(os.environ, ASKEW_KAFKA=kafka.setting({topic: reading})), running_fleet() as fleet:
            for round in range(rounds + 1):
                end = (round + 1) * PER_ROUND
                kafka.send(topic, (row(number, start) for number in range(end - PER_ROUND, end)))
                wait_for(lambda end=end: fleet.ingest_status().rows.get("stored") == end)
                if not round:
                    warm = cpu_seconds(fleet.processes["ingest"])
            return rounds * PER_ROUND / (cpu_seconds(fleet.processes["ingest"]) - warm)


def run(rounds=ROUNDS):
    for name, row, reading in (("samples", _sample, {}), ("events", _event, {"events": "logins"})):
        print(f"  {name}: {_rate(row, reading, rounds):,.0f} messages per CPU-second")

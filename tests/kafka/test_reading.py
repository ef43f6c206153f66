import shutil
import threading
import time
from contextlib import ExitStack, closing, suppress

import polars as pl
import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from askew.cli.kafka_status import kafka_lines
from askew.data.time import HOUR
from askew.errors import NotFound, Unavailable
from askew.runtime import telemetry
from askew.runtime.backups import back_up, restore
from askew_ingest.kafka import backlog
from askew_ingest.kafka.positions import Positions
from askew_ingest.kafka.reader import Reader
from askew_ingest.kafka.settings import read_settings
from tests.support.kafka import cluster
from tests.support.stack import eventually


@pytest.fixture
def now():
    return int(time.time())


@pytest.fixture
def kafka():
    with cluster() as brokers:
        yield brokers


@pytest.fixture
def stack(kafka, stack):
    """It ends before the cluster does."""
    return stack


def numbered(first, end):
    return [{"n": number} for number in range(first, end)]


def numbers(stack):
    with suppress(NotFound):
        return sorted(pl.concat(stack.client.read_events("s"))["n"].cast(int))


def counts(stack, wanted):
    """Wait until the only topic has read this many messages."""
    eventually(lambda: sum(stack.ingest_status().kafka.topics[0].messages.values()) >= wanted)
    return stack.ingest_status().kafka.topics[0]


class Gate:
    """Ingest's two writes and no more, which a test can refuse, freeze, or leave unanswered."""

    def __init__(self, stack):
        self._ingest, self.requests = stack.servicers["ingest"], []
        self.before = self.after = lambda: None

    def write_samples(self, request):
        return self._ingest.write_samples(request)

    def write_events(self, request):
        self.before()
        reply = self._ingest.write_events(request)
        self.requests.append(request)
        self.after()
        return reply


def overloaded():
    raise Unavailable("Too much.")


@pytest.fixture
def positions(stack):
    with closing(Positions(lambda: stack.folder / "ingest/kafka.db")) as kept:
        yield kept


@pytest.fixture
def member(kafka, stack, positions):
    """Make a member of the group that a test steps by hand."""
    with ExitStack() as readers:

        def join(topic, **keys):
            gate = Gate(stack)
            reader = Reader(read_settings(kafka.setting({topic: {"events": "s"}}, **keys)), gate, positions)
            readers.callback(reader.close)
            return reader, gate

        stack.start("ingest")
        yield join


def step_until(probe, *readers):
    def stepped():
        for reader in readers:
            with suppress(Unavailable):
                reader.step()
        return probe()

    eventually(stepped)


def test_samples_and_events_are_stored_as_they_would_be_over_http(kafka, stack, now):
    samples, events = kafka.topic(2), kafka.topic(2)
    cpu = {"metric": "cpu", "host": {"name": "a"}}
    kafka.send(samples, [cpu | {"value": 1, "timestamp": now - 9}, cpu | {"value": 2, "timestamp": (now - 8) * 1000}])
    iso = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 7))
    kafka.send(samples, [[cpu | {"value": 3.5, "timestamp": iso}, cpu | {"value": 4}]], timestamp=(now - 6) * 1000)
    visit = {"at": "2026-03-02 10:00", "id": "e1", "user": "é", "ok": True, "token": "x"}
    kafka.send(events, [visit, visit, b'{"at": 1772442001, "id": "e2"}\n{"at": 1772442002, "id": "e3", "user": 7}'])
    reading = {"events": "s", "time": "at", "timezone": "Europe/Berlin", "key": "id", "fields": ["user", "ok"]}
    stack.start("ingest", kafka=kafka.setting({samples: {}, events: reading}))

    eventually(lambda: [one.messages.get("live") for one in stack.ingest_status().kafka.topics] == [3, 3])
    stored = stack.samples("cpu").sort("value").select(pl.col("timestamp").dt.epoch("s") - now, "value", "host_name")
    assert stored.rows() == [(-9, 1, "a"), (-8, 2, "a"), (-7, 3.5, "a"), (-6, 4, "a")]
    visits = pl.concat(stack.client.read_events("s")).with_columns(pl.col("timestamp").dt.epoch("s") - 1772442000)
    assert visits.select("timestamp", "id", "user", "ok").rows() == [
        (0, "e1", "é", "true"),
        (1, "e2", None, None),
        (2, "e3", "7", None),
    ]
    assert "token" not in visits.columns

    # Another group reads everything again.
    stack.stop("ingest")
    stack.start("ingest", kafka=kafka.setting({samples: {}, events: reading}, group=f"{samples}-2"))
    eventually(lambda: stack.ingest_status().rows.get("repeated") == 8)
    assert stack.ingest_status().rows.get("stored", 0) == 0


def test_bad_messages_are_counted_and_hold_nothing_up(kafka, stack, caplog, now):
    topic = kafka.topic()
    unreadable = [
        b"{",
        b"\xff\xfe",
        b"1, 2",
        b"[" * 100_000,
        b'{"n": ' + b"9" * 5000 + b"}",
        b'{"n": -1, "text": "\\ud800"}',
        {"n": -1, "*": 1},
        {"n": -1, "a": {"b": 1}, "a_b": 2},
        {"n": -1, **{f"f{number}": 1 for number in range(600)}},
        [{"n": -1}, {"n": -1, "timestamp": 10**30}],
        {"n": -1, "timestamp": True},
        {"n": -1, "timestamp": "hush-hush"},
    ]
    refused = [{"n": -1, "timestamp": now + 86_400}, {"n": -1, "text": "x" * 20_000}]
    bad = [*unreadable, *refused, None, b" "]
    sound = [one | {"timestamp": now} if one["n"] % 2 else one for one in numbered(0, len(bad))]
    kafka.send(topic, [message for pair in zip(bad, sound, strict=True) for message in pair])
    stack.start("ingest", kafka=kafka.setting({topic: {"events": "s"}}))

    status = counts(stack, 2 * len(bad))
    assert numbers(stack) == list(range(len(bad)))
    assert dict(status.messages) == {"live": len(bad) + 2, "skipped": len(unreadable), "empty": 2}
    kafka.send(topic, [{"timestamp": "hush-hush"}])
    counts(stack, 2 * len(bad) + 1)
    summary, fault = kafka_lines(stack.ingest_status().kafka)
    assert summary == f"Kafka topic {topic}: 1 partition, 33 messages, 2 empty, 13 skipped, 2 rows refused, 0 behind."
    assert "Partition 0, offset 32" in fault
    assert "'hush-hush' is not a time" in fault
    assert "was left out" in caplog.text
    assert "hush" not in caplog.text
    eventually(lambda: kafka.committed(topic) == 33)


def test_a_sample_with_a_wrong_value_skips_only_its_message(kafka, stack):
    topic = kafka.topic()
    rows = [{"metric": "m", "value": value, "n": number} for number, value in enumerate([1, "high", None, 2])]
    kafka.send(topic, [rows[0], [rows[3] | {"n": 9}, rows[1]], *rows[2:], {"value": 3}])
    kafka.send(topic, [rows[0] | {"metric": "\ud800"}, rows[0] | {"\ud800": 1}, rows[0] | {"n": "\ud800"}])
    stack.start("ingest", kafka=kafka.setting({topic: {}}))
    status = counts(stack, 8)
    assert (status.messages["skipped"], status.refused_rows) == (4, 2)
    assert stack.samples("m").sort("n").select("n", "value").rows() == [("0", 1), ("3", 2)]


def test_handles_from_a_store_that_was_replaced_are_not_used(kafka, stack, positions, now):
    topic, gate = kafka.topic(), Gate(stack.start("ingest"))
    reader = stack.enter_context(closing(Reader(read_settings(kafka.setting({topic: {}})), gate, positions)))
    for second in range(2):
        kafka.send(topic, [{"metric": "m", "value": 1, "timestamp": now - second}])
        step_until(lambda second=second: stack.ingest_status().rows.get("stored") == second + 1, reader)
    stack.stop("ingest")
    shutil.rmtree(stack.folder / "ingest")
    gate._ingest = stack.start("ingest").servicers["ingest"]
    stack.client.write_samples({"timestamp": now, "metric": "other", "value": 0})
    kafka.send(topic, [{"metric": "m", "value": 2, "timestamp": now + 1}])
    step_until(lambda: stack.ingest_status().rows["stored"] == 2, reader)
    assert stack.samples("m")["value"].to_list() == [2]


def test_a_crash_between_the_write_and_the_commit_doubles_nothing(kafka, stack, member):
    topic = kafka.topic(3)
    kafka.send(topic, numbered(0, 90))
    reader, gate = member(topic)
    gate.after = overloaded
    step_until(lambda: numbers(stack) == list(range(90)), reader)
    reader.close()
    assert kafka.committed(topic, 3) == 0

    kafka.send(topic, numbered(90, 120))
    stack.stop("ingest")
    stack.start("ingest", kafka=kafka.setting({topic: {"events": "s"}}))
    counts(stack, 120)
    assert numbers(stack) == list(range(120))
    assert dict(stack.ingest_status().rows) == {"stored": 30, "repeated": 90}
    eventually(lambda: kafka.committed(topic, 3) == 120)


def test_after_a_restore_reading_goes_on_from_where_the_backup_ends(kafka, stack, now):
    def send(first, end):
        kafka.send(events, numbered(first, end))
        kafka.send(samples, [{"metric": "m", "value": n, "timestamp": now - n} for n in range(first, end)])

    events, samples = kafka.topic(2), kafka.topic(2)
    kafka.send(events, numbered(0, 20))
    stack.start("ingest", kafka=kafka.setting({events: {"events": "s"}})).start("modeler", "detector", "alerter")
    eventually(lambda: kafka.committed(events, 2) == 20)
    back_up([stack.folder], stack.folder / "backup")
    # The backup knows nothing of the second topic.
    both = kafka.setting({events: {"events": "s"}, samples: {}}, group=events)
    send(20, 50)
    stack.stop("ingest", "modeler", "detector", "alerter")
    stack.start("ingest", kafka=both)
    eventually(lambda: (kafka.committed(events, 2), kafka.committed(samples, 2, events)) == (50, 30))
    stack.stop("ingest")

    shutil.rmtree(stack.folder / "ingest")
    restore(stack.folder / "backup", stack.folder, ["ingest"])
    send(50, 60)
    stack.start("ingest", kafka=both)
    eventually(lambda: (kafka.committed(events, 2), kafka.committed(samples, 2, events)) == (60, 40))
    assert numbers(stack) == list(range(60))
    assert sorted(stack.samples("m")["value"]) == list(range(20, 60))
    assert dict(stack.ingest_status().rows) == {"stored": 80, "repeated": 0}


def test_nothing_is_read_until_the_positions_can_be(kafka, stack, member, positions, monkeypatch):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 5))
    reader, gate = member(topic)
    with monkeypatch.context() as patch:
        patch.setattr(positions, "load", overloaded)
        step_until(lambda: reader.status().problem == "Too much.", reader)
        assert not gate.requests
    step_until(lambda: numbers(stack) == list(range(5)), reader)


def test_an_offset_that_was_set_by_hand_stands(kafka, stack, member):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 10))
    with Consumer({"bootstrap.servers": kafka.brokers, "group.id": topic}) as operator:
        operator.commit(offsets=[TopicPartition(topic, 0, 7)], asynchronous=False)
    step_until(lambda: 9 in (numbers(stack) or ()), member(topic)[0])
    assert numbers(stack) == [7, 8, 9]


def test_a_zombie_that_wakes_after_a_rebalance_doubles_and_loses_nothing(kafka, stack, member):
    topic, frozen, thawed = kafka.topic(4), threading.Event(), threading.Event()
    kafka.send(topic, numbered(0, 100))
    zombie, gate = member(topic, options={"max.poll.interval.ms": kafka.options["session.timeout.ms"]})
    gate.before = lambda: (frozen.set(), thawed.wait())
    thread = threading.Thread(target=step_until, args=(frozen.is_set, zombie), daemon=True)
    thread.start()
    try:
        assert frozen.wait(60)
        heir, _ = member(topic)
        kafka.send(topic, numbered(100, 200))
        step_until(lambda: numbers(stack) == list(range(200)), heir)
    finally:
        thawed.set()
        thread.join()
    assert gate.requests

    # Messages keep coming while it rejoins and takes half of the partitions back.
    sent = 200

    def is_shared():
        nonlocal sent
        kafka.send(topic, numbered(sent, sent := sent + 5))
        return [reader.status().topics[0].partitions for reader in (zombie, heir)] == [2, 2]

    step_until(is_shared, zombie, heir)
    step_until(lambda: len(numbers(stack)) >= sent and kafka.committed(topic, 4) == sent, zombie, heir)
    assert numbers(stack) == list(range(sent))


def test_fetching_pauses_while_ingest_is_overloaded(kafka, stack, member, monkeypatch):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 100))
    reader, gate = member(topic)
    gate.before = overloaded
    step_until(lambda: sum(len(run.held) for run in reader._backlog.runs.values()) == 100, reader)
    monkeypatch.setattr(backlog, "_MOST_HELD_BYTES", 10_000)
    with pytest.raises(Unavailable):
        reader.step()
    assert (reader.status().problem, reader.status().topics[0].lag) == ("Too much.", 100)
    kafka.send(topic, numbered(100, 200))
    for _ in range(6):
        with pytest.raises(Unavailable):
            reader.step()
    assert kafka.committed(topic) == 0

    gate.before = lambda: None
    step_until(lambda: numbers(stack) == list(range(200)), reader)
    assert len(gate.requests[0].events.times_unix_nano) == 100
    assert (reader.status().problem, reader.status().topics[0].lag) == ("", 0)


def test_a_damaged_store_skips_no_message(kafka, stack, member):
    def damaged():
        raise Unavailable("It is damaged.")

    topic = kafka.topic()
    kafka.send(topic, numbered(0, 3))
    reader, gate = member(topic)
    gate.before = damaged
    step_until(lambda: reader.status().problem == "It is damaged.", reader)
    gate.before = lambda: None
    step_until(lambda: numbers(stack) == [0, 1, 2], reader)


def test_a_fatal_error_is_met_by_joining_again(kafka, stack, member):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 3))
    reader, _ = member(topic)
    step_until(lambda: numbers(stack), reader)
    broken = reader._consumer
    reader._on_error(KafkaError(KafkaError._FATAL, "Fenced.", fatal=True))
    kafka.send(topic, numbered(3, 6))
    step_until(lambda: numbers(stack) == list(range(6)) and not reader.status().problem, reader)
    assert reader._consumer is not broken


def test_a_write_goes_on_in_the_trace_of_its_message(kafka, stack, member, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    topic, trace, parents = kafka.topic(), "4bf92f3577b34da6a3ce929d0e0e4736", []
    kafka.send(topic, numbered(0, 1), headers={"traceparent": f"00-{trace}-00f067aa0ba902b7-01", "other": None})
    reader, gate = member(topic)
    gate.before = lambda: parents.append(telemetry.traceparent())
    with telemetry.exporting("ingest"):
        step_until(lambda: parents, reader)
    assert trace in parents[0]


def test_a_backlog_is_stored_in_order_of_time_and_its_old_part_as_history(kafka, stack, member, now):
    topic, seconds = kafka.topic(3), range(-2 * 3600 + 30, 0, 60)
    for partition in range(3):
        for second in seconds[partition::3]:
            kafka.send(topic, [{"n": second}], partition=partition, timestamp=(now + second) * 1000)
    # Each fetch brings a single message.
    reader, gate = member(topic, options={"max.partition.fetch.bytes": 1}, backfill_after="1h")
    reader._clock = lambda: now * 10**9
    step_until(lambda: reader.status().topics[0].messages == {"backfill": 60, "live": 60}, reader)
    written = [(number, request.backfill) for request in gate.requests for number in request.events.fields[0].numbers]
    assert written == [(second, second * 10**9 < -HOUR) for second in seconds]


def test_a_topic_that_is_made_again_begins_anew(kafka, stack):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 10))
    setting = kafka.setting({topic: {"events": "s"}}, options={"topic.metadata.refresh.interval.ms": 100})
    stack.start("ingest", kafka=setting)
    counts(stack, 10)
    kafka.delete(topic)
    kafka.create(topic, 1)
    kafka.send(topic, numbered(10, 13))
    counts(stack, 13)
    assert numbers(stack) == list(range(13))


def test_a_broker_that_is_down_is_reported_and_waited_for(kafka, stack, now):
    topic = kafka.topic()
    kafka.send(topic, numbered(0, 5))
    setting = kafka.setting({topic: {"events": "s"}}, options={"reconnect.backoff.max.ms": 200})
    with kafka.down():
        stack.start("ingest", kafka=setting)
        assert kafka.brokers in eventually(lambda: stack.ingest_status().kafka.problem)
        assert stack.client.write_events("s", {"timestamp": now, "n": 5}).stored == 1
    counts(stack, 5)
    eventually(lambda: not stack.ingest_status().kafka.problem)
    assert numbers(stack) == list(range(6))


def test_a_missing_topic_is_named_until_it_is_there(kafka, stack):
    topic = kafka.topic()
    kafka.delete(topic)
    stack.start("ingest", kafka=kafka.setting({topic: {}}, options={"topic.metadata.refresh.interval.ms": 100}))
    assert "Unknown topic" in eventually(lambda: stack.ingest_status().kafka.topics[0].problem)
    kafka.create(topic, 2)
    eventually(lambda: stack.ingest_status().kafka.topics[0].partitions == 2)
    assert not stack.ingest_status().kafka.topics[0].problem

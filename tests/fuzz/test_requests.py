"""Whatever reaches ingest, by any protocol, into a real store. What it has stored must then be readable."""

import gzip
import io
import json
from types import SimpleNamespace

import pytest
from google.protobuf import json_format
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from askew.data.events import Events
from askew.data.time import MILLISECOND, parse_time
from askew.v1.ingest_pb2 import ReadEventsRequest, WriteEventsRequest, WriteSamplesRequest
from askew_ingest.kafka.backlog import Held, Run
from askew_ingest.kafka.settings import Topic, read_settings
from askew_ingest.kafka.topics import TopicWriter
from askew_ingest.protocols import keys, otlp_restarts, plain_json, remote_write, spans
from askew_ingest.protocols.beacons import Beacon
from askew_ingest.protocols.exchange import JSON, PROTOBUF, Request
from askew_ingest.protocols.otlp import Export
from tests.support.fuzzing import CHANCE, TEXTS, altered, checking_bounds, damaged, fuzz
from tests.support.protocols import WriteRequest, series, snappy
from tests.support.stack import Stack

NOW = parse_time("2026-03-02")
VARINTS = [b"\xff" * 9 + b"\x01", b"\x80\x80\x80\x80\x08", b"\x7f", b"\x00", b"\x0a\x00", b"\x12\x00", b"\x0b"]
ATTRIBUTES = [
    {"key": "host.name", "value": {"string_value": "a"}},
    {"key": "n", "value": {"kvlist_value": {"values": [{"key": "k", "value": {"array_value": {"values": [{}]}}}]}}},
]
POINT = {"attributes": ATTRIBUTES, "start_time_unix_nano": NOW - 10**9, "time_unix_nano": NOW}
SIDE = {"offset": -1, "bucket_counts": [1, 0, 1]}
METRICS = [
    {"gauge": {"data_points": [POINT | {"as_double": 1.5}]}},
    {"sum": {"data_points": [POINT | {"as_int": 3}] * 2, "aggregation_temporality": 2, "is_monotonic": True}},
    {"summary": {"data_points": [POINT | {"count": 2, "quantile_values": [{"quantile": 0.5, "value": 1}]}]}},
    *(
        {kind: {"data_points": [POINT | {"count": 4, "sum": 9} | buckets], "aggregation_temporality": temporality}}
        for temporality in (1, 2)
        for kind, buckets in {
            "histogram": {"explicit_bounds": [1, 5], "bucket_counts": [1, 3, 0]},
            "exponential_histogram": {"scale": 7, "zero_threshold": 0.1, "positive": SIDE, "negative": SIDE},
        }.items()
    ),
]
RECORD = {"time_unix_nano": NOW, "attributes": ATTRIBUTES, "body": ATTRIBUTES[1]["value"], "trace_id": bytes(16)}
RESOURCE = {"resource": {"attributes": ATTRIBUTES}}
EXPORTS = [
    *(
        ExportMetricsServiceRequest(
            resource_metrics=[RESOURCE | {"scope_metrics": [{"metrics": [{"name": f"m{at}", **one}]}]}]
        )
        for at, one in enumerate(METRICS)
    ),
    ExportLogsServiceRequest(resource_logs=[RESOURCE | {"scope_logs": [{"log_records": [RECORD] * 2}]}]),
]
REMOTE = WriteRequest(timeseries=[series("cpu", [(NOW // MILLISECOND, 1.5), (-1, 2)], host=host) for host in "ab"])
SAMPLES = WriteSamplesRequest(
    new_series=[{"metric": "cpu", "labels": {"host": "a"}}],
    samples={"series": [-1, -1, -1], "times_unix_nano": [NOW, NOW + 1], "time_counts": [2, 1], "values": [1, 2, 3]},
    complete_until={"seconds": NOW // 10**9},
)
FIELDS = [
    {"name": "id", "integers": [1, 2]},
    {"name": "size", "numbers": [1.5, 2]},
    {"name": "user", "texts": ["a", "b"], "codes": [1, 0]},
    {"name": "page", "joined_texts": "a\0b\0"},
]
EVENTS = WriteEventsRequest(
    stream="s",
    events={"times_unix_nano": [NOW + 1, NOW], "fields": FIELDS},
    origins={"sources": ["one"], "codes": [0, 0], "offsets": [1, 2]},
)
TIMES = st.sampled_from(["2026-03-02T09:00:00Z", "2026-10-25 02:30", "13/04/2026", "", 1772442000, 1.7e18, 20260302])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**130), 2**130) | st.floats() | st.text() | st.sampled_from(TEXTS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(TEXTS), inner, max_size=2),
    max_leaves=3,
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {"metric": st.just("cpu") | VALUES, "value": st.floats() | VALUES},
        optional={"timestamp": TIMES | VALUES, "id": VALUES, "*": VALUES},
    ),
    max_size=3,
)
LINES = [b'{"timestamp": "2026-03-02T09:00:00+01:00", "metric": "cpu", "value": 1.5, "id": {"a": [1]}}\n' * 2]
BODIES = ROWS.map(lambda rows: json.dumps(rows).encode()) | damaged(LINES, [b"\\ud800", b"9" * 5000, b"1e999", b"["])


def request(body, kind=JSON, encoding="", query=""):
    environ = {"CONTENT_TYPE": kind, "HTTP_CONTENT_ENCODING": encoding, "QUERY_STRING": query}
    return Request(environ | {"REQUEST_METHOD": "POST", "PATH_INFO": "/", "wsgi.input": io.BytesIO(body)})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("fuzzed")) as stack, checking_bounds(spans, keys, remote_write, otlp_restarts):
        yield (ingest := stack.start("ingest").servicers["ingest"])
        stack.restart("ingest")
        ingest = stack.servicers["ingest"]
        ingest.history.compact(ingest.clock())
        ingest.events.compact(ingest.clock(), 10**18)
        stack.client.metrics(detailed=True)
        for stream in stack.client.streams(detailed=True):
            replies = ingest.ReadEvents(ReadEventsRequest(stream=stream.name), None)
            assert sum(len(Events.decode(reply.events)) for reply in replies) == stream.events


@pytest.fixture(scope="module")
def exports(store):
    return {ExportMetricsServiceRequest: Export.of_metrics(store), ExportLogsServiceRequest: Export.of_logs(store)}


def test_the_sound_requests_are_taken_whole(store, exports):
    assert not any(exports[type(one)](one.SerializeToString()).ListFields() for one in EXPORTS)
    assert (store.write_samples(SAMPLES).stored, store.write_events(EVENTS).stored) == (2, 2)


@fuzz(200, body=damaged([REMOTE.SerializeToString()], VARINTS).map(snappy) | damaged([snappy(b"\n\0" * 40)], VARINTS))
def test_remote_write_bytes(store, body):
    remote_write.RemoteWrite(store)(request(body, PROTOBUF, "snappy"))


@fuzz(60, chance=CHANCE)
def test_remote_write_fields(store, chance):
    remote_write.RemoteWrite(store)(request(snappy(altered(REMOTE, chance).SerializeToString()), PROTOBUF, "snappy"))


@fuzz(200, sound=st.sampled_from(EXPORTS), data=st.data())
def test_otlp_bytes(exports, sound, data):
    exports[type(sound)](data.draw(damaged([sound.SerializeToString()], VARINTS)))


@fuzz(200, sound=st.sampled_from(EXPORTS), chance=CHANCE)
def test_otlp_fields(exports, sound, chance):
    exports[type(sound)](altered(sound, chance).SerializeToString()).SerializeToString()


@fuzz(60, sound=st.sampled_from(EXPORTS), data=st.data())
def test_otlp_json(exports, sound, data):
    text = json_format.MessageToJson(sound, indent=None).encode()
    body = data.draw(damaged([text], [b"null", b"1e999", b"[]", b"\\ud800", b'"', b"-"]) | BODIES)
    exports[type(sound)].over_http(request(body))


@fuzz(150, body=BODIES, query=st.sampled_from(["", "timezone=Europe/Berlin"]), key=st.sampled_from(["", "&key=id"]))
def test_json_events(store, body, query, key):
    plain_json.write_events(store, "rows", request(body, query=query + key))


@fuzz(60, body=BODIES)
def test_beacons(store, body):
    (sent := request(body)).origin = "https://a.test"
    Beacon(store, "visits", key="abcdefgh", origins=[sent.origin], fields=["metric", "value", "id", "id_a"])(sent)


@fuzz(150, body=BODIES)
def test_json_samples(store, body):
    plain_json.write_samples(store, request(body))


@fuzz(
    60,
    body=st.just(gzip.compress(LINES[0], mtime=0)) | damaged([gzip.compress(LINES[0], mtime=0)]),
    query=damaged(["complete_until=2026-03-02T09:00:00+01:00&timezone=Asia/Tokyo&request_id=r"], ["%00", "%ff", "../"]),
)
def test_compression_and_options(store, body, query):
    plain_json.write_events(store, "rows", request(body, encoding="gzip", query=query))


@fuzz(60, bodies=st.lists(BODIES, min_size=1, max_size=4), stream=st.sampled_from(["", "topic"]))
def test_kafka_messages_never_stop_their_topic(store, bodies, stream):
    run, message = Run(("topic", 0)), SimpleNamespace(headers=lambda: None)
    held = [Held(run, offset, NOW, NOW, body, message) for offset, body in enumerate(bodies)]
    try:
        tally = TopicWriter(Topic("topic", stream), store).write(held, NOW)
    except Exception as error:
        raise AssertionError from error
    assert tally.messages.total() == len(bodies)


KAFKA = (
    '{"brokers": "k:1", "backfill_after": "1h", "options": {"a": 1}, "topics": {"t": {"events": "e", "fields": ["a"]}}}'
)


@fuzz(100, text=damaged([KAFKA], ["null", "[]", "{}", "1", "${", "\\ud800", "\\u0000"]))
def test_kafka_settings(text):
    read_settings(text)


@fuzz(200, chance=CHANCE)
def test_samples_messages(store, chance):
    store.write_samples(altered(SAMPLES, chance))


@fuzz(200, chance=CHANCE, key=st.sampled_from(["", "id", "size", "user", "page"]))
def test_events_messages(store, chance, key):
    sound = WriteEventsRequest(stream="s", events=EVENTS.events, key_field=key)
    store.write_events(altered(chance.choice([EVENTS, sound]), chance))

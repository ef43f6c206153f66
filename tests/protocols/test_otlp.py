import logging
import math
import time
from itertools import pairwise

import grpc
import numpy as np
import polars as pl
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.logs import SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2_grpc import MetricsServiceStub
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource

from askew.data.time import DAY, MINUTE, SECOND
from askew.errors import Unavailable
from askew.runtime.settings import http_address
from askew_ingest import writer
from askew_modeler import shares
from tests.support.timeline import make_spec

T = 1_772_442_000 * SECOND
DELTA, CUMULATIVE = 1, 2
PROTOBUF = {"Content-Type": "application/x-protobuf"}
RESOURCE = Resource.create({"service.name": "shop", "process.command_args": ["x" * 2000]})


def exporter(stack, transport, signal="metrics", **options):
    if transport == "grpc":
        kind = grpc_metrics.OTLPMetricExporter if signal == "metrics" else grpc_logs.OTLPLogExporter
        return kind(f"http://{stack.address}", compression=grpc.Compression.Gzip, timeout=120, **options)
    kind = http_metrics.OTLPMetricExporter if signal == "metrics" else http_logs.OTLPLogExporter
    url = f"http://{http_address(stack.address)}/v1/{signal}"
    return kind(url, compression=Compression.Gzip, timeout=120, **options)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def provider_for(exporting):
    reader = PeriodicExportingMetricReader(exporting, export_interval_millis=math.inf)
    return MeterProvider([reader], RESOURCE, shutdown_on_exit=False)


def values(stack, metric):
    return stack.samples(metric).sort("timestamp")["value"].to_list()


def export(stack, *metrics):
    request = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": metrics}]}])
    return MetricsServiceStub(stack.link.peers["ingest"].channel).Export(request, timeout=120, wait_for_ready=True)


def point(second, start=0, **fields):
    return {"time_unix_nano": T + second * SECOND, "start_time_unix_nano": T + start * SECOND, **fields}


def counter(name, *points):
    return {"name": name, "sum": {"aggregation_temporality": CUMULATIVE, "is_monotonic": True, "data_points": points}}


def increase(readings):
    return sum(new - old if new >= old else new for old, new in pairwise(readings))


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_the_sdks_instruments_arrive_with_their_resource(stack, transport, caplog):
    stack.start("ingest")
    provider = provider_for(exporter(stack, transport))
    meter = provider.get_meter("till")
    orders, queue = meter.create_counter("orders.placed"), meter.create_up_down_counter("queue")
    for amount in (3, 4):
        orders.add(amount, {"http.route": "/buy", "ok": True, "code": 200, "value": "high"})
        queue.add(-amount)
        meter.create_gauge("heat").set(amount / 2)
        provider.force_flush(120_000)
    assert [values(stack, name) for name in ("orders.placed", "queue", "heat")] == [[0, 3, 7], [-3, -7], [1.5, 2]]
    labels = stack.samples("orders.placed").drop("timestamp", "metric", "value", "service_instance_id", strict=False)
    assert labels.unique().to_dicts() == [
        {"service_name": "shop", "otel_scope_name": "till", "http_route": "/buy"}
        | {"ok": "true", "code": "200", "exported_value": "high"}
    ]
    provider.shutdown()
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_an_exporter_retries_an_overload_and_deltas_count_once(stack, transport, monkeypatch):
    stack.start("ingest")
    write, calls = writer.Writer.write, []

    def stored_but_not_acknowledged(self, rows):
        write(self, rows)
        calls.append(rows)
        if len(calls) == 1:
            raise Unavailable("Wait.")

    monkeypatch.setattr(writer.Writer, "write", stored_but_not_acknowledged)
    provider = provider_for(exporter(stack, transport, preferred_temporality={Counter: AggregationTemporality.DELTA}))
    orders = provider.get_meter("till").create_counter("orders")
    for amount in (3, 4):
        orders.add(amount)
        provider.force_flush(120_000)
    provider.shutdown()
    assert (len(calls), values(stack, "orders")) == (3, [3, 4])


def test_five_runs_that_each_count_one_make_five(stack, monkeypatch):
    stack.start("ingest")
    runs = [counter("jobs", point(10 * run + 5, 10 * run, as_int=1)) for run in range(5)]
    export(stack, runs[1], runs[0])
    with monkeypatch.context() as patch, pytest.raises(grpc.RpcError) as refusal:  # noqa: PT012
        patch.setattr(writer, "MOST_WAITING_ROWS", 0)
        export(stack, runs[2])
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    export(stack, runs[2])
    stack.restart("ingest")
    for run in runs[2:]:
        assert not export(stack, run).HasField("partial_success")
    assert increase(values(stack, "jobs")) == 5


def test_only_a_known_start_is_a_start_from_zero(stack):
    stack.start("ingest")
    readings = {
        "old": [point(0, -9999, as_int=1_300_000_000), point(60, -9999, as_int=1_300_000_060)],
        "unknown_age": [point(0, 0, as_int=500), point(60, 0, as_int=560)],
        "back_to_back": [point(10, 0, as_int=20), point(20, 10, as_int=40)],
        "after_a_wrong_clock": [point(10, 0, as_int=30), point(10**9, 0, as_int=9), point(30, 20, as_int=30)],
    }
    for name, points in readings.items():
        for one in points:
            export(stack, counter(name, one))
        assert increase(values(stack, name)) == 60, name


def test_a_partial_success_counts_points_and_names_causes(stack):
    stack.start("ingest")
    future = {"time_unix_nano": time.time_ns() + DAY}
    gauges = [point(0, as_int=0), point(1, flags=1), point(2), {"as_int": 1}, future | {"as_double": 1}]
    histograms = [future | {"count": 2, "explicit_bounds": [1], "bucket_counts": [1, 1]}]
    histograms += [point(0, count=2, bucket_counts=[1, 1]), point(0, count=3, bucket_counts=[1])]
    reply = export(
        stack,
        {"name": "heat", "gauge": {"data_points": gauges}},
        {"name": "vague", "sum": {"data_points": [point(0, as_int=1)]}},
        {"name": "wait", "histogram": {"aggregation_temporality": DELTA, "data_points": histograms}},
    ).partial_success
    assert reply.rejected_data_points == 7
    assert "For 'heat': The time is over 10m in the future" in reply.error_message
    assert values(stack, "heat") == [0]
    assert not export(stack).HasField("partial_success")


def test_faults_have_otlps_codes_and_forms(stack, http):
    reply = http.post("/v1/metrics", content=b"\n\x05ab", headers=PROTOBUF)
    status = Status.FromString(reply.content)
    assert (reply.status_code, "protobuf message" in status.message) == (400, True)
    assert http.post("/v1/logs", content=b"\n\x05ab", headers=PROTOBUF).status_code == 400
    assert "OTLP's JSON" in http.post("/v1/metrics", json={"resourceMetrics": 1}).json()["message"]
    assert http.post("/v1/metrics", content=b"", headers={"Content-Type": "text/plain"}).status_code == 415
    call = stack.link.peers["ingest"].channel.unary_unary("/opentelemetry.proto.collector.logs.v1.LogsService/Export")
    with pytest.raises(grpc.RpcError) as refusal:
        call(b"\n\x05ab", timeout=60)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_damaged_requests_are_the_senders_fault(stack, http):
    labelled = {"attributes": [{"key": "k", "value": {"array_value": {"values": [{"double_value": 1}]}}}]}
    buckets = {"count": 3, "scale": 7, "zero_count": 1, "positive": {"offset": -3, "bucket_counts": [1, 1]}}
    explicit = {"count": 3, "explicit_bounds": [1], "bucket_counts": [1, 2]}
    metrics = [counter("jobs", point(5, as_int=1, **labelled), {"time_unix_nano": 2**64 - 1, "as_int": 1})]
    for kind, fields in {"exponential_histogram": buckets, "histogram": explicit}.items():
        metrics.append({"name": kind, kind: {"aggregation_temporality": DELTA, "data_points": [point(5, **fields)]}})
    assert export(stack, *metrics).partial_success.rejected_data_points == 1
    sound = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": metrics}]}])
    statuses = set()
    for at in range(sound.ByteSize()):
        for flipped in (0x08, 0xFF):
            body = bytearray(sound.SerializeToString())
            body[at] ^= flipped
            statuses.add(http.post("/v1/metrics", content=bytes(body), headers=PROTOBUF).status_code)
    assert statuses == {200, 400}


def test_json_is_read_too(stack, http):
    gauge = {"name": "heat", "gauge": {"dataPoints": [{"timeUnixNano": str(T), "asInt": "7"}, {"asInt": "7"}]}}
    reply = http.post("/v1/metrics", json={"resourceMetrics": [{"scopeMetrics": [{"metrics": [gauge], "new": 1}]}]})
    assert (reply.json()["partialSuccess"]["rejectedDataPoints"], values(stack, "heat")) == ("1", [7])
    record = {"timeUnixNano": str(T), "traceId": "5B8EFFF798038103D269B633813FC60C", "severityNumber": 9}
    assert http.post("/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).json() == {}
    assert pl.concat(stack.client.read_events("logs"))["trace_id"].to_list() == [record["traceId"].lower()]


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_logs_become_events(stack, transport):
    stack.start("ingest")
    provider = LoggerProvider(RESOURCE, shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter(stack, transport, "logs")))
    logger = provider.get_logger("door")
    logger.emit(timestamp=T, body="denied", severity_number=SeverityNumber.WARN, attributes={"user.id": 7, "body": "x"})
    logger.emit(body={"action": "ok"}, attributes={"askew.stream": "logins"})
    provider.shutdown()
    logs, logins = (pl.concat(stack.client.read_events(stream)) for stream in ("logs", "logins"))
    fields = logs.select("service_name", "body", "severity_number", "user_id", "exported_body")
    assert (fields.rows(), logs["timestamp"].dt.epoch("ns")[0]) == ([("shop", "denied", "13", "7", "x")], T)
    assert logins["body_action"].to_list() == ["ok"]


def test_logs_that_are_sent_again_count_once(stack, http):
    records = [{"time_unix_nano": T, "body": {"string_value": text}} for text in ("a", "a", "x" * 20_000)]
    body = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}]).SerializeToString()
    for _ in range(2):
        assert b"16,384 bytes" in http.post("/v1/logs", content=body, headers=PROTOBUF).content
    assert stack.ingest_status().events["logs"] == 2


def last_buckets(stack, *labels):
    rows = stack.samples("wait_bucket").filter(pl.col("timestamp") == pl.col("timestamp").max())
    return sorted(rows.select(pl.col(*labels).cast(pl.Float64), "value").rows())


@pytest.mark.parametrize("temporality", [AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA])
@pytest.mark.parametrize("exponential", [False, True])
def test_a_histogram_keeps_every_measurement_in_its_bucket(stack, temporality, exponential):
    stack.start("ingest")
    aggregation = {Histogram: ExponentialBucketHistogramAggregation()} if exponential else None
    options = {"preferred_temporality": {Histogram: temporality}, "preferred_aggregation": aggregation}
    provider, waits = provider_for(exporter(stack, "grpc", **options)), [0, 3.3, 4.9, 5, 5.1, 7.7, 7.7]
    for wait in waits:
        provider.get_meter("till").create_histogram("wait").record(wait)
    provider.force_flush(120_000)
    totals = [values(stack, f"wait_{part}")[-1] for part in ("count", "sum", "min", "max")]
    assert totals == pytest.approx([7, sum(waits), 0, 7.7])
    if temporality == AggregationTemporality.DELTA:
        buckets = last_buckets(stack, "gt", "le")
        assert [count for *_, count in buckets] == [sum(gt < wait <= le for wait in waits) for gt, le, _ in buckets]
        assert (sum(count for *_, count in buckets), len(buckets)) == (7, 6 if exponential else 3)
    else:
        buckets = last_buckets(stack, "le")
        assert buckets == [(le, sum(wait <= le for wait in waits)) for le, _ in buckets]
        assert (buckets[-1], len(buckets) > 10) == ((math.inf, 7), True)
    provider.shutdown()


def test_negative_buckets_and_summaries(stack):
    stack.start("ingest")
    sides = {"negative": {"offset": 1, "bucket_counts": [2]}, "positive": {"offset": -1, "bucket_counts": [3]}}
    spread = point(1, count=6, zero_count=1, zero_threshold=0.25, **sides)
    summary = point(1, count=4, sum=10, quantile_values=[{"quantile": 0.5, "value": 2}])
    export(
        stack,
        {"name": "wait", "exponential_histogram": {"aggregation_temporality": DELTA, "data_points": [spread]}},
        {"name": "size", "summary": {"data_points": [summary]}},
    )
    assert last_buckets(stack, "gt", "le") == [(-4, -2, 2), (-0.25, 0.25, 1), (0.5, 1, 3)]
    assert stack.samples("size").select("quantile", "value").rows() == [("0.5", 2)]
    assert values(stack, "size_count") == [4]


@pytest.mark.parametrize("temporality", [AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA])
def test_a_percentile_monitor_reads_the_sdks_exponential_histogram(stack, temporality):
    stack.start("ingest")
    options = {"preferred_aggregation": {Histogram: ExponentialBucketHistogramAggregation()}}
    provider = provider_for(exporter(stack, "http", preferred_temporality={Histogram: temporality}, **options))
    waits = np.random.default_rng(1).lognormal(3, 0.5, 2001)
    for wait in waits:
        provider.get_meter("till").create_histogram("wait").record(wait)
    provider.force_flush(120_000)
    provider.shutdown()
    spec, now = make_spec(metric="wait_bucket", aggregate="p95"), time.time_ns()
    span = shares.Span(now - 10 * MINUTE, now + MINUTE, now + MINUTE)
    _, windows = shares.read_share(*shares.plan_shares(stack.link.peers["ingest"], spec, span, {}, []))
    assert np.nanmax(windows.values) == pytest.approx(np.quantile(waits, 0.95), rel=0.01)

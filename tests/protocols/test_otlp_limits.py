"""A small request cannot ask for much work, memory or disk."""

import httpx
import polars as pl
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from askew.data.time import SECOND
from askew.runtime.settings import http_address
from askew_ingest.protocols import otlp_logs, otlp_metrics
from askew_ingest.protocols.otlp_histograms import MOST_BUCKETS
from askew_ingest.protocols.otlp_scopes import LARGEST_PART
from tests.support.stack import Stack

NOW = {"time_unix_nano": 1_772_442_000 * SECOND}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("limits")) as stack, httpx.Client(trust_env=False, timeout=120) as stack.http:
        yield stack.start("ingest")


def post(stack, signal, request):
    url, headers = f"http://{http_address(stack.address)}/v1/{signal}", {"Content-Type": "application/x-protobuf"}
    return stack.http.post(url, content=request.SerializeToString(), headers=headers)


def attributes(**texts):
    return {"attributes": [{"key": key, "value": {"string_value": text}} for key, text in texts.items()]}


def send_logs(stack, records, **resource):
    logs = {"resource": attributes(**resource), "scope_logs": [{"log_records": records}]}
    return post(stack, "logs", ExportLogsServiceRequest(resource_logs=[logs]))


def send_metric(stack, **metric):
    metrics = {"scope_metrics": [{"metrics": [{"name": "m", **metric}]}]}
    return post(stack, "metrics", ExportMetricsServiceRequest(resource_metrics=[metrics]))


def assert_too_large(reply, words):
    assert (reply.status_code, words.encode() in reply.content) == (413, True), reply.content


def test_a_huge_record_is_refused_alone(stack):
    records = [NOW | {"body": body} for body in ({"string_value": "ok"}, {"bytes_value": bytes(LARGEST_PART)})]
    partial = ExportLogsServiceResponse.FromString(send_logs(stack, records).content).partial_success
    assert (partial.rejected_log_records, "at most 1,048,576 bytes" in partial.error_message) == (1, True)
    assert pl.concat(stack.client.read_events("logs"))["body"].to_list() == ["ok"]


def test_logs_over_a_limit_store_nothing(stack, monkeypatch):
    records, before = [NOW | attributes(askew_stream=f"s{one}") for one in range(101)], stack.ingest_status().events
    assert_too_large(send_logs(stack, records), "100 streams")
    assert_too_large(send_logs(stack, records[:1], note="x" * LARGEST_PART), "bytes in one resource")
    monkeypatch.setattr(otlp_logs, "LARGEST_MESSAGE", 50_000)
    assert_too_large(send_logs(stack, records[:100], note="x" * 1000), "counting a resource in each stream")
    monkeypatch.setattr(otlp_logs, "MOST_ROWS", 10)
    monkeypatch.delattr(otlp_logs, "LogRecord")  # They are counted before any is parsed.
    assert_too_large(send_logs(stack, [{}] * 11), "10 log records")
    assert stack.ingest_status().events == before


def test_quantiles_and_empty_buckets_are_counted(stack, monkeypatch):
    reply = send_metric(stack, summary={"data_points": [NOW | {"count": 1, "quantile_values": [{}] * 4097}]})
    assert "as many quantiles" in ExportMetricsServiceResponse.FromString(reply.content).partial_success.error_message
    assert_too_large(send_metric(stack, gauge={"data_points": [attributes(a="x" * LARGEST_PART)]}), "one data point")
    monkeypatch.setattr(otlp_metrics, "MOST_BUCKETS_IN_ALL", 2 * MOST_BUCKETS)
    points = [NOW | {"positive": {"bucket_counts": [0] * MOST_BUCKETS}}] * 3
    reply = send_metric(stack, exponential_histogram={"aggregation_temporality": 1, "data_points": points})
    assert_too_large(reply, "buckets, empty or not")

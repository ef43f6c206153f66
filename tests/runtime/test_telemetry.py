"""The real exporters, against a collector on loopback."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from askew.client import Client
from askew.demo.receivers import WebInbox
from askew.errors import InvalidInput, NotFound
from askew.runtime import telemetry
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import PORT_COUNT, http_address
from askew.v1.detector_pb2 import ListFindingsRequest
from askew.v1.finding_pb2 import Finding
from tests.support.processes import environment
from tests.support.stack import eventually

CONFIG = """
monitors: [{name: beat, metric: beats, window: 10s, close: writer}]
rules: [{name: intruder, events: doors, by: [user], where: "door = 'vault'", when: "true"}]
receivers: [{name: chat, slack: {webhook_url: "%s"}}]
routes: [{to: chat, group_wait: 0s}]
"""
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector(WebInbox):
    def __init__(self):
        super().__init__()
        self.bodies, self.spans, self.metrics, self.services = [], [], {}, set()

    def answer(self, request):
        self.take(request.path, request.body)
        return 200, {}, b""

    def take(self, path, body):
        self.bodies.append(body)
        if "trace" in path:
            for source in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.services.add(attributes(source.resource)["service.name"])
                self.spans += [span for scope in source.scope_spans for span in scope.spans]
            return b""
        for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            for metric in (metric for scope in source.scope_metrics for metric in scope.metrics):
                for point in getattr(metric, metric.WhichOneof("data")).data_points:
                    self.metrics[metric.name, *attributes(point).values()] = point.as_int or point.as_double
        return b""

    def named(self, name, trace=None):
        return [span for span in self.spans if span.name == name and trace in (None, span.trace_id.hex())]

    def ancestry(self, span):
        """Give the names from the first span that Askew made, and that one's parent."""
        by_id, names = {one.span_id: one for one in self.spans}, [span.name]
        while span.parent_span_id in by_id:
            span = by_id[span.parent_span_id]
            names.insert(0, span.name)
        return span.parent_span_id.hex(), names


def attributes(holder):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in holder.attributes}


@pytest.fixture(autouse=True)
def _no_settings_of_the_caller(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(monkeypatch):
    with (collector := Collector()).running():
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.removesuffix("/services/hook"))
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "200")
        yield collector


def test_one_trace_leads_from_a_write_to_its_notification(collector, stack, slack):
    stack.enter_context(telemetry.exporting("all"))
    stack.callback(lambda: stack.stop(*stack.servicers))
    stack.start().apply(CONFIG % slack.url)
    now = time.time() + 2
    visit = {"timestamp": [now], "user": "mallory", "door": "vault"}
    with TracerProvider().get_tracer("shop").start_as_current_span("checkout") as own:
        stack.client.write_events("doors", visit, complete_until=iso(now + 0.1))
    httpx.post(
        f"http://{http_address(stack.address)}/v1/events/doors",
        params={"complete_until": iso(now + 0.3)},
        json={"timestamp": now + 0.2, "user": "trudy", "door": "vault"},
        headers={"traceparent": f"00-{TRACE}-{CALLER}-01"},
        trust_env=False,
        timeout=60,
    ).raise_for_status()

    context = own.get_span_context()
    writes = {
        f"{context.trace_id:032x}": (f"{context.span_id:016x}", "askew.v1.IngestService/WriteEvents"),
        TRACE: (CALLER, "POST /v1/events"),
    }
    for trace, (caller, write) in writes.items():
        for last in ("route findings", "notify"):
            wanted = [(caller, [write, "judge", "store findings", last])]
            eventually(lambda: list(map(collector.ancestry, collector.named(last, trace))) == wanted)  # noqa: B023
    assert attributes(collector.named("notify", TRACE)[0])["askew.receiver"] == "chat"
    assert attributes(collector.named("POST /v1/events")[0])["http.response.status_code"] == 200
    assert collector.services == {"askew-all"}

    eventually(lambda: stack.detector_status().monitors)
    stack.client.write_samples({"timestamp": [now - 60] * 2, "metric": "beats", "value": 1}, complete_until=iso(now))
    wanted = {
        ("askew.ingest.rows", "stored"): 3,
        ("askew.ingest.rows", "repeated"): 1,
        ("askew.ingest.events", "doors"): 2,
        ("askew.rule.events", "intruder", "matches"): 2,
        ("askew.monitor.groups", "beat"): 1,
        ("askew.alerter.deliveries", "chat", "sent"): 2,
    }
    eventually(lambda: wanted.items() <= collector.metrics.items())
    exported = b"".join(collector.bodies)
    assert [word for word in (b"mallory", b"trudy", b"vault", b"services/hook") if word in exported] == []

    # The detector has no checkpoint yet, so it judges the log again, in new spans.
    found = stack.call("detector", "ListFindings", ListFindingsRequest()).findings
    stack.restart("detector")
    stack.catch_up()
    assert stack.call("detector", "ListFindings", ListFindingsRequest()).findings == found
    assert [finding.traceparent.split("-")[1] for finding in found] == list(writes)


def iso(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1e6):06}Z"


def test_a_failure_is_marked_by_its_type_and_not_its_text(collector, stack):
    stack.start("ingest")
    with telemetry.exporting("ingest"):
        stack.ingest_status()
        with telemetry.span("asking", {}), pytest.raises(NotFound):
            list(stack.client.read_events("hush"))
    failed, asking = collector.spans
    assert (failed.name, failed.parent_span_id) == ("askew.v1.IngestService/DescribeStream", asking.span_id)
    assert (attributes(failed)["error.type"], failed.status.code) == ("NotFound", failed.status.STATUS_CODE_ERROR)
    assert b"hush" not in b"".join(collector.bodies)


def test_each_export_reads_the_status_once_and_anew(collector, monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "600000")
    metrics = [telemetry.Metric(name, "gauge", "1", "", lambda reading: [(reading,)]) for name in ("a", "b", "c")]
    with ExitStack() as service, telemetry.exporting("ingest"):
        service.enter_context(telemetry.measuring(metrics, count(1).__next__))
        telemetry._exporters._metering.force_flush()
        assert [collector.metrics[(name,)] for name in "abc"] == [1, 1, 1]
    eventually(lambda: [collector.metrics[(name,)] for name in "abc"] == [2, 2, 2])


def test_the_sampler_and_grpc_are_chosen_by_the_standard_variables(monkeypatch):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    export = grpc.unary_unary_rpc_method_handler(lambda body, context: collector.take("trace", body))
    name = "opentelemetry.proto.collector.trace.v1.TraceService"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, {"Export": export})])
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://{LOOPBACK}:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "staging")
    with ExitStack() as running:
        running.callback(server.stop, 0)
        running.enter_context(telemetry.exporting("ingest"))
        for name, parent in {
            "sampled": f"00-{TRACE}-{CALLER}-01",
            "not": f"00-{TRACE}-{CALLER}-00",
            "bad": "?",
        }.items():
            with telemetry.span(name, {}, parents=[parent]):
                pass
    assert ([span.name for span in collector.spans], collector.services) == (["sampled"], {"staging-ingest"})


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"OTEL_TRACES_EXPORTER": "otpl"}, "'otpl' is not installed. Did you mean 'otlp'"),
        ({"OTEL_METRICS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "cannot be 'http/json'"),
    ],
)
def test_a_wrong_variable_is_named(variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInput, match=message), telemetry.exporting("ingest"):
        pass


@pytest.mark.parametrize("variables", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_traces_can_be_turned_off_beside_an_endpoint(variables, collector, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with telemetry.exporting("ingest"), telemetry.span("work", {}):
        assert telemetry.traceparent() == ""
    assert collector.spans == []


# Ingest, with one fault put into it.
FAULTY_INGEST = """
import sys
from askew.runtime.service import run
from askew_ingest.server import start
from askew_ingest.servicer import Ingest

def fail(*_):
    raise RuntimeError("loaded: " + str(any(name.startswith("opentelemetry") for name in sys.modules)))

Ingest.DescribeStream = fail
run("ingest", start)
"""


@pytest.mark.parametrize("exporting", [False, True])
def test_json_logs_have_trace_ids_and_the_sdk_is_loaded_only_for_an_exporter(exporting, request, tmp_path):
    collector = request.getfixturevalue("collector") if exporting else None
    address = f"{LOOPBACK}:{free_ports(PORT_COUNT)}"
    command = [sys.executable, "-c", FAULTY_INGEST, "--folder", tmp_path, "--listen", address, "--supervised"]
    variables = environment(ASKEW_LOG_FORMAT="json", OTEL_BSP_SCHEDULE_DELAY="60000", GRPC_VERBOSITY="ERROR")
    with (
        subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process,
        Client(address, retry_seconds=90) as client,
        TracerProvider().get_tracer("shop").start_as_current_span("checkout") as own,
    ):
        client.write_samples({"timestamp": time.time(), "metric": "m", "value": 1})
        with pytest.raises(Exception, match="fault of its own"):
            list(client.read_events("s"))
        (line,) = map(json.loads, process.communicate()[1].splitlines())
    assert (line["level"], line["service"]) == ("error", "ingest")
    assert line["exception"].endswith(f"loaded: {exporting}")
    assert line.get("trace_id") == (f"{own.get_span_context().trace_id:032x}" if exporting else None)
    if collector:
        # They were exported on the way out.
        assert [span.span_id.hex() for span in collector.spans][1:] == [line["span_id"]]
        assert collector.metrics["askew.ingest.rows", "stored"] == 1


def test_a_monitors_finding_keeps_the_trace_that_first_stored_it(collector, stack):
    stack.enter_context(telemetry.exporting("all"))
    stack.callback(lambda: stack.stop(*stack.servicers))
    stack.start("detector")
    made, store = Finding(id="f1", name="cpu"), stack.servicers["detector"]._findings
    for trace in (TRACE, TRACE[::-1]):
        with telemetry.span("judge", {}, parents=[f"00-{trace}-{CALLER}-01"]):
            store.add([made], 1, 0)
    assert store.wait(0, 0)[0] == store.after(0, 9)
    assert (TRACE in store.after(0, 9)[1].traceparent, made.traceparent) == (True, "")
    assert attributes(eventually(lambda: collector.named("store findings", TRACE))[0])["askew.findings"] == 1

import json
import os
import shutil
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from askew.data.time import HOUR, MILLISECOND, SECOND
from askew.demo.receivers import WebInbox
from askew.errors import InvalidInput, Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import http_address
from askew.sources import backfill, prometheus
from askew.sources.backfill import Backfill
from askew.sources.prometheus import Prometheus
from tests.support.processes import askew, environment
from tests.support.protocols import running_prometheus
from tests.support.stack import Stack, eventually

COUNT = 720
# Each minute's first sample is on the edge of a page, and the other at an odd millisecond.
END = int(time.time()) // 7200 * 7_200_000 - 1000
TIMES = [END - 60_000 * (number // 2) - 29_877 * (number % 2) for number in reversed(range(COUNT))]
SERIES = {
    'cpu{host="web-a",value="x"}': lambda number: number / 7,
    'cpu{host="web.b"}': lambda number: "NaN" if number == 5 else -number,
    'cpu{host="db",cluster="own"}': lambda number: 1e300,
    'orders{note="\\"\\\\ü"}': float,
    "other": float,
}
SPAN = {"*": END * MILLISECOND - 24 * HOUR}


class Target(WebInbox):
    def answer(self, request):
        return 200, {"Content-Type": "text/plain; version=0.0.4"}, f'live{{metric="m"}} {time.time()}\n'.encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Debian's Prometheus with six hours of history. It scrapes one target, and sends that to an ingest of its own."""
    if not shutil.which("prometheus"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Debian's prometheus for this test.")
    folder, target = tmp_path_factory.mktemp("prometheus"), Target()
    lines = [
        f"{name} {value(number)} {at / 1000:.3f}" for name, value in SERIES.items() for number, at in enumerate(TIMES)
    ]
    (folder / "past.txt").write_text("\n".join([*lines, "# EOF", ""]))
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "past.txt", folder / "prometheus"]
    subprocess.run(command, check=True, capture_output=True)
    with Stack(folder) as live, target.running():
        live.start("ingest")
        targets = [{"targets": [urlsplit(target.url).netloc]}]
        sending = {"url": f"http://{http_address(live.address)}/api/v1/write"}
        config = {
            "global": {"external_labels": {"cluster": "007"}},
            "scrape_configs": [{"job_name": "shop", "scrape_interval": "200ms", "static_configs": targets}],
            "remote_write": [sending | {"queue_config": {"batch_send_deadline": "100ms"}}],
        }
        with running_prometheus(folder, config, "--query.max-samples=500") as (_, url):
            yield url, live


@pytest.fixture(autouse=True)
def _own_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(prometheus, "_PAUSES", (0, 0))
    monkeypatch.setattr("askew.sources.bookmarks.cache_home", lambda: tmp_path)
    for name in ("TOKEN", "USER", "PASSWORD", "TENANT"):
        monkeypatch.delenv(f"ASKEW_PROMETHEUS_{name}", raising=False)


def copy(stack, url, starts, until=END * MILLISECOND):
    source = Prometheus(url)
    try:
        job = Backfill(stack.client, source, {})
        list(job.run(starts, until))
    finally:
        source.close()
    return job.tally


def test_every_sample_comes_once_with_its_own_time_in_pages_that_prometheus_allows(server, stack):
    stack.start("ingest")
    tally = copy(stack, server[0], SPAN)
    assert (tally.stored, tally.repeated, +tally.left_out) == (5 * COUNT - 1, 0, {"NaN or infinite value": 1})
    cpu = stack.samples("cpu").sort("timestamp")
    first = cpu.filter(host="web-a", exported_value="x", cluster="007")
    assert first["timestamp"].dt.epoch("ms").to_list() == TIMES
    assert first["value"].to_list() == [number / 7 for number in range(COUNT)]
    assert cpu.filter(host="db")["cluster"].unique().to_list() == ["own"]
    assert stack.samples("orders")["note"][0] == '"\\ü'
    assert copy(stack, server[0], SPAN).repeated == tally.stored


@pytest.mark.parametrize(
    ("selector", "series"),
    [
        ('cpu{host="web.*"}', 1),
        ('c*|o*{host!="web*",metric!=other}', 2),
        ("cpu{cluster=007}", 2),
        ("cpu{exported_value=x}", 1),
        (r'{note="\"\\*"}', 1),
        ("!cpu", 2),
        ("absent", 0),
    ],
)
def test_selectors_mean_what_they_do_in_askew(server, stack, selector, series):
    stack.start("ingest")
    tally = copy(stack, server[0], {selector: END * MILLISECOND - 60 * SECOND})
    assert (tally.stored, tally.unmatched) == (2 * series, [] if series else [selector])


def test_it_agrees_with_what_remote_write_sent(server):
    url, live = server
    eventually(lambda: any(one.samples >= 3 for one in live.client.metrics("live")))
    sent = live.samples("live").sort("timestamp")["timestamp"].dt.epoch("ns")
    tally = copy(live, url, {"live": sent[0] - MILLISECOND}, sent[-1])
    assert (tally.stored, tally.repeated, tally.refused) == (0, len(sent), {})
    assert live.client.describe_metric("live").series == 1


class Gateway(WebInbox):
    """Stands before Prometheus, and can be made to fail."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.requests, self.fault = upstream, [], lambda _: None

    def answer(self, request):
        self.requests.append(request)
        if fault := self.fault(request):
            return fault
        reply = httpx.get(self.upstream + request.path.removeprefix("/services/hook"), trust_env=False, timeout=60)
        return reply.status_code, {}, reply.content


@pytest.fixture
def gateway(server, stack):
    stack.start("ingest")
    gateway = Gateway(server[0])
    with gateway.running():
        yield gateway


def test_a_backfill_that_was_cut_short_goes_on_without_reading_again(gateway, stack, monkeypatch):
    monkeypatch.setattr(backfill, "PAGE_BYTES", 6000)
    gateway.fault = lambda _: (502, {}, b"") if len(gateway.requests) > 5 or len(gateway.requests) == 3 else None
    starts = {"cpu": SPAN["*"]}
    with pytest.raises(Unavailable, match="502"):
        copy(stack, gateway.url, starts, END * MILLISECOND - HOUR)
    before = stack.client.describe_metric("cpu").samples
    gateway.fault = lambda _: None
    tally = copy(stack, gateway.url, starts)
    assert 0 < before < COUNT
    assert (before + tally.stored, tally.repeated) == (3 * COUNT - 1, 0)


def test_a_reply_over_the_limit_is_asked_for_in_parts(gateway, stack, monkeypatch):
    monkeypatch.setattr(prometheus, "LARGEST_REPLY", 3000)
    assert copy(stack, gateway.url, {"other": END * MILLISECOND - 3 * HOUR}).stored == COUNT // 2
    gateway.fault = lambda request: (
        (200, {}, b" " * 4000) if "query" in parse_qs(urlsplit(request.path).query) else None
    )
    with pytest.raises(InvalidInput, match="even one second of other"):
        copy(stack, gateway.url, {"other": SPAN["*"]})


def test_credentials_come_from_the_environment_and_faults_are_explained(gateway, stack, monkeypatch):
    monkeypatch.setenv("ASKEW_PROMETHEUS_TOKEN", "s3cret")
    monkeypatch.setenv("ASKEW_PROMETHEUS_TENANT", "shop")
    refusal = json.dumps({"status": "error", "error": "no such tenant"}).encode()
    for fault, cause in [
        ((401, {}, b"s3cret"), "ASKEW_PROMETHEUS_TOKEN"),
        ((302, {"Location": f"{gateway.url}/login"}, b""), "Give the URL that it leads to"),
        ((200, {}, b"<html>"), "not the Prometheus query API"),
        ((200, {}, b'{"status": "success", "data": 7}'), "not the Prometheus query API"),
        ((400, {}, refusal), "no such tenant"),
    ]:
        gateway.fault = lambda _, fault=fault: fault
        with pytest.raises(InvalidInput, match=cause) as raised:
            copy(stack, gateway.url, SPAN)
        assert "s3cret" not in str(raised.value)
    sent = {
        (one.headers["Authorization"], one.headers["X-Scope-OrgID"], "login" in one.path) for one in gateway.requests
    }
    assert sent == {("Bearer s3cret", "shop", False)}
    for url, cause in [(gateway.url.replace("//", "//ann:s3cret@"), "out of the URL"), ("cpu_usage", "URL of Prom")]:
        with pytest.raises(InvalidInput, match=cause):
            Prometheus(url)
    with monkeypatch.context() as patch:
        patch.setattr(prometheus, "is_loopback", lambda _: False)
        with pytest.raises(InvalidInput, match="must be https"):
            Prometheus(gateway.url)
    with pytest.raises(Unavailable, match="Cannot reach Prometheus"):
        copy(stack, f"http://{LOOPBACK}:{free_ports(1)}", SPAN)


def test_the_command_loads_what_the_monitors_need_and_they_train_at_once(server, stack, tmp_path):
    stack.start("ingest", "modeler", "detector", "alerter")
    stack.apply("monitors: [{name: cpu, metric: cpu, labels: {host: web*}, by: host, window: 1m, drivers: [orders]}]")
    options = {"cwd": tmp_path, "env": environment(ASKEW_ADDRESS=stack.address)}
    assert f"Stored {3 * COUNT - 1:,} samples of 2 metrics" in askew("backfill", server[0], **options).stderr
    assert stack.client.train("cpu").state == "live"
    assert [one.name for one in stack.client.metrics()] == ["cpu", "orders"]
    assert (
        "has nothing for absent" in askew("backfill", server[0], "absent", "--since", "2d", status=2, **options).stderr
    )

"""Prometheus Alertmanager: the real one, and a stand-in for what takes minutes."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from askew.data.time import MINUTE, SECOND, parse_time
from askew.runtime.ports import LOOPBACK, free_ports
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import Alertmanager, Apprise
from tests.support.stack import eventually


@pytest.fixture
def real(tmp_path, start):
    """Give its URL, and the receiver that it passes alerts on to."""
    if not (program := shutil.which("prometheus-alertmanager")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Install Debian's prometheus-alertmanager for this test."
        )
    behind, address = start(Apprise), f"{LOOPBACK}:{free_ports(1)}"
    route = {"receiver": "behind", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    config = {"route": route, "receivers": [{"name": "behind", "webhook_configs": [{"url": behind.url}]}]}
    (tmp_path / "alertmanager.yml").write_text(json.dumps(config))
    options = {"config.file": tmp_path / "alertmanager.yml", "storage.path": tmp_path, "log.level": "error"}
    # An empty cluster address turns clustering off.
    options |= {"web.listen-address": address, "cluster.listen-address": ""}

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready", trust_env=False, timeout=60).is_success

    with subprocess.Popen([program, *(f"--{name}={value}" for name, value in options.items())]) as process:
        try:
            eventually(is_ready)
            yield f"http://{address}", behind
        finally:
            process.kill()


def test_the_real_alertmanager_fires_escalates_and_resolves(office, real):
    url, behind = real
    nowhere = f"http://{LOOPBACK}:{free_ports(1)}"
    office.apply(
        f"{{name: am, alertmanager: {{urls: ['{nowhere}', '{url}']}}}}",
        routes="{to: am, severity: warning, group_wait: 0s}",
    )

    def send(*findings):
        office.now = time.time_ns()
        office.take(*findings)
        office.run("0s")
        alerts = httpx.get(f"{url}/api/v2/alerts", trust_env=False, timeout=60).json()
        return {(alert["labels"]["host"], alert["labels"]["severity"]): alert for alert in alerts}

    def passed_on(status):
        return {one["commonLabels"]["host"] for one in behind.messages if one["status"] == status}

    odd = {"k8s.pod": "a\nb", "alertname": "mine", "9": "x"}
    brief = finding("brief"), finding("brief", "resolved")
    active = send(finding(severity="warning", **odd), finding("u7", "match"), *brief)
    assert set(active) == {("web-b", "warning"), ("u7", "critical"), ("brief", "critical")}
    alert = active["web-b", "warning"]
    assert {"alertname": "cpu", "label_alertname": "mine", "k8s_pod": "a b", "label_9": "x"}.items() < alert[
        "labels"
    ].items()
    assert {"summary": "web-b is high.", "expected": "100", "version": "3"}.items() < alert["annotations"].items()
    eventually(lambda: passed_on("firing") == {"web-b", "u7", "brief"})
    assert [key for key in send(finding(kind="escalated", **odd)) if "web-b" in key] == [("web-b", "critical")]
    assert [key for key in send(finding(kind="resolved", **odd)) if "web-b" in key] == []
    eventually(lambda: passed_on("resolved") == {"web-b"})


def test_an_alert_is_posted_every_minute_whatever_holds_it_and_for_a_while_after_its_end(office, start):
    stand_in = start(Alertmanager)
    office.apply(stand_in.receiver(), routes="{to: alertmanager, repeat_every: never}")
    office.take(finding(), finding("u7", "match", name="takeover"))
    office.run("2m")
    office.silence("1d", names=["cpu"])
    office.call("Acknowledge", alerts={"id": incident_of("web-b")})
    office.restart()
    office.run("8m")
    ends = [parse_time(alert["endsAt"]) for alert in stand_in.messages if alert["labels"]["alertname"] == "cpu"]
    assert ends == [time + 5 * MINUTE for time in stand_in.times]
    assert (len(ends), len(stand_in.messages)) == (10, 11)
    resolved_at = office.now
    office.take(finding(kind="resolved"))
    office.run("1h")
    assert {parse_time(alert["endsAt"]) for alert in stand_in.messages[11:]} == {resolved_at}
    assert [(time - resolved_at) // SECOND for time in stand_in.times[10:]] == [5, 65, 125, 185, 245]

"""The alerter among the other services, with its threads, its charts and its commands."""

import io
import json
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest
from PIL import Image
from typer.testing import CliRunner

from askew.cli import app
from askew.data.time import HOUR, MINUTE, SECOND, to_datetime
from askew.errors import InvalidInput, NotReady
from askew.v1.alerter_pb2 import GetAlerterStatusRequest
from askew_alerter.incidents import read_open
from askew_alerter.parcels import Owed
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import SECRET, Slack, SlackApi, Webhook
from tests.support.stack import Story, eventually


@pytest.fixture
def start(stack):
    with ExitStack() as running:

        def start(kind):
            service = kind(stack.clock)
            running.enter_context(service.running())
            return service

        yield start


def configure(stack, *receivers, wait="0s", monitors="", rest=""):
    names = [receiver.partition(",")[0].removeprefix("{name: ") for receiver in receivers]
    routes = f"routes: [{{to: {names}, group_wait: {wait}}}]"
    # These tests stop services and move the clock.
    rest += "\nself_watch: {after: never}"
    stack.apply(f"monitors: [{monitors}]\nreceivers: [{', '.join(receivers)}]\n{routes}\n{rest}")


def test_a_fault_during_downtime_is_told_once_with_its_numbers_and_chart_and_resolved_in_place(stack, start, smtp):
    story, bot = Story(), start(SlackApi)
    story.train(stack.start())
    receivers = bot.receiver().replace("chart: false", "chart: true"), smtp.receiver(more="")
    configure(stack, *receivers, wait="1h", monitors=story.MONITOR)
    stack.stop("alerter")
    story.play(stack, 400, 470)
    stack.catch_up()
    alerter = stack.start("alerter").servicers["alerter"]
    (alert,) = eventually(lambda: list(stack.client.alerts()))
    with alerter.store.read() as connection:
        owed = [Owed(incident) for incident in read_open(connection)]
    # The clock stops five seconds short of the end of the wait, until the chart is drawn.
    alerter.store.clock = lambda: owed[0].incident.record.taken_unix_nano[0] + HOUR - 5 * SECOND
    eventually(lambda: alerter.painter.collect(owed, "", 1))
    stack.clock.ahead += HOUR
    alerter.store.clock = stack.clock
    eventually(lambda: bot.files and smtp.messages and stack.client.alert(alert.incident).deliveries[0].last_sent)

    (opened,), (mail,) = alert.findings, smtp.messages
    seen = opened.judgement
    band = f"{seen.lower_bound:.1f} to {seen.upper_bound:.1f}"
    numbers = f"is {seen.value:.1f}, expected {seen.expected:.1f} (normal is {band})"
    for text in (bot.texts[0], mail.get_content(), mail.get_body(["html"]).get_content()):
        for words in (numbers, "host=web-b", f"Since {opened.start:%Y-%m-%d %H:%M:%S} UTC", "version 1", "Why: "):
            assert words in text
    (chart,) = (part for part in mail.walk() if part.get_content_type() == "image/png")
    assert f'src="cid:{chart["Content-ID"].strip("<>")}"' in mail.get_body(["html"]).get_content()
    assert (217, 45, 32, 255) in {
        colour for _, colour in Image.open(io.BytesIO(chart.get_content())).getcolors(1 << 20)
    }
    assert bot.files == [("C1", bot.messages[0]["ts"], chart.get_content())]

    configure(stack, bot.receiver(), smtp.receiver(), monitors=story.MONITOR)
    stack.restart("alerter", "detector")
    story.play(stack, 470, 500)
    eventually(lambda: len(smtp.messages) == len(bot.messages) == 2)
    assert bot.layout == [f"{indent}[RESOLVED] cpu: cpu_usage host=web-b" for indent in ("", "  ")]
    assert [title[:10] for title in smtp.titles] == ["[CRITICAL]", "[RESOLVED]"]


def test_every_match_of_a_rule_reaches_a_person_or_a_program_across_a_restart(stack, start):
    chat, hook, count = start(Slack), start(Webhook), 6000
    rule = "rules: [{name: takeover, events: logins, by: user, sequence: [{where: \"action = 'ok'\"}]}]"
    configure(stack.start(), chat.receiver(), hook.receiver(limit=3, per="1h"), rest=rule)
    eventually(lambda: stack.detector_status().rules)
    now = to_datetime(stack.clock())
    events = {"timestamp": [now] * count, "user": [f"u{number}" for number in range(count)], "action": ["ok"] * count}
    stack.client.write_events("logins", events, complete_until=now + timedelta(seconds=1))
    eventually(lambda: len(hook.messages) == 3)
    stack.restart("alerter")
    stack.clock.ahead += 10 * MINUTE

    def counts():
        status = stack.call("alerter", "GetAlerterStatus", GetAlerterStatusRequest())
        return [(receiver.sent, receiver.skipped) for receiver in status.receivers]

    eventually(lambda: counts() == [(count, 0), (3, count - 3)])
    assert [event["type"] for event in hook.messages] == ["finding.match"] * 3
    assert stack.client.alert(hook.messages[0]["data"]["id"]).deliveries[0].state == "sent"


def test_a_receiver_that_hangs_delays_no_other_and_a_chart_that_cannot_be_had_delays_nothing(
    stack, start, smtp, monkeypatch
):
    # It hangs for longer than the test waits for the others.
    monkeypatch.setattr("askew_alerter.notifiers.web._TIMEOUT_SECONDS", 120)
    hanging, chat, release = start(Slack), start(Slack), threading.Event()
    hanging.serve = lambda request: release.wait(120) and (200, {}, b"ok")
    alerter = stack.start("ingest", "modeler", "alerter").servicers["alerter"]
    configure(stack, hanging.receiver("hanging"), chat.receiver(), smtp.receiver(more=""))
    try:
        for count in (1, 2):
            alerter.intake.take([finding(f"host-{count}")])
            eventually(lambda count=count: hanging.requests and len(chat.messages) == len(smtp.messages) == count, 15)
        assert len(hanging.requests) == 1
        assert "<img" not in smtp.messages[0].get_body(["html"]).get_content()
    finally:
        release.set()


def test_the_commands(stack, start):
    chat = start(Slack)
    alerter = stack.start("ingest", "modeler", "alerter").servicers["alerter"]
    configure(stack, chat.receiver("chat"))

    def run(words, *more):
        result = CliRunner().invoke(app, [*words.split(), *more, "--address", stack.address], catch_exceptions=False)
        assert SECRET not in result.output
        return result.output

    assert "No incident is open" in run("alerts")
    assert "chat took the test message" in run("alerts test chat")
    chat.script = [(410, {}, b"channel_is_archived")] * 2
    with pytest.raises(NotReady, match="channel_is_archived"):
        run("alerts test chat")
    alerter.intake.take([finding("web-*\x1b[2J"), finding("quiet", severity="warning")])
    id = incident_of("web-*\x1b[2J")[:8]
    eventually(lambda: "chat: failed. Slack answered HTTP 410" in run("alerts --failed"))
    assert "0 sent, 0 waiting, 1 failed" in run("status --only alerter")
    assert "Told: nobody.\nNow firing:\n  Nobody was told. It is a warning" in run("alerts why", finding("quiet").id)
    assert "Queued 1 again" in run("alerts resend")
    eventually(lambda: "Told: chat.\nNow firing:\n  chat: sent at 20" in run(f"alerts why {id}"))
    assert f"firing (critical) cpu [{id}]: web-*\\x1b[2J is high." in run("alerts")
    assert json.loads(run("alerts --json --label host=web*"))["deliveries"][0]["state"] == "sent"

    silence, said = run(f"silence add --incident {id} --for 1h --note Upgrade").splitlines()
    assert said.endswith("It picks 1 open incident.")
    stack.restart("alerter")
    assert json.loads(run("silence list --json"))["labels"] == {"host": "web-\\*\x1b[2J"}
    assert f"Silence {silence}" in run("status --only alerter")
    run(f"silence remove {silence}")
    assert "There are no silences" in run("silence list")
    with pytest.raises(InvalidInput, match="Say what to silence"):
        run("silence add --for 1h")

    assert "Acknowledged 2 incidents" in run("alerts ack --monitor cpu --by ops")
    assert "Closed 1 incident" in run(f"alerts close {id} --by ops")
    eventually(lambda: "Closed by ops." in chat.texts[-1])
    assert [json.loads(line)["state"] for line in run("alerts --all --json").splitlines()] == [
        "resolved",
        "acknowledged",
    ]

"""Retries, outages, failures for good, and the exam that every kind of receiver sits."""

import json
import logging
from email.utils import formatdate

import pytest

from askew.data.time import SECOND
from askew.errors import NotReady
from askew.runtime.ports import LOOPBACK, free_ports
from tests.alerter import stand_ins
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import SECRET
from tests.support.timeline import MONDAY

DOWN, GONE = (503, {}, b""), (404, {}, f"No such path: /{SECRET}".encode())
KINDS = ["Slack", "SlackApi", "PagerDuty", "Alertmanager", "Webhook", "Apprise"]


@pytest.fixture(params=KINDS)
def service(request, office, start, caplog):
    caplog.set_level(logging.DEBUG, "askew_alerter")
    caplog.set_level(logging.INFO)
    service = start(getattr(stand_ins, request.param))
    office.apply(service.receiver("it"), routes="{to: it}")
    yield service
    shown = [office.call("GetAlerterStatus"), office.call("ListAlerts", view="ALERT_VIEW_ALL")]
    assert SECRET not in str(shown) + str([record.getMessage() for record in caplog.get_records("call")])


def test_each_kind_is_retried_after_a_temporary_failure(office, service):
    service.script = [DOWN, (429, {}, b""), DOWN]
    office.take(finding())
    office.run("6s")
    assert "HTTP 429" in office.why()
    office.run("6s")
    assert [(time - MONDAY) // SECOND for time in service.times] == [5, 6, 8, 12]
    assert (office.counts(), office.status().last_error) == ({"sent": 1}, "")
    assert "web-b is high." in service.texts[0]


def test_each_kind_lists_what_fails_for_good_and_can_send_it_again(office, service):
    service.script = [GONE]
    office.take(finding())
    office.run("30s")
    assert (len(service.requests), office.counts()) == (1, {"failed": 1})
    (alert,) = office.call("ListAlerts", view="ALERT_VIEW_FAILED").alerts
    assert "HTTP 404" in alert.deliveries[0].reason
    assert office.call("Resend", receiver="it").count == 1
    office.run("1s")
    assert (len(service.texts), office.counts()) == (1, {"sent": 1})


def test_each_kind_tells_a_short_incident_and_a_match(office, service):
    office.take(finding(), finding(kind="resolved"), finding("u7", "match", name="takeover"))
    office.run("10s")
    assert all(words in str(service.texts) for words in ("web-b is high.", "u7 matched."))


def test_each_kind_takes_awkward_labels_within_its_limits(office, service):
    labels = {f"odd name.{number}": "é&" * 500 for number in range(30)} | {"alertname": "x", "9": ""}
    office.take(finding("<!channel> <script>\r\n" + "&" * 1000, **labels))
    office.run("10s")
    assert (len(service.requests), office.counts()) == (1, {"sent": 1})


def test_each_kind_takes_a_test_message_or_says_why_not(office, service):
    service.script = [GONE]
    with pytest.raises(NotReady, match=r"The test of it failed\. .*HTTP 404") as error:
        office.call("SendTest", receiver="it")
    assert SECRET not in str(error.value)
    office.call("SendTest", receiver="it")
    assert "This is a test" in service.texts[0]
    assert not getattr(service, "pages", None)


def test_each_kind_keeps_its_url_to_itself_when_nothing_answers(office, service):
    nowhere = service.receiver("it").replace(service.url.split("/")[2], f"{LOOPBACK}:{free_ports(1)}")
    office.apply(nowhere, routes="{to: it}")
    office.take(finding())
    office.run("5s")
    assert (office.counts(), bool(office.status().last_error)) == ({"waiting": 1}, True)


@pytest.mark.parametrize("header", ["30", formatdate(MONDAY // SECOND + 35, usegmt=True)])
def test_retry_after_outlives_a_restart_and_an_incident_that_ends_meanwhile_is_still_told(office, chat, header):
    chat.script = [(429, {"Retry-After": header}, b"rate_limited")]
    office.take(finding())
    office.run("5s")
    office.take(finding(kind="resolved"), finding(name="disk"))
    office.restart()
    office.run("29s")
    assert len(chat.requests) == 1
    assert office.why(name="disk") == "waiting: Slack answered HTTP 429 (rate_limited). It will be tried again."
    office.run("1s")
    assert "web-b is high.\nweb-b is back to normal." in chat.texts[1]


def test_after_an_outage_closed_incidents_come_as_one_digest_beside_those_still_open(office, chat):
    chat.outage = (503, {"Retry-After": "240"}, b"")
    for number in range(200):
        name = f"monitor-{number % 7}"
        office.take(finding(f"h{number}", name=name))
        office.run("50s")
        office.take(finding(f"h{number}", "resolved", name=name))
        office.run("58s")
        if number == 100:
            office.take(finding(name="monitor-1"), finding(name="disk"))
    chat.outage = None
    office.run("5m")
    assert sorted(chat.titles) == [
        "[CRITICAL] disk: host=web-b",
        "[CRITICAL] monitor-1: host=web-b",
        "[MISSED] 7 monitors: 200 resolved",
    ]
    assert "By monitor: monitor-0 29, " in str(chat.texts)


def test_a_receiver_is_retried_for_three_days_and_mending_it_sends_what_it_missed(office, chat):
    chat.outage = (503, {"Retry-After": "3600"}, b"")
    office.take(finding("old", "match"))
    office.run("2d23h")
    assert office.counts() == {"waiting": 1}
    office.run("3h")
    chat.outage = GONE
    office.take(finding("new", "match"))
    office.run("2h")
    assert office.counts() == {"failed": 2}
    chat.outage = None
    office.apply(chat.receiver(webhook_url=chat.url))
    office.run("1s")
    assert chat.titles == ["[CRITICAL] cpu: host=new"]
    assert office.call("Resend", id=incident_of("old")).count == 1


def test_an_opening_that_failed_is_told_with_its_end_and_never_after_it(office, chat):
    chat.script = [GONE]
    office.take(finding())
    office.run("1m")
    office.take(finding(kind="resolved"))
    office.run("1m")
    assert office.call("Resend").count == 0
    assert "web-b is high.\nweb-b is back to normal." in chat.texts[0]


def test_news_that_comes_while_a_message_is_on_its_way_is_not_lost(office, chat, monkeypatch):
    serve = chat.serve

    def resolve_meanwhile(request):
        office.take(finding(kind="resolved"), finding("other"))
        return serve(request)

    monkeypatch.setattr(chat, "serve", resolve_meanwhile)
    office.take(finding())
    office.run("1m")
    assert chat.titles == ["[CRITICAL] cpu: host=web-b", "[CRITICAL] cpu: 1 firing, 1 resolved"]
    assert "web-b is high" not in chat.texts[1]


def test_a_message_that_always_fails_holds_up_no_other(office, chat, monkeypatch):
    serve = chat.serve
    monkeypatch.setattr(chat, "serve", lambda request: DOWN if b"poison" in request.body else serve(request))
    office.take(finding(name="poison"))
    office.run("1s")
    office.take(finding())
    office.run("10s")
    assert chat.titles == ["[CRITICAL] cpu: host=web-b"]


def test_a_receiver_that_cannot_be_set_up_stops_no_other(office, chat, smtp, monkeypatch):
    def fail():
        raise ValueError(SECRET)

    office.run("0s")
    monkeypatch.setattr("ssl.create_default_context", fail)
    office.apply(smtp.receiver(tls="tls"), chat.receiver())
    office.take(finding())
    office.run("5s")
    assert office.status().last_error.startswith("Setting it up failed with ValueError. Check")
    assert len(chat.messages) == 1


def test_many_groups_at_once_keep_to_slacks_rate(office, chat):
    office.take(*(finding(name=f"monitor-{number}") for number in range(40)))
    office.run("1m")
    assert len(chat.requests) == len(chat.messages) == 40


def test_what_a_removed_receiver_was_owed_is_listed_page_by_page(office, chat):
    office.take(*(finding(f"u{number}", "match") for number in range(25)), finding())
    office.apply()
    hosts, token = [], ""
    for _ in range(3):
        page = office.call("ListAlerts", view="ALERT_VIEW_FAILED", page_size=10, page_token=token)
        hosts += [alert.record.findings[0].labels["host"] for alert in page.alerts]
        token = page.next_page_token
    assert (hosts, token) == ([*(f"u{number}" for number in range(25)), "web-b"], "")
    assert office.why("u24") == "failed: The receiver was removed."


def test_a_receiver_may_become_one_of_another_kind(office, start):
    bot, hook = start(stand_ins.SlackApi), start(stand_ins.Webhook)
    office.apply(bot.receiver("it"))
    office.take(finding())
    office.run("10s")
    office.take(*(finding(f"u{number}", "match", name="flood") for number in range(25)))
    office.apply(hook.receiver("it"), routes="{to: it}")
    office.run("10s")
    assert (hook.texts, office.counts()) == (["web-b is high."], {"sent": 1, "skipped": 25})


def test_a_digest_that_fails_is_listed_and_can_be_sent_again(office, chat):
    office.apply(chat.receiver(), rest="digests: [{name: daily, to: slack}]")
    chat.script = [DOWN, GONE]
    office.run("9h")
    office.run("1m")
    (failed,) = office.call("ListFailedMessages").messages
    assert (failed.title, office.status().failed_messages) == ("[DIGEST] daily: no incidents", 1)
    assert office.call("Resend").count == 1
    office.run("1s")
    assert json.loads(chat.requests[0].body) == chat.messages[0]

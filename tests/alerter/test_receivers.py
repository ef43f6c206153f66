"""What is special about Slack, PagerDuty, webhooks and apprise."""

import base64
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from askew.data.time import HOUR, MINUTE, SECOND
from askew.errors import Unavailable
from askew_alerter.painter import Picture
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import Apprise, PagerDuty, SlackApi, Webhook, api_error
from tests.support.breakage import break_root
from tests.support.stack import eventually
from tests.support.timeline import MONDAY

DOWN = (500, {}, b"")


@pytest.fixture
def bot(office, start):
    slack = start(SlackApi)
    office.apply(slack.receiver())
    return slack


@pytest.fixture
def pager(office, start):
    pagerduty = start(PagerDuty)
    office.apply(pagerduty.receiver())
    return pagerduty


@pytest.fixture
def hook(office, start):
    webhook = start(Webhook)
    webhook.use = lambda **settings: office.apply(webhook.receiver(**settings), routes="{to: webhook, group_wait: 0s}")
    webhook.use()
    return webhook


def test_a_label_stays_text_in_slack_and_only_the_settings_can_call_people(office, chat):
    office.apply(chat.receiver(mention=["here", "U024BE7LH", "SAZ94GDB8"]), rest="console_url: https://askew.example/")
    office.take(finding("<!channel>\n*a* <https://evil.example|b>"))
    office.run("1m")
    office.take(finding("<!channel>\n*a* <https://evil.example|b>", "resolved"))
    office.run("1m")
    opened, resolved = (json.dumps(message) for message in chat.messages)
    assert "<!here> <@U024BE7LH> <!subteam^SAZ94GDB8>" in opened
    link = f"<https://askew.example/incidents/{office.call('ListAlerts', view=1).alerts[0].incident}|Open in Askew>"
    assert "<" not in resolved.replace(link, "")
    assert link in resolved
    assert chat.messages[1]["blocks"][1]["text"]["type"] == "plain_text"
    assert chat.messages[1]["blocks"][1]["text"]["text"].startswith("&lt;!channel&gt; *a* &lt;https")


def test_a_payload_that_slack_refuses_is_sent_once_more_as_plain_text(office, chat, start):
    bot = start(SlackApi)
    office.apply(chat.receiver(), bot.receiver("bot"))
    chat.script, bot.script = [(400, {}, b"invalid_blocks")], [api_error("invalid_blocks")]
    office.take(finding())
    office.run("5s")
    assert [message.get("blocks", []) for message in chat.messages + bot.messages] == [[], []]


def test_a_bot_updates_its_one_message_in_place_after_a_restart(office, bot):
    office.take(finding())
    office.run("1m")
    office.restart()
    office.take(finding(kind="resolved"))
    office.run("1m")
    assert bot.layout == ["[RESOLVED] cpu: host=web-b", "  [RESOLVED] cpu: host=web-b"]
    assert "web-b is high.\nweb-b is back to normal." in bot.texts[0]
    assert (bot.messages[1]["thread_ts"], bot.messages[1]["reply_broadcast"]) == (bot.messages[0]["ts"], False)


def test_a_bots_message_shows_how_its_own_incidents_stand(office, bot):
    office.take(finding("a"), finding("b"))
    office.run("1m")
    office.take(finding("a", "resolved"), finding("c"))
    office.run("1m")
    assert sorted(bot.layout) == [
        "  [RESOLVED] cpu: host=a",
        "[CRITICAL] cpu: 1 firing, 1 resolved",
        "[CRITICAL] cpu: host=c",
    ]
    office.run("3h59m")
    assert (bot.layout[3], bot.messages[3]["reply_broadcast"]) == ("  [STILL CRITICAL] cpu: host=b", True)


def test_a_chart_that_cannot_be_uploaded_does_not_fail_its_message(office, bot, monkeypatch, caplog):
    monkeypatch.setattr(office.alerter.painter, "warm_up", lambda: None)
    monkeypatch.setattr(office.alerter.painter, "begin", lambda *_: None)
    monkeypatch.setattr(office.alerter.painter, "collect", lambda *_: Picture(b"png", "cpu"))
    office.apply(bot.receiver().replace("chart: false", "chart: true"))
    bot.may_upload = False
    office.take(finding())
    office.run("1m")
    assert (len(bot.messages), office.why(), bot.files) == (1, "sent:", [])
    assert "The chart was not sent. Slack answered missing_scope." in caplog.text


def test_a_bot_posts_anew_if_its_message_was_deleted(office, bot):
    office.take(finding())
    office.run("1m")
    bot.messages.clear()
    office.take(finding(kind="resolved"))
    office.run("1m")
    assert bot.layout == ["[RESOLVED] cpu: host=web-b"]


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        *((code, "sent:") for code in ("ratelimited", "rate_limited", "internal_error", "request_timeout")),
        ("not_in_channel", "failed: Slack answered not_in_channel. Invite the bot to the channel."),
        ("token_revoked", "failed: Slack answered token_revoked. Check `token` and `channel`."),
    ],
)
def test_an_error_that_comes_with_http_200_is_retried_only_if_it_may_pass(office, bot, code, outcome):
    bot.script = [api_error(code)]
    office.take(finding())
    office.run("1m")
    assert office.why() == outcome


def test_a_storm_is_one_page_which_follows_its_incidents_to_the_end(office, pager):
    hosts = [f"h{number}" for number in range(500)]
    office.take(*map(finding, hosts))
    office.run("1m")
    office.take(*(finding(host, "resolved") for host in hosts[1:]))
    office.run("1m")
    assert list(pager.pages.values()) == ["trigger"]
    office.call("Acknowledge", alerts={"id": incident_of("h0")})
    office.run("1m")
    assert list(pager.pages.values()) == ["acknowledge"]
    office.restart()
    office.take(finding("h0", "resolved"))
    office.run("1m")
    assert (pager.actions, pager.pages) == (["trigger", "acknowledge", "resolve"], {})
    assert pager.messages[0]["payload"]["custom_details"]["expected"] == 100


def test_a_trigger_whose_reply_was_lost_is_resolved_under_the_same_key(office, pager):
    office.take(finding("older", severity="warning"), finding())
    pager.drops_replies = 1
    office.run("5s")
    office.take(finding("older", "escalated"), finding("older", "resolved"), finding(kind="resolved"))
    office.run("1m")
    assert (pager.actions.count("resolve"), pager.pages) == (2, {})


def test_a_page_that_a_failed_attempt_opened_is_resolved_despite_a_silence(office, pager):
    pager.script = [None, DOWN]
    office.take(finding(), finding(kind="resolved"))
    office.run("5s")
    assert len(pager.pages) == 1
    office.silence("1h", names=["cpu"])
    office.run("2h")
    assert pager.pages == {}


def test_a_match_stays_a_page_and_many_pages_keep_to_the_rate(office, pager):
    office.take(finding("u7", "match"))
    office.take(*(finding(kind=kind, name=f"m{number}") for number in range(80) for kind in ("opened", "resolved")))
    office.run("3m")
    assert (len(pager.requests), len(pager.pages)) == (161, 1)


def test_a_webhook_gets_each_finding_signed_and_under_one_key_however_often_it_is_tried(office, hook):
    hook.use(secret=f"whsec_{base64.b64encode(hook.key).decode()}")
    unbounded = finding()
    unbounded.judgement.upper_bound = math.inf
    hook.script = [DOWN]
    office.take(unbounded, finding("u7", "match"))
    office.run("1d")
    keys = [request.headers["Idempotency-Key"] for request in hook.requests]
    assert sorted(keys) == sorted([unbounded.id, unbounded.id, finding("u7", "match").id])
    event = next(event for event in hook.messages if event["type"] == "finding.opened")
    assert (event["state"], event["data"]["labels"]) == ("firing", {"host": "web-b"})
    assert (event["data"]["judgement"]["value"], event["data"]["judgement"]["upper_bound"]) == (40, None)


def test_a_stale_finding_triggers_nothing(office, hook):
    hook.use(send_resolved=True)
    office.take(finding("replayed", time=MONDAY - HOUR), finding("replayed", "resolved"), finding("delayed"))
    hook.outage = DOWN
    office.run("6m")
    hook.outage = None
    office.take(finding("fresh", time=office.now))
    office.run("1h")
    assert hook.texts == ["fresh is high."]
    assert office.why("delayed") == "skipped: It was older than the `max_age` of 5m before its turn came."


@pytest.mark.parametrize(("wanted", "types"), [(False, ["opened"]), (True, ["opened", "resolved"])])
def test_a_webhook_gets_resolutions_only_if_it_asks_and_no_acknowledgements(office, hook, wanted, types):
    hook.use(send_resolved=wanted, limit=1, per="1d")
    office.take(finding())
    office.run("1s")
    office.call("Acknowledge", alerts={"id": incident_of("web-b")})
    office.run("1s")
    office.take(finding(kind="resolved"))
    office.run("1m")
    assert [event["type"] for event in hook.messages] == [f"finding.{kind}" for kind in types]
    assert office.alert().deliveries[0].findings_told == len(types)


def test_the_rate_limit_outlives_a_restart_and_counts_attempts_that_seemed_to_fail(office, hook):
    hook.use(limit=2, per="2m")
    hook.script = [DOWN] * 3
    office.take(*(finding(f"u{number}", "match") for number in range(50)))
    office.run("1m")
    assert len({request.headers["Webhook-Id"] for request in hook.requests}) == len(hook.messages) == 2
    assert office.why("u49") == "waiting: It waits its turn under the webhook's `limit`."
    office.restart()
    office.run("1h")
    assert [(time - MONDAY) // MINUTE for time in hook.times[5:]] == [2, 2, 4, 4]
    assert office.counts() == {"sent": 6, "skipped": 44}


def test_a_resolution_passes_the_findings_that_wait_for_the_limit(office, hook):
    hook.use(send_resolved=True, limit=1, per="1h")
    office.take(finding("first"))
    office.run("1m")
    office.take(finding("second", time=office.now))
    office.run("1s")
    office.take(finding("first", "resolved", time=office.now))
    office.run("2h")
    assert (hook.texts, hook.times[-1]) == (["first is high.", "first is back to normal."], MONDAY + 61 * SECOND)


def test_a_silence_stops_actions_that_are_already_waiting(office, hook):
    hook.use(limit=1)
    office.take(*(finding(f"u{number}", "match") for number in range(30)))
    office.run("1s")
    office.silence("1h", names=["cpu"])
    office.run("10m")
    assert (hook.times, office.counts()) == ([MONDAY], {"sent": 1, "skipped": 29})


def test_no_action_is_taken_by_default_or_for_askews_own_troubles(office, hook):
    office.take(finding(name="askew"))
    office.apply(hook.receiver())
    office.take(finding())
    office.run("1m")
    assert hook.requests == []
    office.apply(hook.receiver(), routes="{to: webhook, match: {names: askew}}")
    office.run("1m")
    assert hook.times == [MONDAY + 65 * SECOND]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_label_stays_text_through_apprise(office, start, form):
    service = start(Apprise)
    office.apply(service.receiver(**service.settings(f"format={form}")))
    office.take(finding("<!channel> <script> @everyone a@example.com"))
    office.run("5s")
    assert [markup for markup in ("<!channel>", "<script>", "@everyone") if markup in service.texts[0]] == []
    assert ("a@example" in service.texts[0], service.messages[0]["type"]) == (True, "failure")


def test_damage_that_keeps_a_message_from_being_noted_does_not_have_it_sent_again(office, hook, tmp_path):
    office.take(finding())
    office.close()
    break_root(tmp_path / "alerts.db", "deliveries_by_batch")
    office._open()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(office.run, "1s")
        try:
            eventually(lambda: running.done() or office.store.damage)
            assert "alerts.db is damaged" in office.alerter.watch.troubles()[0]
            # What is worth a retry does not stop the service.
            with pytest.raises(Unavailable, match="is damaged"):
                office.take(finding("web-c"))
            assert not running.done()
        finally:
            office.store._stopping.set()
    assert len(hook.messages) == 1

"""Bad settings are refused by name, and templates stay in their sandbox."""

import json

import pytest

from askew.errors import InvalidInput
from askew.v1.config_pb2 import Config
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import SECRET

HOOK = "url: 'http://127.0.0.1/', secret: 0123456789abcdef"
CHAT = "slack: {webhook_url: 'http://127.0.0.1/'}"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("slack: {}", "webhook_url: is needed, or else `token`"),
        (f"slack: {{token: {SECRET}, channel: a}}", "token: must be a bot token"),
        (f"slack: {{token: xoxb-{SECRET}}}", "channel: needs an id"),
        (f"slack: {{token: xoxb-1, channel: a, api_url: 'http://example.com/{SECRET}'}}", "api_url: must be https"),
        ("slack: {webhook_url: 'http://127.0.0.1/', channel: a}", "channel: goes with `token`"),
        ("slack: {webhook_url: 'http://127.0.0.1/', mention: '<!everyone>'}", "mention: .* must be here"),
        (f"{CHAT}, chart: true", "chart: can be shown only"),
        (f"{CHAT}, timezone: Europe/Berln", "Did you mean 'Europe/Berlin'"),
        (f"email: {{to: a@b, from: a@b, host: b, tls: none, username: a, password: {SECRET}}}", "in the clear"),
        (f"pagerduty: {{routing_key: {SECRET}}}", "routing_key: must be the 32"),
        (f"alertmanager: {{urls: 'ftp://a:{SECRET}@b'}}", "urls: must be an http"),
        (f"webhook: {{url: 'http://127.0.0.1/', secret: {SECRET}}}", "secret: needs at least 16"),
        (f"webhook: {{url: 'http://127.0.0.1/', secret: 'whsec_{SECRET}!'}}", "secret: must be base64"),
        (f"webhook: {{{HOOK}, limit: 0}}", "limit: must be from 1"),
        (f"webhook: {{{HOOK}}}, template: {{title: a}}", "template: has no use"),
        (f"apprise: {{url: 'nonesuch://{SECRET}'}}", "url: is not a URL of one service"),
        ("apprise: {url: 'json://127.0.0.1/a, json://127.0.0.1/b'}", "url: is not a URL of one service"),
    ],
)
def test_a_bad_receiver_is_refused_by_name_and_its_secret_is_not_repeated(office, settings, problem, caplog):
    with pytest.raises(InvalidInput, match=rf"askew\.yml:1: receivers\[0\].*{problem}.*the receiver 'bad'") as error:
        office.apply(f"{{name: bad, {settings}}}")
    assert SECRET not in str(error.value) + caplog.text


@pytest.mark.parametrize(
    ("routes", "rest", "problem"),
    [
        ("{to: hook, group_wait: 5m}", "", "shorter than the `max_age` of 'hook'"),
        ("{to: chat, repeat_every: 1s}", "", "repeat_every: must be at least 1m."),
        ("{to: chat, severity: critical, match: {severities: warning}}", "", "nothing would be sent"),
        ("", "maintenance: [{name: a, at: '25:00', lasts: 1h}]", "needs a time of day"),
        ("", "maintenance: [{name: a, at: '02:00'}]", "lasts: is missing"),
        ("", "digests: [{name: a, to: chat, days: [monday]}]", "'monday' is not a day"),
        ("", "digests: [{name: a, to: hook}]", "'hook' cannot take a digest"),
        ("", "digests: [{name: a, to: chat}, {name: a, to: chat}]", "appears twice"),
        ("", "inhibitions: [{equal: host}]", "when: is missing"),
        ("", "inhibitions: [{when: {names: a}}]", "would mute all others"),
        ("", "self_watch: {heartbeat_url: example.com}", "heartbeat_url: must be an http"),
        ("", "console_url: https://me:word@example.com", "no login"),
    ],
)
def test_other_mistakes_are_refused(office, routes, rest, problem):
    with pytest.raises(InvalidInput, match=problem):
        office.apply(f"{{name: chat, {CHAT}}}", f"{{name: hook, webhook: {{{HOOK}}}}}", routes=routes, rest=rest)


def test_the_service_checks_for_itself_and_keeps_the_old_settings(office, chat):
    with pytest.raises(InvalidInput, match="the receiver 'pager'"):
        office.call("ApplyRouting", config=Config(receivers=[{"name": "pager", "pagerduty": {"routing_key": "a"}}]))
    office.restart()
    office.take(finding())
    office.run("5s")
    assert len(chat.messages) == 1


def templated(chat, **template):
    return chat.receiver(more=f"timezone: Europe/Berlin, template: {json.dumps(template)}")


def test_a_message_says_where_since_when_and_which_version_on_the_receivers_clock(office, chat):
    office.apply(templated(chat), rest="console_url: https://askew.example")
    office.take(finding())
    office.run("5s")
    id = incident_of("web-b")
    assert chat.texts[0].splitlines() == [
        "[CRITICAL] cpu: host=web-b",
        "web-b is high.",
        f"Since 2026-03-02 00:59:00 CET · cpu, version 3 · incident {id[:8]}",
        f"https://askew.example/incidents/{id}",
        "",
        f"To stop reminders: askew alerts ack {id[:8]}",
    ]


def test_a_template_words_the_message_and_what_it_makes_stays_text(office, chat):
    title = "{{ labels.items | upper }}{{ labels.absent }}: {{ title }}\nBcc: x"
    text = "{{ (value / expected * 100) | round }}% of usual\n"
    text += "{% for k, v in labels | dictsort %}{{ k }}:{{ v }} {% endfor %}"
    office.apply(templated(chat, title=title, text=text))
    office.take(finding("<!here>\n{{ 7 * 7 }}", items="db"))
    office.run("5s")
    assert chat.texts[0].splitlines()[:3] == [
        "DB: [CRITICAL] cpu: host=&lt;!here&gt; {{ 7 * 7 }} items=db Bcc: x",
        "40% of usual",
        "host:&lt;!here&gt; {{ 7 * 7 }} items:db",
    ]


def test_a_template_that_fails_on_a_real_finding_gives_way_to_the_usual_words(office, chat):
    office.apply(templated(chat, text="{{ value / expected }}"))
    office.take(finding("u7", "match"))
    office.run("5s")
    assert "u7 matched. (The template failed with TypeError.)" in chat.texts[0]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ sumary }}", "Did you mean 'summary'"),
        ("{{ name ", "not a valid template"),
        ("{{ name.__class__.__mro__ }}", "unsafe"),
        ("{{ lipsum }}", "no variable 'lipsum'"),
        ("{{ name.center(999999999) }}", "no Call"),
        ("{{ name | center(999999999) }}", "no filter 'center'"),
        ("{{ name * 999999999 }}", "only numbers"),
        ("{{ 9 ** 999999999 }}", "no Pow"),
        ("{{ '%999999999d' % 1 }}", "no Mod"),
        ("{% include 'askew.yml' %}", "no Include"),
        ("{% for a in name %}{% for b in name %}{% endfor %}{% endfor %}", "loop inside a loop"),
        ("x" * 4001, "longer than"),
    ],
    ids=lambda text: text[:30],
)
def test_a_template_cannot_leave_its_sandbox_or_run_away(office, chat, source, problem):
    with pytest.raises(InvalidInput, match=rf"template\.text: .*{problem}"):
        office.apply(templated(chat, text=source))

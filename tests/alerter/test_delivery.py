"""The outbox and couriers against real HTTP and SMTP servers, on a clock that the test moves."""

import json
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from askew.data.time import DAY, SECOND, stamp
from askew.demo.receivers import LOOPBACK, MailInbox, SlackInbox, free_ports
from askew.specs import complete_routing
from askew.v1 import routing_pb2 as pb
from askew.v1.config_pb2 import Config
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, FINDING_KIND_RESOLVED, Finding, Judgement
from askew.v1.spec_pb2 import SEVERITY_CRITICAL, SEVERITY_WARNING
from askew_alerter.courier import Courier
from askew_alerter.outbox import Outbox
from askew_alerter.server import route
from tests.support.timeline import MONDAY


def finding(host="web-b", *, resolved=False, score=9, severity=SEVERITY_CRITICAL):
    return Finding(
        id=f"{host}-{resolved}",
        incident=host,
        kind=FINDING_KIND_RESOLVED if resolved else FINDING_KIND_OPENED,
        name="cpu",
        metric="cpu_usage",
        labels={"host": host},
        start=stamp(MONDAY),
        time=stamp(MONDAY + 60 * SECOND),
        version=3,
        severity=severity,
        summary=f"{host} is {'back to normal' if resolved else 'high'}.",
        judgement=Judgement(score=score),
    )


def slack_at(url):
    return pb.Receiver(name="chat", slack={"webhook_url": url})


def mail_at(inbox, **settings):
    usual = {
        "to": ["ops@example.com"],
        "from": "askew@example.com",
        "host": LOOPBACK,
        "port": inbox.port,
        "tls": pb.TLS_NONE,
    }
    return pb.Receiver(name="mail", email=usual | settings)


class Office:
    def __init__(self, path, receiver):
        self._path, self.now = path, MONDAY
        self.outbox = Outbox(path)
        self.configure(receiver)

    def configure(self, receiver):
        self.outbox.set_routing(complete_routing(Config(receivers=[receiver])), self.now)
        self._name = receiver.name
        self._courier = Courier(self._name, self.outbox, lambda: self.now)

    def take(self, *findings):
        self.outbox.add(route(findings, self.outbox.routing.routes), ("store", 1), self.now)

    def run(self, seconds, step=1):
        for _ in range(0, seconds, step):
            self.now += step * SECOND
            self._courier.deliver()
        status = self.outbox.status(self._name)
        return status.sent, status.waiting, status.failed

    def restart(self):
        self.outbox.close()
        self.outbox = Outbox(self._path)
        self.configure(self.outbox.routing.receivers[0])

    @property
    def error(self):
        return self.outbox.status(self._name).last_error


@pytest.fixture
def office(tmp_path):
    return lambda receiver: Office(tmp_path / "alerts.db", receiver)


class StrictSlack(SlackInbox):
    """Enforces Slack's limits, after giving the replies in `script`."""

    def __init__(self):
        super().__init__()
        self.script, self.requests = [], 0

    def answer(self, payload):
        self.requests += 1
        if self.script:
            return self.script.pop(0)
        blocks = payload.get("blocks", [])
        texts = [(block["type"], text["text"]) for block in blocks for text in block.get("elements") or [block["text"]]]
        fits = len(blocks) <= 50 and all(0 < len(text) <= (150 if kind == "header" else 3000) for kind, text in texts)
        return super().answer(payload) if fits and 0 < len(payload["text"]) <= 4000 else (400, {}, b"invalid_payload")


@pytest.fixture
def slack():
    inbox = StrictSlack()
    with inbox.running():
        yield inbox


def titles(slack):
    return [message["text"].splitlines()[0] for message in slack.messages]


def test_a_finding_waits_for_its_group_and_is_sent_once_across_restarts_and_replays(office, slack):
    chat = office(slack_at(slack.url))
    chat.take(finding())
    assert chat.run(4) == (0, 1, 0)
    chat.restart()
    assert chat.run(1) == (1, 0, 0)
    chat.restart()
    chat.take(finding(), finding(resolved=True))
    assert chat.run(20) == (2, 0, 0)
    assert titles(slack) == ["[CRITICAL] cpu: cpu_usage host=web-b", "[RESOLVED] cpu: cpu_usage host=web-b"]
    assert "Since 2026-03-02T00:00:00Z, monitor cpu, version 3" in slack.messages[0]["text"]


def test_only_critical_findings_are_sent_unless_a_route_asks_for_warnings():
    routes = [
        pb.Route(to=["chat", "log"]),
        pb.Route(to=["log"], severity=SEVERITY_WARNING, group_wait={"seconds": 2}),
    ]
    receivers = [pb.Receiver(name=name, slack={"webhook_url": "http://127.0.0.1/"}) for name in ("chat", "log")]
    owed = route(
        [finding("a", severity=SEVERITY_WARNING), finding("b")],
        complete_routing(Config(receivers=receivers, routes=routes)).routes,
    )
    assert [(one.incident, name, wait // SECOND) for one, name, wait in owed] == [
        ("a", "log", 2),
        ("b", "chat", 5),
        ("b", "log", 2),
    ]


def test_retry_after_is_obeyed_and_an_incident_that_ends_meanwhile_is_still_told(office, slack):
    chat, slack.script = office(slack_at(slack.url)), [(429, {"Retry-After": "30"}, b"rate_limited")]
    chat.take(finding())
    chat.run(5)
    chat.take(finding(resolved=True))
    assert (chat.run(29), slack.requests, chat.error) == ((0, 2, 0), 1, "Slack answered HTTP 429 (rate_limited).")
    assert (chat.run(1), chat.error) == ((2, 0, 0), "")
    assert "web-b is high.\nweb-b is back to normal." in slack.messages[0]["text"]


def test_five_hundred_series_make_one_message_with_the_worst_few_and_a_count(office, slack):
    chat = office(slack_at(slack.url))
    chat.take(*(finding(f"host-{number}", score=number) for number in range(500)))
    assert chat.run(10) == (500, 0, 0)
    (message,) = slack.messages
    assert message["text"].startswith("[CRITICAL] cpu: 500 firing\nhost-499 is high.")
    assert "And 495 more" in message["blocks"][-1]["text"]["text"]


def test_labels_stay_text_and_within_limits_in_slack(office, slack):
    chat = office(slack_at(slack.url))
    chat.take(finding("<!channel>\n*a* " + "&" * 4000))
    assert (chat.run(5), slack.requests) == ((1, 0, 0), 1)
    assert "<" not in json.dumps(slack.messages)
    assert "&lt;!channel&gt; *a*" in slack.messages[0]["blocks"][1]["text"]["text"]


def test_a_payload_that_slack_refuses_is_sent_once_more_as_plain_text(office, slack):
    chat, slack.script = office(slack_at(slack.url)), [(400, {}, b"invalid_blocks")]
    chat.take(finding())
    assert chat.run(5) == (1, 0, 0)
    assert "blocks" not in slack.messages[0]


def test_a_dead_webhook_is_given_up_on_and_a_mended_one_gets_what_it_missed(office, slack, caplog):
    chat, slack.script = office(slack_at(slack.url + "/T0PSECRET")), [(404, {}, b"No such path: /T0PSECRET")]
    chat.take(finding())
    assert (chat.run(100), slack.requests) == ((0, 0, 1), 1)
    assert "HTTP 404" in chat.error
    assert "T0PSECRET" not in chat.error + caplog.text
    chat.configure(slack_at(slack.url))
    assert chat.run(1) == (1, 0, 0)


def test_an_unreachable_receiver_is_retried_for_days_and_its_url_is_never_shown(office, caplog):
    chat = office(slack_at(f"http://{LOOPBACK}:{free_ports(1)}/T0PSECRET"))
    chat.take(finding())
    assert chat.run(2 * DAY // SECOND, step=43_200) == (0, 1, 0)
    assert chat.error == "Cannot reach Slack (ConnectError)."
    assert chat.run(2 * DAY // SECOND, step=43_200) == (0, 0, 1)
    assert "T0PSECRET" not in caplog.text


def test_a_label_cannot_add_a_header_to_an_email(office, mail):
    post = office(mail_at(mail))
    post.take(finding("é\r\nBcc: x@example.com =?utf-8?q?=0Ab?="))
    assert post.run(5) == (1, 0, 0)
    (message,) = mail.messages
    assert (message["Bcc"], message["To"]) == (None, "ops@example.com")
    assert message["Subject"] == "[CRITICAL] cpu: cpu_usage host=é Bcc: x@example.com = ?utf-8?q?=0Ab?="


class FussyMail(MailInbox):
    def __init__(self):
        super().__init__()
        self.refusals, self.data_replies, self.envelopes = {}, [], []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals.pop(address)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope.rcpt_tos)
        reply = await super().handle_DATA(server, session, envelope)
        return self.data_replies.pop(0) if self.data_replies else reply


def test_a_temporary_refusal_is_retried_with_the_same_id_for_those_who_lack_the_message(office):
    inbox, people = FussyMail(), ["a@example.com", "b@example.com", "c@example.com"]
    inbox.refusals = {"b@example.com": "450 Later", "c@example.com": "550 Unknown"}
    with inbox.running():
        post = office(mail_at(inbox, to=people))
        post.take(finding())
        assert post.run(20) == (1, 0, 0)
    assert inbox.envelopes == [people[:1], people[1:2]]
    assert len({message["Message-ID"] for message in inbox.messages}) == 1


def test_a_recipient_who_is_behind_gets_findings_in_order_and_holds_up_nobody(office):
    inbox, people = FussyMail(), ["a@example.com", "b@example.com"]
    with inbox.running():
        post = office(mail_at(inbox, to=people))
        for second in range(20):
            inbox.refusals["b@example.com"] = "450 Later"
            post.take(finding(resolved=second >= 8))
            post.run(1)
        assert inbox.envelopes == [people[:1]] * 2
        inbox.refusals.clear()
        assert post.run(70) == (2, 0, 0)
    assert inbox.envelopes[2:] == [people[1:]]
    assert "is high.\nweb-b is back" in inbox.messages[2].get_content().replace("\r", "")


@pytest.mark.parametrize(("reply", "outcome"), [("451 Try again", (1, 0, 0)), ("554 No", (0, 0, 1))])
def test_the_first_digit_of_a_reply_decides_on_a_retry(office, reply, outcome):
    inbox = FussyMail()
    inbox.data_replies = [reply]
    with inbox.running():
        post = office(mail_at(inbox))
        post.take(finding())
        assert post.run(20) == outcome


@pytest.mark.parametrize(("tls", "option"), [(pb.TLS_STARTTLS, "tls_context"), (pb.TLS_TLS, "ssl_context")])
def test_email_goes_only_to_a_server_whose_certificate_is_trusted(office, tls, option, tmp_path, monkeypatch):
    authority, context, inbox = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), MailInbox()
    authority.issue_cert(LOOPBACK).configure_cert(context)
    logins = []

    def check(server, session, envelope, mechanism, login):
        logins.append(login.password)
        return AuthResult(success=True)

    with inbox.running(**{option: context}, authenticator=check, auth_require_tls=tls == pb.TLS_STARTTLS):
        post = office(mail_at(inbox, tls=tls, username="askew", password="pass"))
        post.take(finding())
        assert (post.run(5), logins) == ((0, 1, 0), [])
        assert "not trusted" in post.error
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert (post.run(5), logins) == ((1, 0, 0), [b"pass"])


def test_email_is_not_sent_in_the_clear_when_starttls_is_missing(office, mail):
    post = office(mail_at(mail, tls=pb.TLS_STARTTLS))
    post.take(finding())
    assert (post.run(5), mail.messages) == ((0, 0, 1), [])
    assert "Check `tls`" in post.error

"""Email, against a real SMTP server."""

import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from askew.runtime.ports import LOOPBACK
from tests.alerter.office import finding
from tests.alerter.stand_ins import SECRET, Slack, Smtp

PEOPLE = ["a@example.com", "b@example.com", "c@example.com"]


def test_later_news_is_threaded_under_the_first_message_across_a_restart(office, smtp):
    office.apply(smtp.receiver())
    office.take(finding())
    office.run("5h")
    office.restart()
    office.take(finding(kind="resolved"))
    office.run("1m")
    first, *later = smtp.messages
    assert [title.split("]")[0] for title in smtp.titles] == ["[CRITICAL", "[STILL CRITICAL", "[RESOLVED"]
    assert [(one["In-Reply-To"], one["References"]) for one in later] == [(first["Message-ID"],) * 2] * 2
    assert len({message["Message-ID"] for message in smtp.messages}) == 3
    assert "\nFrom 2026-03-01 23:59:00 UTC to 2026-03-02 00:00:00 UTC" in later[-1].get_content()
    assert [part.get_content_type() for part in first.iter_parts()] == ["text/plain", "text/html"]


def test_a_label_adds_no_header_and_no_markup(office, smtp):
    office.apply(smtp.receiver())
    office.take(finding("é\r\nBcc: x@example.com =?utf-8?q?=0Ab?= <script>"))
    office.run("5s")
    (message,) = smtp.messages
    assert (message["Bcc"], message["To"], smtp.envelopes) == (None, "ops@example.com", [["ops@example.com"]])
    assert message["Subject"] == "[CRITICAL] cpu: host=é Bcc: x@example.com = ?utf-8?q?=0Ab?= <script>"
    page = message.get_body(["html"]).get_content()
    assert ("<script" in page, page.count("&lt;script&gt;")) == (False, 3)


def test_each_recipient_is_tracked_gets_messages_in_order_and_holds_up_nobody(office, smtp):
    office.apply(smtp.receiver(to=PEOPLE))
    smtp.refusals = {PEOPLE[1]: "450 Later", PEOPLE[2]: "550 Unknown"}
    office.take(finding())
    office.run("1m")
    assert f"refused {PEOPLE[1]} (450). Its copy was queued." in office.why()
    office.take(finding(kind="resolved"))
    office.run("5s")
    assert (smtp.envelopes, office.status().last_error) == ([PEOPLE[:1]] * 2, "")
    office.restart()
    del smtp.refusals[PEOPLE[1]]
    office.run("2m")
    assert smtp.envelopes[2:] == [PEOPLE[1:2]] * 2
    ids = [message["Message-ID"] for message in smtp.messages]
    assert (ids[2:], smtp.messages[3]["In-Reply-To"]) == (ids[:2], ids[0])
    assert [failed.recipient for failed in office.call("ListFailedMessages").messages] == PEOPLE[2:] * 2
    smtp.refusals.clear()
    office.call("Resend")
    office.run("1s")
    assert (smtp.envelopes[4:], smtp.titles[4:]) == ([PEOPLE[2:]] * 2, smtp.titles[:2])


@pytest.mark.parametrize(("reply", "state"), [("451 Again", "sent"), ("499 Odd", "sent"), ("554 No", "failed")])
def test_the_first_digit_of_a_reply_decides_on_a_retry(office, smtp, reply, state):
    office.apply(smtp.receiver())
    smtp.script = [reply]
    office.take(finding())
    office.run("1m")
    assert office.counts() == {state: 1}


@pytest.mark.parametrize(
    ("reply", "state"), [("552 Too many", "waiting"), ("421 Bye", "waiting"), ("550 No", "failed")]
)
def test_a_message_that_no_recipient_takes_has_not_been_sent(office, smtp, reply, state):
    office.apply(smtp.receiver(to=PEOPLE))
    smtp.refusals = dict.fromkeys(PEOPLE, reply)
    office.take(finding())
    office.run("10s")
    assert (office.counts(), smtp.messages) == ({state: 1}, [])


def signed_by(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(LOOPBACK).configure_cert(context)
    return context


@pytest.mark.parametrize(("tls", "option"), [("starttls", "tls_context"), ("tls", "ssl_context")])
def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(office, tls, option, tmp_path, monkeypatch):
    authority, server, logins = trustme.CA(), Smtp(), []

    def check(server, session, envelope, mechanism, login):
        logins.append(login.password.decode())
        return AuthResult(success=logins[-1] == "right", handled=False)

    with server.running(**{option: signed_by(authority)}, authenticator=check, auth_require_tls=tls == "starttls"):
        office.apply(server.receiver(tls=tls, username="askew", password=SECRET))
        office.take(finding())
        office.run("5s")
        assert ("is not trusted" in office.why(), logins) == (True, [])
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        office.restart()
        office.run("5s")
        assert office.why() == f"failed: {LOOPBACK}:{server.port} answered 535. Check `username` and `password`."
        office.apply(server.receiver(tls=tls, username="askew", password="right"))
        office.run("5s")
        assert office.counts() == {"sent": 1}


def test_email_is_not_sent_in_the_clear_when_starttls_is_missing(office, smtp):
    office.apply(smtp.receiver(tls="starttls"))
    office.take(finding())
    office.run("1m")
    assert ("Check `tls`" in office.why(), smtp.messages) == (True, [])


def test_https_certificates_are_verified_too(office):
    server = Smtp()
    with server.running(ssl_context=signed_by(trustme.CA())):
        office.apply(Slack(None).receiver(webhook_url=f"https://{LOOPBACK}:{server.port}/"))
        office.take(finding())
        office.run("5s")
    assert office.why().startswith("waiting: The certificate of Slack is not trusted")

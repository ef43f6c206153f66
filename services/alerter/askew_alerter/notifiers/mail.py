"""Email, over SMTP: text and HTML, with the chart inline."""

import smtplib
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from email import policy
from email.message import EmailMessage
from email.utils import formatdate

from jinja2 import Environment, PackageLoader

from askew.data.time import SECOND
from askew.v1.receiver_pb2 import TLS_NONE, TLS_STARTTLS, TLS_TLS, EmailSettings
from askew_alerter.notifiers.base import DeliveryError, Notice, Notifier, Receipt
from askew_alerter.notifiers.web import untrusted

_TIMEOUT_SECONDS = 20
# Giving up early on the reply to the message itself makes duplicates.
_FINAL_REPLY_SECONDS = 600
_CHART_SECONDS = 0.03
_TOO_MANY_RECIPIENTS = 552

Refusals = Mapping[str, tuple[int, bytes]]


class Email(Notifier):
    def __init__(self, settings: EmailSettings) -> None:
        self._settings, self._sender = settings, getattr(settings, "from")
        self._server, self._domain = f"{settings.host}:{settings.port}", self._sender.partition("@")[2]
        self.recipients = list(settings.to)
        # Without a context, smtplib verifies no certificate.
        self._tls = None if settings.tls == TLS_NONE else ssl.create_default_context()
        pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
        self._page = pages.get_template("mail.html")

    def send(self, notice: Notice) -> Receipt:
        id = f"<{notice.message.id}@{self._domain}>"
        refused = self._deliver(self._compose(notice, id), notice.recipients) if notice.recipients else {}
        missed = {
            address: DeliveryError(
                f"{self._server} refused {address} ({code}).", retryable=code < 500 or code == _TOO_MANY_RECIPIENTS
            )
            for address, (code, _) in refused.items()
        }
        if missed and len(missed) == len(notice.recipients):
            raise max(missed.values(), key=lambda error: error.retryable)
        return Receipt(notice.thread or id, missed)

    def _compose(self, notice: Notice, id: str) -> EmailMessage:
        message, mail = notice.message, EmailMessage()
        # The library would decode a label that looks like an encoded word.
        mail["Subject"] = message.title.replace("=?", "= ?")
        mail["From"], mail["To"] = f"Askew <{self._sender}>", ", ".join(self.recipients)
        mail["Date"], mail["Message-ID"] = formatdate(notice.now / SECOND, usegmt=True), id
        mail["Auto-Submitted"], mail["X-Auto-Response-Suppress"] = "auto-generated", "All"
        if notice.thread:
            mail["In-Reply-To"] = mail["References"] = notice.thread
        picture, chart_id = notice.chart(_CHART_SECONDS), f"chart.{message.id}@{self._domain}"
        mail.set_content(message.body, cte="quoted-printable")
        page = self._page.render(message=message, picture=picture, chart_id=chart_id)
        mail.add_alternative(page, subtype="html", cte="quoted-printable")
        if picture and (html := mail.get_body(["html"])):
            html.add_related(
                picture.png, "image", "png", cid=f"<{chart_id}>", filename="chart.png", disposition="inline"
            )
        return mail

    def _deliver(self, mail: EmailMessage, recipients: Sequence[str]) -> Refusals:
        server = self._server
        try:
            return self._submit(mail, recipients)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 the server has hung up, and nobody has the message.
            return dict.fromkeys(recipients, (421, b"")) | error.recipients
        except smtplib.SMTPResponseException as error:
            hint = " Check `username` and `password`." if isinstance(error, smtplib.SMTPAuthenticationError) else ""
            raise DeliveryError(
                f"{server} answered {error.smtp_code}.{hint}", retryable=error.smtp_code < 500
            ) from None
        except smtplib.SMTPNotSupportedError as error:
            raise DeliveryError(f"{server}: {error} Check `tls`, `port` and `username`.", retryable=False) from None
        except ssl.SSLCertVerificationError as error:
            raise untrusted(server, error) from None
        except OSError as error:
            raise DeliveryError(f"Cannot reach {server} ({type(error).__name__}).", retryable=True) from None

    def _submit(self, mail: EmailMessage, recipients: Sequence[str]) -> Refusals:
        # Not `send_message`, which would put a > before any line that starts with "From".
        settings, own_name, content = self._settings, socket.gethostname(), mail.as_bytes(policy=policy.SMTP)
        if settings.tls == TLS_TLS:
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                settings.host, settings.port, own_name, timeout=_TIMEOUT_SECONDS, context=self._tls
            )
        else:
            server = smtplib.SMTP(settings.host, settings.port, own_name, timeout=_TIMEOUT_SECONDS)
        with closing(server):
            if settings.tls == TLS_STARTTLS:
                server.starttls(context=self._tls)
            if settings.username:
                server.login(settings.username, settings.password)
            if server.sock:
                server.sock.settimeout(_FINAL_REPLY_SECONDS)
            refused = server.sendmail(self._sender, list(recipients), content)
            # The message is taken by now, however the goodbye goes.
            with suppress(OSError):
                if server.sock:
                    server.sock.settimeout(_TIMEOUT_SECONDS)
                server.quit()
            return refused

"""Email, over SMTP."""

import smtplib
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate

from askew.v1.routing_pb2 import TLS_STARTTLS, TLS_TLS, EmailSettings
from askew_alerter.message import Message
from askew_alerter.notifiers.base import DeliveryError

_TIMEOUT_SECONDS = 30
# Giving up early on the reply to the message itself makes duplicates.
_FINAL_REPLY_SECONDS = 600
_TOO_MANY_RECIPIENTS = 552

Refusals = Mapping[str, tuple[int, bytes]]


class Email:
    pause_seconds = 0.0

    def __init__(self, settings: EmailSettings) -> None:
        self._settings, self._sender = settings, getattr(settings, "from")
        self.recipients: Sequence[str] = list(settings.to)

    def send(self, message: Message, recipients: Sequence[str]) -> None:
        server = f"{self._settings.host}:{self._settings.port}"
        try:
            refused = self._submit(self._compose(message), recipients)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 the server has hung up, and nobody has the message.
            hung_up = len(error.recipients) < len(recipients)
            refused = dict.fromkeys(recipients, (421, b"")) if hung_up else error.recipients
        except smtplib.SMTPResponseException as error:
            hint = " Check `username` and `password`." if isinstance(error, smtplib.SMTPAuthenticationError) else ""
            raise DeliveryError(
                f"{server} answered {error.smtp_code}.{hint}", retryable=error.smtp_code < 500
            ) from None
        except smtplib.SMTPNotSupportedError as error:
            raise DeliveryError(f"{server}: {error} Check `tls`, `port` and `username`.", retryable=False) from None
        except ssl.SSLCertVerificationError as error:
            raise DeliveryError(
                f"The certificate of {server} is not trusted: {error.verify_message}.", retryable=True
            ) from None
        except OSError as error:
            raise DeliveryError(f"Cannot reach {server} ({type(error).__name__}).", retryable=True) from None
        if refused:
            for_now = [address for address, (code, _) in refused.items() if code < 500 or code == _TOO_MANY_RECIPIENTS]
            codes = ", ".join(f"{address} ({code})" for address, (code, _) in refused.items())
            missed = for_now or list(refused)
            raise DeliveryError(
                f"{server} refused {codes}.",
                retryable=bool(for_now),
                missed=missed if len(missed) < len(self._settings.to) else (),
            )

    def _compose(self, message: Message) -> EmailMessage:
        mail = EmailMessage()
        # The library would decode a label that looks like an encoded word.
        mail["Subject"] = message.title.replace("=?", "= ?")
        mail["From"], mail["To"] = self._sender, ", ".join(self._settings.to)
        mail["Date"], mail["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        mail["Message-ID"] = f"<{message.id}@{self._sender.partition('@')[2]}>"
        mail.set_content(message.body, cte="quoted-printable")
        return mail

    def _submit(self, mail: EmailMessage, recipients: Sequence[str]) -> Refusals:
        settings, own_name = self._settings, socket.gethostname()
        # Without a context, smtplib verifies no certificate.
        if settings.tls == TLS_TLS:
            context = ssl.create_default_context()
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                settings.host, settings.port, own_name, timeout=_TIMEOUT_SECONDS, context=context
            )
        else:
            server = smtplib.SMTP(settings.host, settings.port, own_name, timeout=_TIMEOUT_SECONDS)
        with closing(server):
            if settings.tls == TLS_STARTTLS:
                server.starttls(context=ssl.create_default_context())
            if settings.username:
                server.login(settings.username, settings.password)
            if server.sock:
                server.sock.settimeout(_FINAL_REPLY_SECONDS)
            refused = server.send_message(mail, self._sender, recipients)
            # The message is taken by now, however the goodbye goes.
            with suppress(OSError):
                server.quit()
            return refused

"""TLS settings, as gRPC and the ssl module take them."""

import ssl
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Literal

import grpc

from askew.data.secrets import read_file, setting
from askew.errors import InvalidInput

File = str | PathLike[str] | None

_VARIABLES = {
    "ca": "ASKEW_TLS_CA_FILE",
    "cert": "ASKEW_TLS_CERT_FILE",
    "key": "ASKEW_TLS_KEY_FILE",
    "name": "ASKEW_TLS_NAME",
    "client_ca": "ASKEW_TLS_CLIENT_CA_FILE",
}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Paths of PEM files. Without `ca`, the public authorities are trusted."""

    ca: File = None
    # What this side shows, whether it listens or dials.
    cert: File = None
    key: File = None
    # What a server's certificate must name, in place of the host that is dialled.
    name: str | None = None
    # A server with this takes only callers whose certificate it signed.
    client_ca: File = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise InvalidInput(f"Set both {_VARIABLES['cert']} and {_VARIABLES['key']}, or neither.")
        # gRPC would say only that it cannot connect.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for field in ("ca", "client_ca"):
            self._trust(context, field)
        self._identify(context)

    def channel_credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self._read("ca"), self._read("key"), self._read("cert"))

    def server_credentials(self) -> grpc.ServerCredentials:
        pair = (self._read("key") or b"", self._read("cert") or b"")
        return grpc.ssl_server_credentials([pair], self._read("client_ca"), require_client_auth=bool(self.client_ca))

    def client_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self._trust(context, "ca"):
            context.load_default_certs()
        return self._identify(context)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self._trust(context, "client_ca"):
            context.verify_mode = ssl.CERT_REQUIRED
        return self._identify(context)

    def require_self_trust(self, host: str) -> None:
        """Shake hands with itself in memory. Services that could not would wait for each other for ever."""
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = self.client_context().wrap_bio(down, up, server_hostname=self.name or host.strip("[]"))
        server = self.server_context().wrap_bio(up, down, server_side=True)
        advice = {
            client: "Set ASKEW_TLS_CA_FILE to its authority's certificate, and ASKEW_TLS_NAME to a name that it holds.",
            server: "It must also be one for clients, signed by the authority in ASKEW_TLS_CLIENT_CA_FILE.",
        }
        for side in (client, server) * 3:
            try:
                with suppress(ssl.SSLWantReadError):
                    side.do_handshake()
            except ssl.SSLError as error:
                cause = (getattr(error, "verify_message", "") or error.reason).rstrip(".")
                raise InvalidInput(
                    f"The services would not accept the certificate in ASKEW_TLS_CERT_FILE: {cause}. {advice[side]}"
                ) from None

    def _read(self, field: str) -> bytes | None:
        path = getattr(self, field)
        return read_file(path, _VARIABLES[field]).encode() if path else None

    def _trust(self, context: ssl.SSLContext, field: str) -> bool:
        if not self._read(field):
            return False
        try:
            context.load_verify_locations(getattr(self, field))
        except ssl.SSLError:
            raise InvalidInput(f"The file that {_VARIABLES[field]} names holds no PEM certificate.") from None
        return True

    def _identify(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.cert and self._read("cert") and self._read("key"):
            try:
                # Without a password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(self.cert, self.key, password="")
            except ssl.SSLError:
                raise InvalidInput(
                    f"{_VARIABLES['cert']} and {_VARIABLES['key']} must name a PEM certificate and its own key, "
                    "without a passphrase."
                ) from None
        return context


def tls_from_environment() -> Tls | Literal[False] | None:
    """False is a choice to do without TLS, and None is no word on it."""
    mode, given = setting("ASKEW_TLS"), {field: setting(variable) or None for field, variable in _VARIABLES.items()}
    if mode not in ("", "on", "off"):
        raise InvalidInput("ASKEW_TLS must be on or off.")
    named = [_VARIABLES[field] for field, value in given.items() if value]
    if mode == "off" and named:
        raise InvalidInput(f"ASKEW_TLS is off, and yet {named[0]} is set. Unset one.")
    if mode == "off":
        return False
    return Tls(**given) if mode or named else None

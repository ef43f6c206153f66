"""What a listener asks of its callers, what a caller shows, and which of those are too weak for a network."""

from dataclasses import dataclass, field
from typing import Literal

from askew.data.hosts import is_loopback
from askew.data.secrets import secret
from askew.errors import InvalidInput
from askew.runtime.settings import split_address
from askew.runtime.tls import Tls, tls_from_environment
from askew.runtime.tokens import Role, Tokens, checked_token, tokens_of

_WITHOUT_TLS = "If the network is private, or something else encrypts it, set ASKEW_TLS=off."


class Gate:
    """The tokens and TLS of a listener. Making one for an address that they leave unsafe is an error."""

    def __init__(self, listen: str) -> None:
        self.tokens, tls = Tokens(), tls_from_environment()
        self.tls = tls or None
        if tls and not tls.cert:
            raise InvalidInput("To serve with TLS, set ASKEW_TLS_CERT_FILE and ASKEW_TLS_KEY_FILE too.")
        if _is_local(listen):
            return
        host = split_address(listen)[0]
        if not (self.tokens or (tls and tls.client_ca)):
            raise InvalidInput(
                f"Askew will not listen on {host} without credentials, since anyone who reached it could read and "
                "change everything. Run `askew tokens askew.env`, and set ASKEW_SECRETS_FILE=askew.env."
            )
        if tls is None:
            raise InvalidInput(
                f"Askew will not listen on {host} without TLS, since tokens would cross the network in the clear. "
                f"Set ASKEW_TLS_CERT_FILE and ASKEW_TLS_KEY_FILE. {_WITHOUT_TLS}"
            )


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    tls: Tls | Literal[False] | None
    is_service: bool = False

    @classmethod
    def of_service(cls) -> "Credentials":
        """A training worker on another machine only reads, so it may have just an ASKEW_TOKEN."""
        own = _first(Role.SERVICE)
        lent = "" if own else _users_token()
        return cls(own or lent, tls_from_environment(), is_service=not lent)

    @classmethod
    def of_user(cls, token: str | None = None, tls: Tls | bool | None = None) -> "Credentials":
        """Where the services' own settings are at hand, commands work with no more."""
        if token is None:
            token = _users_token() or _first(Role.ADMIN) or _first(Role.SERVICE)
        elif token:
            token = checked_token(token, "`token`")
        return cls(token, tls_from_environment() if tls is None else Tls() if tls is True else tls)

    def require_safe(self, address: str) -> None:
        if self.token and self.tls is None and not all(map(_is_local, address.split(","))):
            raise InvalidInput(
                f"The token would go to {address} in the clear. Set ASKEW_TLS_CA_FILE, or ASKEW_TLS=on for a "
                f"certificate from a public authority. {_WITHOUT_TLS}"
            )


def _users_token() -> str:
    token = secret("ASKEW_TOKEN")
    return token and checked_token(token, "ASKEW_TOKEN")


def _first(role: Role) -> str:
    return next(iter(tokens_of(role)), "")


def _is_local(address: str) -> bool:
    return is_loopback(split_address(address)[0].strip("[]"))

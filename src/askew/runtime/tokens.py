"""Tokens, and the role that each one gives."""

import hashlib
import hmac
import re
import secrets
from enum import StrEnum

from askew.data.secrets import secret
from askew.errors import AskewError, InvalidInput

_TOKEN = re.compile(r"[\w.~+/=-]{32,512}", re.ASCII)
_HOW_TO_SEND = "Set ASKEW_TOKEN, or send the header `Authorization: Bearer TOKEN`."


class Unauthenticated(AskewError):
    """The call had no token, or one that the service does not know."""


class PermissionDenied(AskewError):
    """The token is known, and its role does not allow the call."""


class Role(StrEnum):
    WRITE = "write"
    READ = "read"
    ADMIN = "admin"
    SERVICE = "service"

    @property
    def variable(self) -> str:
        return f"ASKEW_{self.name}_TOKENS"

    def covers(self, needed: "Role") -> bool:
        """
        >>> [role.value for role in Role if role.covers(Role.READ)]
        ['read', 'admin', 'service']
        """
        return self in (needed, Role.SERVICE) or (self is Role.ADMIN and needed is not Role.SERVICE)


class Tokens:
    """Those that a server takes. With none, it is false, and lets everyone do everything."""

    def __init__(self) -> None:
        # Digests are all of one length, so comparing them does not even tell a token's.
        self.roles: dict[bytes, Role] = {}
        for role in Role:
            for token in tokens_of(role):
                if (other := self.roles.setdefault(digest(token), role)) is not role:
                    raise InvalidInput(f"One token is in both {other.variable} and {role.variable}. Give each its own.")
        if self.roles and Role.SERVICE not in self.roles.values():
            raise InvalidInput(
                f"With tokens set, the services need one for each other. Set {Role.SERVICE.variable} too. "
                "`askew tokens` makes them all."
            )

    def __bool__(self) -> bool:
        return bool(self.roles)

    def role_of(self, token: str) -> Role | None:
        given, found = digest(token), None
        for known, role in self.roles.items():
            if hmac.compare_digest(known, given):
                found = role
        return found

    def require(self, authorization: str, needed: Role | None) -> Role:
        """Check an Authorization header. None asks for any known token."""
        if not self.roles:
            return Role.SERVICE
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated(f"This call needs a token{f' with the {needed} role' * bool(needed)}. {_HOW_TO_SEND}")
        if (role := self.role_of(token.strip())) is None:
            among = needed.variable if needed else "its tokens"
            raise Unauthenticated(f"The service does not know this token. Set ASKEW_TOKEN to one of {among}.")
        if needed and not role.covers(needed):
            raise PermissionDenied(
                f"This call needs the {needed} role, and the token has the {role} role. "
                f"Set ASKEW_TOKEN to one of {needed.variable}."
            )
        return role


def tokens_of(role: Role) -> list[str]:
    if text := secret(role.variable):
        return [checked_token(token, role.variable) for token in text.replace(",", " ").split() or [""]]
    return []


def checked_token(token: str, source: str) -> str:
    if not _TOKEN.fullmatch(token := token.strip()):
        raise InvalidInput(
            f"{source}: a token must be 32 to 512 letters, digits or any of -._~+/=. `askew tokens` makes good ones."
        )
    return token


def new_token(role: Role) -> str:
    """The start is only for people, and for scanners of leaked secrets."""
    return f"askew_{role}_{secrets.token_hex(24)}"


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()

"""Which hosts a secret may go to unencrypted."""

from contextlib import suppress
from ipaddress import ip_address


def is_loopback(host: str | None) -> bool:
    """What is no address is resolved as a name, and may lead anywhere.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "127.0.0.999", "127.0.0.1.example", None)]
    [True, True, True, False, False, False]
    """
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"

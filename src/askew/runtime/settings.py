"""Where the services are, and the settings that they take from the environment."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from askew.data.secrets import secret
from askew.data.time import parse_duration
from askew.errors import InvalidInput
from askew.runtime.cluster_settings import Cluster, cluster_from_environment

# In the order of their ports.
SERVICES = ("ingest", "modeler", "detector", "alerter")
# It is only their client. Ingest's HTTP port follows theirs, and then its own.
CONSOLE = "console"
PROCESSES = (*SERVICES, CONSOLE)
PORT_COUNT = len(SERVICES) + 2
DEFAULT_ADDRESS = "127.0.0.1:7700"


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise InvalidInput(f"{address!r} is not an address. Write HOST:PORT, such as {DEFAULT_ADDRESS}.")
    return match[1], int(match[2])


def address_of(service: str, base: str | None = None) -> str:
    """Find a service from ingest's address. The environment has a say only where the caller gives none."""
    if base is None and (own := os.environ.get(f"ASKEW_{service.upper()}_ADDRESS")):
        hosts = [split_address(one)[0] for one in own.split(",")]
        if len(hosts) > 1 and not all(re.fullmatch(r"[\d.]+", host) for host in hosts):
            raise InvalidInput(f"{own!r} lists several addresses, so each must be an IPv4 address and a port.")
        return own
    host, port = split_address(base or os.environ.get("ASKEW_ADDRESS") or DEFAULT_ADDRESS)
    return f"{host}:{port + (PORT_COUNT - 1 if service == CONSOLE else SERVICES.index(service))}"


def http_address(ingest: str) -> str:
    host, port = split_address(ingest)
    return f"{host}:{port + len(SERVICES)}"


def _duration(variable: str, default: str) -> int:
    try:
        return parse_duration(os.environ.get(variable) or default)
    except InvalidInput as error:
        raise InvalidInput(f"{variable}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What one service needs in order to start."""

    folder: Path
    listen: str
    config: Path | None = None
    # Ingest's address. Without it, the environment says where the other services are.
    peers: str | None = None
    cluster: Cluster | None = field(default_factory=cluster_from_environment)
    sample_retention: int = field(default_factory=lambda: _duration("ASKEW_SAMPLE_RETENTION", "400d"))
    score_retention: int = field(default_factory=lambda: _duration("ASKEW_SCORE_RETENTION", "30d"))
    finding_retention: int = field(default_factory=lambda: _duration("ASKEW_FINDING_RETENTION", "400d"))
    # JSON, which ingest reads.
    beacons: str = field(default_factory=lambda: secret("ASKEW_BEACONS"), repr=False)
    kafka: str = field(default_factory=lambda: secret("ASKEW_KAFKA"), repr=False)
    # The names, with commas between, by which the console may be reached besides localhost and IP addresses.
    console_hosts: str = field(default_factory=lambda: os.environ.get("ASKEW_CONSOLE_HOSTS", ""))

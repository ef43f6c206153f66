"""The settings that make a service a replica in a cluster."""

import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec

from askew.data.secrets import secret
from askew.errors import InvalidInput

MOST_PARTITIONS = 64


@dataclass(frozen=True, kw_only=True)
class Cluster:
    # These hold passwords.
    nats: str = field(repr=False)
    postgres: str = field(repr=False)
    # Begins the names of streams, buckets and schemas, so that several clusters can share servers.
    name: str = "askew"
    # How the other replicas reach this one, where the address that it listens on does not say.
    host: str = ""
    # These two count only when the cluster is first started.
    partitions: int = 4
    copies: int = 3
    # A monitor or rule with more groups than this is split, while there are detectors to take the parts.
    shard_groups: int = 20_000


def is_replica() -> bool:
    return bool(secret("ASKEW_NATS_URL"))


def cluster_from_environment() -> Cluster | None:
    nats, postgres = secret("ASKEW_NATS_URL"), secret("ASKEW_POSTGRES_URL")
    if not (nats or postgres):
        return None
    if not (nats and postgres):
        raise InvalidInput("A cluster needs both ASKEW_NATS_URL and ASKEW_POSTGRES_URL. Set the other, or neither.")
    if not all(re.fullmatch(r"(nats|tls)://\S+", url.strip()) for url in nats.split(",")):
        raise InvalidInput("ASKEW_NATS_URL must be like nats://HOST:4222, or several of those with commas between.")
    if not postgres.startswith(("postgresql://", "postgres://")):
        raise InvalidInput("ASKEW_POSTGRES_URL must be like postgresql://USER:PASSWORD@HOST/DATABASE.")
    if not re.fullmatch(r"[a-z][a-z\d]{0,29}", name := os.environ.get("ASKEW_CLUSTER_NAME") or Cluster.name):
        raise InvalidInput("ASKEW_CLUSTER_NAME must be a small letter, and up to 29 more of those or digits.")
    if not (find_spec("nats") and find_spec("psycopg")):
        raise InvalidInput("A cluster needs more packages. In Askew's folder, run: pip install '.[cluster]'")
    return Cluster(
        nats=nats,
        postgres=postgres,
        name=name,
        host=os.environ.get("ASKEW_REPLICA_HOST", ""),
        partitions=_count("ASKEW_PARTITIONS", Cluster.partitions, MOST_PARTITIONS),
        copies=_count("ASKEW_NATS_COPIES", Cluster.copies, 5),
        shard_groups=_count("ASKEW_SHARD_GROUPS", Cluster.shard_groups, 10**9),
    )


def _count(variable: str, default: int, most: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (re.fullmatch(r"[0-9]{1,10}", text) and 0 < int(text) <= most):
        raise InvalidInput(f"{variable} must be a whole number from 1 to {most:,}, and is {text!r}.")
    return int(text)

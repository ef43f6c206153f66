"""The keys of the detector's leases, and which of them count."""

import hashlib
from collections.abc import Mapping

from askew.v1.cluster_pb2 import Lease, UnitRecord

# Nobody owns it. Its offset says since when the log is kept for monitors and rules that no detector has heard of.
FLOOR = "floor"


def key_of(name: str, shard: int = 0) -> str:
    return f"{hashlib.sha256(name.encode()).hexdigest()[:24]}-{shard}"


def units_in(leases: Mapping[str, Lease]) -> dict[str, UnitRecord]:
    """A shard is split by storing its new half first. That half counts only once the old one has shrunk."""
    units = {}
    for key, lease in leases.items():
        if name := lease.unit.name:
            shard = lease.unit.shard
            parent = leases.get(key_of(name, shard - (1 << shard.bit_length() >> 1)), Lease())
            if not shard or parent.unit.shards > shard:
                units[key] = lease.unit
    return units

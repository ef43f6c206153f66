"""What `askew status` and `askew rollout status` say of a cluster's replicas."""

from collections.abc import Iterator, Sequence

from askew.data.words import counted
from askew.v1.cluster_pb2 import ReplicaStatus

_NAMED = 6


def replica_lines(replicas: Sequence[ReplicaStatus]) -> Iterator[str]:
    for replica in replicas:
        names = [
            f"{one.name} ({one.shard + 1} of {one.shards})" if one.shards > 1 else one.name for one in replica.shards
        ]
        more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
        partitions = f"{counted(len(replica.partitions), 'partition')} ({', '.join(map(str, replica.partitions))})"
        work = partitions if replica.partitions else ", ".join(names[:_NAMED]) + more
        yield f"Replica {replica.address}: {'. '.join(filter(None, (work, replica.problem))) or 'no work'}"


def version_lines(replicas: Sequence[ReplicaStatus], name: str) -> Iterator[str]:
    for replica in replicas:
        for one in replica.shards:
            if one.name == name:
                part = f" for shard {one.shard + 1} of {one.shards}" * (one.shards > 1)
                yield f"The detector at {replica.address} runs version {one.version}{part}."

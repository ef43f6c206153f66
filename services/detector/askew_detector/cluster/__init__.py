"""The detector as replicas: each monitor, rule or shard of one has one owner, and any replica takes any call."""

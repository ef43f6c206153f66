"""Ingest as replicas: each partition of the log has one owner, and any replica takes any call."""

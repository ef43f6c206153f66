"""Ingest: validation, series handles, the durable log and compressed history."""

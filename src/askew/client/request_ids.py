"""Ids by which a write that is sent again counts once."""

import secrets
import time


def new_request_id() -> str:
    """Later ids sort later, which spares ingest a search among those that it has stored."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(12)}"

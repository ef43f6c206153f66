"""Ids of findings and incidents."""

import hashlib
import json


def id_of(identity: object) -> str:
    """Give the same id to the same facts, so that a replay repeats it.

    >>> len(id_of(["cpu", 60]))
    24
    """
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]

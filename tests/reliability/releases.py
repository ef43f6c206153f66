"""What the fixture of a release's data folder holds, as its maker and its test both see it."""

import json
from pathlib import Path

import polars as pl

ARCHIVES = Path(__file__).parent / "data_folders"


def routing(webhook):
    return f"receivers: [{{name: chat, slack: {{webhook_url: '{webhook}'}}}}]\nroutes: [{{to: chat, group_wait: 0s}}]\n"


def holdings(stack):
    """Read everything back, as JSON. Only add to this what the archives that exist can answer."""
    client, rollout, status = stack.client, stack.client.rollout("cpu"), stack.detector_status()
    scores = stack.scores().select("timestamp", "host", "value", "status", "alert", pl.col("expected").round(3))
    held = {
        "samples": [sorted(stack.samples(metric).rows()) for metric in ("cpu_usage", "openCount")],
        "events": pl.concat(client.read_events("logins")).select("timestamp", "user", "action").rows(),
        "versions": [
            (one.version, one.state, one.sha256) for name in ("cpu", "takeover") for one in client.versions(name)
        ],
        "history": [(one.kind, one.version) for one in client.history("cpu")],
        "rollout": (rollout.version, rollout.companion, rollout.role),
        "open incidents": [one.open_incidents for one in status.monitors],
        "partial matches": [one.partial_matches for one in status.rules],
        "scores": scores.rows(),
        "findings": [(one.id, one.incident, one.kind, one.name, one.summary) for one in client.findings()],
        "alerts": sorted((one.incident, one.state, one.deliveries[0].first_sent) for one in client.alerts("all")),
        "silences": [(one.id, one.names, one.end, one.note) for one in client.silences()],
    }
    return json.loads(json.dumps(held, default=str))

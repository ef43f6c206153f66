"""What `askew apply` tells of the monitors that it has put in force."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from askew.cli.status import monitors_of
from askew.client import Client, deadline
from askew.data.selector import NAME_LABEL
from askew.data.time import WEEK, format_duration
from askew.errors import Unavailable, suggest
from askew.specs.monitors import is_trained
from askew.v1.modeler_pb2 import MonitorInfo
from askew.v1.spec_pb2 import MonitorSpec

# Listing labels goes through every series, and `apply` does not need ingest.
_LOOKING_SECONDS = 2


def advice(client: Client, new: Collection[str]) -> Iterator[str]:
    monitors = monitors_of(client.connection)
    yield from (_false_alarms(one) for one in monitors if is_trained(one.spec))
    absent: list[str] = []
    with suppress(Unavailable), deadline(_LOOKING_SECONDS):
        for spec in (one.spec for one in monitors if one.spec.name in new):
            absent += _absent_labels(client, spec)
    yield from absent


def _false_alarms(monitor: MonitorInfo) -> str:
    every, groups = monitor.spec.false_alarm_every.ToNanoseconds(), monitor.group_count
    text = f"{monitor.spec.name}: expect one false alarm every {format_duration(every)} in each group"
    if groups > 1:
        text += f", or {WEEK / every * groups:,.3g} a week over its {groups:,} groups"
        text += f". About one every {format_duration(every)} will be critical"
    return f"{text}.{' Its checks add their own.' * bool(monitor.spec.checks)}"


def _absent_labels(client: Client, spec: MonitorSpec) -> Iterator[str]:
    """A misspelt label puts all series in one group, which would otherwise come to light at the first training."""
    # For events and formulas, `metric` is only a title.
    metrics = client.metrics(spec.metric, detailed=True) if spec.by and not (spec.events or spec.inputs) else []
    labels = sorted({label.name for metric in metrics for label in metric.labels or ()})
    for name in spec.by if metrics else ():
        if name not in (*labels, NAME_LABEL):
            yield f"{spec.name}: no series of {spec.metric} has the `by` label {name!r} yet. {suggest(name, labels)}"

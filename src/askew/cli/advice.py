"""What `askew apply` tells of the monitors that it has put in force."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from askew.cli.absent_labels import absent_labels
from askew.cli.status import monitors_of
from askew.client import Client
from askew.data.time import WEEK, format_duration
from askew.errors import Unavailable
from askew.specs.monitors import is_trained
from askew.v1.modeler_pb2 import MonitorInfo


def advice(client: Client, new: Collection[str]) -> Iterator[str]:
    """The file is in force already, so a service that has dropped out since is no failure."""
    with suppress(Unavailable):
        monitors = monitors_of(client.connection)
        yield from (_false_alarms(one) for one in monitors if is_trained(one.spec))
        yield from absent_labels(client.connection, (one.spec for one in monitors if one.spec.name in new))


def _false_alarms(monitor: MonitorInfo) -> str:
    every, groups = monitor.spec.false_alarm_every.ToNanoseconds(), monitor.group_count
    text = f"{monitor.spec.name}: expect one false alarm every {format_duration(every)} in each group"
    if groups > 1:
        text += f", or {WEEK / every * groups:,.3g} a week over its {groups:,} groups"
        text += f". About one every {format_duration(every)} will be critical"
    return f"{text}.{' Its checks add their own.' * bool(monitor.spec.checks)}"

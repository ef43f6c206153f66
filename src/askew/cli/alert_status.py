"""The alerter's part of `askew status`."""

from collections.abc import Iterator

from askew.cli.common import lines_joined
from askew.client.connection import Connection
from askew.v1.alerter_pb2 import GetAlerterStatusRequest


def alerter_lines(link: Connection) -> Iterator[str]:
    status = link.call("alerter", link.alerter.GetAlerterStatus, GetAlerterStatusRequest())
    for one in status.receivers:
        counts = [f"{one.sent:,} sent", f"{one.waiting:,} waiting", f"{one.failed + one.failed_messages:,} failed"]
        counts += [f"{count:,} {state}" for state, count in (("held", one.held), ("skipped", one.skipped)) if count]
        yield f"{one.name}: {', '.join(counts)}. {one.last_error}".rstrip()
    if not status.receivers:
        yield "No receivers, so nobody is told."
    if any(one.failed or one.failed_messages for one in status.receivers):
        yield "`askew alerts --failed` lists what failed."
    yield from map(lines_joined, (*status.holds, *status.troubles))

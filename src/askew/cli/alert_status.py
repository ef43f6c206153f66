"""The alerter's part of `askew status`."""

from collections.abc import Iterator

from askew.client.connection import Connection
from askew.v1.alerter_pb2 import GetAlerterStatusRequest


def alerter_lines(link: Connection) -> Iterator[str]:
    receivers = link.call("alerter", link.alerter.GetAlerterStatus, GetAlerterStatusRequest()).receivers
    for one in receivers:
        counts = f"{one.sent:,} sent, {one.waiting:,} waiting, {one.failed:,} failed"
        yield f"{one.name}: {counts}. {one.last_error}".rstrip()
    if not receivers:
        yield "No receivers, so nobody is told."

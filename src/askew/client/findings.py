"""The client's calls for findings, stored or new."""

from collections.abc import Iterator
from typing import Any

from askew.client.connection import Connection
from askew.client.results import Finding
from askew.client.times import When, stamps_for
from askew.errors import InvalidInput, Unavailable
from askew.v1 import detector_pb2


class FindingCalls:
    connection: Connection

    def findings(self, monitor: str = "", *, since: When | None = None) -> Iterator[Finding]:
        """Give the findings that are kept, in the order in which they were made."""
        request = detector_pb2.ListFindingsRequest(monitor=monitor, **stamps_for(self.connection, monitor, since=since))
        yield from stored_findings(self.connection, request)

    def watch_findings(self, monitor: str = "", *, after: str | None = None) -> Iterator[Finding]:
        """Give each finding made from this call on, or after a finding's `cursor`. Restarts lose and repeat none.

        `after="start"` begins with the oldest that is kept.
        """
        request = detector_pb2.WatchFindingsRequest(monitor=monitor)
        if after is not None:
            request.store_id, _, sequence = after.rpartition(":")
            if after != "start" and not (request.store_id and sequence.isdecimal() and len(sequence) < 19):
                raise InvalidInput(f'{after!r} is not a cursor. Pass a finding\'s `cursor`, or "start".')
            request.after_sequence = 0 if after == "start" else int(sequence)
        return self._watch(request, self._open_watch(request))

    def _open_watch(self, request: detector_pb2.WatchFindingsRequest) -> Iterator[detector_pb2.WatchFindingsResponse]:
        replies = self.connection.stream("detector", self.connection.detector.WatchFindings, request, endless=True)
        greeting = next(replies)
        request.after_sequence, request.store_id = greeting.after_sequence, greeting.store_id
        return replies

    def _watch(self, request: detector_pb2.WatchFindingsRequest, replies: Iterator[Any]) -> Iterator[Finding]:
        while True:
            try:
                for reply in replies:
                    for finding, request.after_sequence in zip(reply.findings, reply.sequences, strict=True):
                        yield Finding.decode(finding, f"{request.store_id}:{request.after_sequence}")
            except Unavailable:
                pass
            replies = self._open_watch(request)


def stored_findings(link: Connection, request: detector_pb2.ListFindingsRequest) -> Iterator[Finding]:
    for page in link.pages("detector", link.detector.ListFindings, request):
        yield from map(Finding.decode, page.findings)

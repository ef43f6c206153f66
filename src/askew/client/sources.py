"""The calls that look at what has arrived."""

from askew.client.connection import Connection
from askew.client.source_results import Metric, Stream
from askew.data.selector import selector_for
from askew.errors import NotFound, suggest
from askew.v1.ingest_pb2 import ListMetricsRequest, ListStreamsRequest


class SourceCalls:
    connection: Connection

    def metrics(self, selector: str = "*", *, detailed: bool = False) -> list[Metric]:
        """List the stored metrics that a selector takes, in order of name."""
        link, request = self.connection, ListMetricsRequest(metric=selector, detailed=detailed)
        replies = link.stream("ingest", link.ingest.ListMetrics, request)
        return [Metric.decode(one) for reply in replies for one in reply.metrics]

    def streams(self, *, detailed: bool = False) -> list[Stream]:
        """List the stored streams of events, in order of name."""
        return self._streams(ListStreamsRequest(detailed=detailed))

    def describe_metric(self, name: str) -> Metric:
        """Give one metric's labels, type and pace. The name is taken as it is, and never as a selector."""
        if name and (found := self.metrics(selector_for(name), detailed=True)):
            return found[0]
        raise NotFound(f"No samples of {name!r} are stored. {suggest(name, [one.name for one in self.metrics()])}")

    def describe_stream(self, name: str) -> Stream:
        """Give one stream's fields and pace."""
        if name and (found := self._streams(ListStreamsRequest(stream=name, detailed=True))):
            return found[0]
        raise NotFound(f"No events of {name!r} are stored. {suggest(name, [one.name for one in self.streams()])}")

    def _streams(self, request: ListStreamsRequest) -> list[Stream]:
        replies = self.connection.stream("ingest", self.connection.ingest.ListStreams, request)
        return [Stream.decode(one) for reply in replies for one in reply.streams]

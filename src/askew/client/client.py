"""One object for all four services."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from askew.client.alerts import AlertCalls
from askew.client.arguments import checked
from askew.client.buffer import BufferCalls
from askew.client.configs import ConfigCalls
from askew.client.connection import Connection
from askew.client.feedback import FeedbackCalls
from askew.client.results import Judgement, RefusedRowsWarning, WriteResult
from askew.client.sources import SourceCalls
from askew.client.times import When, stamps, stamps_for
from askew.data.time import parse_time, stamp
from askew.errors import InvalidInput
from askew.runtime.rpc import CALL_SECONDS
from askew.runtime.security import Credentials
from askew.runtime.tls import Tls
from askew.v1 import detector_pb2, ingest_pb2, modeler_pb2

if TYPE_CHECKING:
    import polars as pl

    from askew.client.writing import SampleWriter


@checked
class Client(AlertCalls, BufferCalls, ConfigCalls, FeedbackCalls, SourceCalls):
    """`address` is ingest's, and the other services are on the next ports. Threads may share a client.

    A call that finds its service down or overloaded is repeated for `retry_seconds`, then raises Unavailable.
    Without `token` and `tls`, ASKEW_TOKEN and the ASKEW_TLS settings count.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | bool | None = None,
        retry_seconds: float = 10,
        timeout: float = CALL_SECONDS,
    ) -> None:
        self.connection = Connection(address, retry_seconds, Credentials.of_user(token, tls), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def write_samples(
        self, frame: Any, *, backfill: bool = False, complete_until: When | None = None, timezone: str = "UTC"
    ) -> WriteResult:
        """Store the columns timestamp, metric and value; any others are labels. Returns once the rows are durable.

        Refused rows do not keep the others out. They are listed in the result, and raise a RefusedRowsWarning.
        """
        until = None if complete_until is None else parse_time(complete_until, timezone)
        return _warned(self._writer.write(frame, backfill=backfill, complete_until=until, timezone=timezone))

    def write_events(
        self,
        stream: str,
        frame: Any,
        *,
        backfill: bool = False,
        complete_until: When | None = None,
        timezone: str = "UTC",
        key: str | None = None,
        request_id: str | None = None,
    ) -> WriteResult:
        """Store the column timestamp; any others are fields. Returns once the rows are durable.

        An event counts once for each value of the field `key`, and a frame once for each `request_id`.
        With no rows, this only says that the stream is complete.
        """
        from askew.client.events import write_events

        until = None if complete_until is None else parse_time(complete_until, timezone)
        return _warned(write_events(self.connection, stream, frame, backfill, until, timezone, key, request_id))

    def read_events(
        self, stream: str, *, start: When | None = None, end: When | None = None
    ) -> Iterator["pl.DataFrame"]:
        """Give a stream's stored events in [start, end), oldest first, as polars frames with every field as text."""
        from askew.client.events import event_frames

        return event_frames(
            self.connection, ingest_pb2.ReadEventsRequest(stream=stream, **stamps(start=start, end=end))
        )

    def complete(self, metric: str, until: When, *, timezone: str = "UTC") -> None:
        """Close a metric's windows that end by `until`, without writing any rows."""
        request = ingest_pb2.WriteSamplesRequest(
            complete_until=stamp(parse_time(until, timezone)), complete_metrics=[metric]
        )
        self.connection.call("ingest", self.connection.ingest.WriteSamples, request)

    def read_samples(
        self, metric: str, *, start: When | None = None, end: When | None = None
    ) -> Iterator["pl.DataFrame"]:
        """Give a metric's stored samples in [start, end) as polars frames with one schema."""
        from askew.client.reading import sample_frames

        return sample_frames(
            self.connection, ingest_pb2.ReadSamplesRequest(metric=metric, **stamps(start=start, end=end))
        )

    def read_scores(
        self, monitor: str, *, start: When | None = None, end: When | None = None
    ) -> Iterator["pl.DataFrame"]:
        """Give a monitor's closed windows that start in [start, end) as polars frames with the columns of `detect`."""
        from askew.client.reading import score_frames

        span = stamps_for(self.connection, monitor, start=start, end=end)
        return score_frames(self.connection, detector_pb2.ReadScoresRequest(monitor=monitor, **span))

    def forecast(
        self, monitor: str, horizon: int, labels: Mapping[str, str] | None = None, *, probability: float | None = None
    ) -> "pl.DataFrame":
        """Forecast the next windows of the groups that have these labels, with the columns of `askew.forecast`."""
        from askew.client.reading import forecast_frame

        if not 0 < horizon < 1 << 31:
            raise InvalidInput(f"The horizon is a count of windows, not {horizon}.")
        request = modeler_pb2.ForecastRequest(monitor=monitor, labels=labels, horizon=horizon, probability=probability)
        return forecast_frame(self.connection, request)

    def score(
        self,
        monitor: str,
        labels: Mapping[str, str] | None = None,
        *,
        drivers: Mapping[str, float | Sequence[float]] | None = None,
        value: float | None = None,
        time: When | None = None,
    ) -> Judgement:
        """Ask what the live version expects. A driver is one steady value, or its latest windows, oldest first."""
        request = detector_pb2.ScoreRequest(
            monitor=monitor, labels=labels, value=value, **stamps_for(self.connection, monitor, time=time)
        )
        for name, given in (drivers or {}).items():
            request.drivers[name].values.extend(given if hasattr(given, "__len__") else [given])  # type: ignore[arg-type]
        reply = self.connection.call("detector", self.connection.detector.Score, request)
        return Judgement.decode(reply.judgement, reply.version)

    @cached_property
    def _writer(self) -> "SampleWriter":
        # Polars is loaded only by programs that write.
        from askew.client.writing import SampleWriter

        return SampleWriter(self.connection)


def _warned(result: WriteResult) -> WriteResult:
    if result.refusals:
        warnings.warn(result.explain_refusals(), RefusedRowsWarning, stacklevel=4)
    return result

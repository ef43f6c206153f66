"""One object for all four services."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from askew.client.alerts import AlertCalls
from askew.client.arguments import checked
from askew.client.buffer import BufferCalls
from askew.client.comparison import Backtest, Preview, Shadows
from askew.client.connection import Connection
from askew.client.jobs import JobCalls
from askew.client.results import Feedback, Finding, Judgement, RefusedRowsWarning, WriteResult
from askew.client.sources import SourceCalls
from askew.client.versions import POLL_SECONDS, actor
from askew.data.enums import number_of
from askew.data.time import parse_time, stamp
from askew.errors import InvalidInput, NotFound, NotReady, Unavailable
from askew.runtime.rpc import CALL_SECONDS
from askew.runtime.security import Credentials
from askew.runtime.tls import Tls
from askew.v1 import detector_pb2, feedback_pb2, ingest_pb2, modeler_pb2

if TYPE_CHECKING:
    import polars as pl

    from askew.client.writing import SampleWriter
    from askew.v1.config_pb2 import Config

When = str | date

# The first rule on a machine waits for its kernels to be compiled.
_RULE_SECONDS = 180
_MONITOR_SECONDS = 10


@checked
class Client(AlertCalls, BufferCalls, JobCalls, SourceCalls):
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
        self.connection = Connection(address, retry_seconds, timeout, Credentials.of_user(token, tls))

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
            self.connection, ingest_pb2.ReadEventsRequest(stream=stream, **_stamps(start=start, end=end))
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
            self.connection, ingest_pb2.ReadSamplesRequest(metric=metric, **_stamps(start=start, end=end))
        )

    def read_scores(
        self, monitor: str, *, start: When | None = None, end: When | None = None
    ) -> Iterator["pl.DataFrame"]:
        """Give a monitor's closed windows that start in [start, end) as polars frames with the columns of `detect`."""
        from askew.client.reading import score_frames

        return score_frames(
            self.connection,
            detector_pb2.ReadScoresRequest(monitor=monitor, **self._stamps_for(monitor, start=start, end=end)),
        )

    def apply(self, path: str | PathLike[str]) -> dict[str, list[str]]:
        """Put an askew.yml in force, and say which monitors and rules were added, changed, removed and unchanged.

        Unless the detector is down, its rules and new monitors judge whatever is written after this returns.
        """
        from askew.specs.load import load_config

        config, link = load_config(Path(path)), self.connection
        # Asked first, so that half of the file is not applied while the modeler is down.
        link.patiently("modeler", link.peers["modeler"].require_ready)
        self._apply_routing(config)
        reply = link.call(
            "modeler",
            link.modeler.ApplyMonitors,
            modeler_pb2.ApplyMonitorsRequest(monitors=config.monitors, rules=config.rules, actor=actor()),
        )
        for name in sorted({rule.name for rule in config.rules}.difference(reply.unchanged)):
            number = [one.version for one in self.history(name) if one.kind == "apply"][-1]
            if number and self._await_live(name, number, _RULE_SECONDS).state == "pending":
                break
        self._await_monitors({spec.name for spec in config.monitors}.intersection(reply.added))
        return _by_change(reply)

    def _await_monitors(self, names: set[str]) -> None:
        link, deadline = self.connection, time.monotonic() + _MONITOR_SECONDS
        with suppress(Unavailable), link.peers["detector"].errors():
            while names and (left := deadline - time.monotonic()) > 0:
                status = link.detector.GetDetectorStatus(detector_pb2.GetDetectorStatusRequest(), timeout=left)
                if names := names - {one.name for one in status.monitors}:
                    time.sleep(POLL_SECONDS)

    def preview(self, path: str | PathLike[str]) -> Preview:
        """Say what `apply` would change, and backtest the monitors and rules that it would add or change."""
        config, changes = self._dry_run(path)
        preview = Preview(changes, [], {})
        requests = [modeler_pb2.BacktestRequest(monitor=spec.name, spec=spec) for spec in config.monitors]
        requests += [modeler_pb2.BacktestRequest(monitor=rule.name, rule=rule) for rule in config.rules]
        for request in requests:
            if request.monitor not in changes["unchanged"]:
                try:
                    preview.backtests.append(self._backtest(request))
                except (InvalidInput, NotFound, NotReady) as error:
                    preview.untested[request.monitor] = str(error)
        return preview

    def shadow_changes(self, path: str | PathLike[str]) -> Shadows:
        """Run each monitor and rule that a file changes as a shadow. A later `apply` of it puts those in force."""
        (config, changes), link = self._dry_run(path), self.connection
        shadows = Shadows([], {name: f"It would be {how}." for how in ("added", "removed") for name in changes[how]})
        monitors, rules = {spec.name: spec for spec in config.monitors}, {rule.name: rule for rule in config.rules}
        for name in changes["changed"]:
            try:
                if name in rules:
                    request = modeler_pb2.ProposeRuleRequest(rule=rules[name], actor=actor())
                    number = link.call("modeler", link.modeler.ProposeRule, request).version.version
                else:
                    job = self._submit(modeler_pb2.TrainRequest(monitor=name, spec=monitors[name]))
                    number = self.follow_job(job.id).version
                shadows.started.append(self.shadow(name, number))
            except (InvalidInput, NotFound, NotReady) as error:
                shadows.skipped[name] = str(error)
        return shadows

    def _dry_run(self, path: str | PathLike[str]) -> tuple["Config", dict[str, list[str]]]:
        from askew.specs.load import load_config

        config, link = load_config(Path(path)), self.connection
        request = modeler_pb2.ApplyMonitorsRequest(monitors=config.monitors, rules=config.rules, dry_run=True)
        return config, _by_change(link.call("modeler", link.modeler.ApplyMonitors, request))

    def backtest(self, monitor: str, version: int | None = None, *, since: When | None = None) -> Backtest:
        """Replay stored history with a version, and with the live one. Nothing is sent."""
        number = 0 if version is None else self.version(monitor, version).version
        span = self._stamps_for(monitor, since=since)
        return self._backtest(modeler_pb2.BacktestRequest(monitor=monitor, version=number, **span))

    def _backtest(self, request: modeler_pb2.BacktestRequest) -> Backtest:
        link = self.connection
        return Backtest.decode(request.monitor, list(link.stream("modeler", link.modeler.Backtest, request)))

    def forecast(
        self, monitor: str, horizon: int, labels: Mapping[str, str] | None = None, *, probability: float | None = None
    ) -> "pl.DataFrame":
        """Forecast the next windows of the groups that have these labels, with the columns of `askew.forecast`."""
        from askew.client.reading import forecast_frame

        if not isinstance(horizon, int) or not 0 < horizon < 1 << 31:
            raise InvalidInput(f"The horizon is a count of windows, not {horizon!r}.")
        request = modeler_pb2.ForecastRequest(monitor=monitor, labels=labels, horizon=horizon, probability=probability)
        return forecast_frame(self.connection, request)

    def mark(self, incident: str, kind: str, *, note: str = "") -> Feedback:
        """Say that an incident or match was `real` or `false`, or `accept` its level. The start of its id is enough."""
        findings = [finding for finding in self.findings() if finding.incident.startswith(incident)]
        if len({finding.incident for finding in findings}) != 1:
            count = "More than one incident's" if findings else "No incident's"
            raise NotFound(f"{count} id starts with {incident!r}. `askew findings` shows them.")
        last = findings[-1]
        if last.cause not in ("anomaly", "rule"):
            raise InvalidInput("That incident is about the feed, which no training can change.")
        # A match includes its last event, whose time may be finer than a datetime.
        ends = {"resolved": parse_time(last.time), "match": parse_time(last.time) + 1000}
        end = ends.get(last.kind) or max(time.time_ns(), parse_time(last.time))
        feedback = feedback_pb2.Feedback(
            monitor=last.name,
            labels=last.labels,
            incident=last.incident,
            note=note,
            end=stamp(end),
            **_stamps(start=last.start),
        )
        return self._add_feedback(feedback, kind)

    def strike(
        self, monitor: str, start: When, end: When, labels: Mapping[str, str] | None = None, *, note: str = ""
    ) -> Feedback:
        """Have a monitor train as if [start, end) had no samples, in the groups that have these labels."""
        span = self._stamps_for(monitor, start=start, end=end)
        return self._add_feedback(feedback_pb2.Feedback(monitor=monitor, labels=labels, note=note, **span), "strike")

    def feedback(self, monitor: str) -> list[Feedback]:
        link = self.connection
        pages = link.pages("modeler", link.modeler.ListFeedback, modeler_pb2.ListFeedbackRequest(monitor=monitor))
        return [Feedback.decode(one) for page in pages for one in page.feedback]

    def remove_feedback(self, monitor: str, id: int) -> None:
        if id < 0:
            raise NotFound(f"{monitor} has no feedback {id}.")
        link = self.connection
        link.call("modeler", link.modeler.RemoveFeedback, modeler_pb2.RemoveFeedbackRequest(monitor=monitor, id=id))

    def _add_feedback(self, feedback: feedback_pb2.Feedback, kind: str) -> Feedback:
        link = self.connection
        feedback.kind = feedback_pb2.FeedbackKind.ValueType(number_of(feedback_pb2.FeedbackKind.DESCRIPTOR, kind))
        return Feedback.decode(
            link.call("modeler", link.modeler.AddFeedback, modeler_pb2.AddFeedbackRequest(feedback=feedback)).feedback
        )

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
            monitor=monitor, labels=labels, value=value, **self._stamps_for(monitor, time=time)
        )
        for name, given in (drivers or {}).items():
            request.drivers[name].values.extend(given if hasattr(given, "__len__") else [given])  # type: ignore[arg-type]
        reply = self.connection.call("detector", self.connection.detector.Score, request)
        return Judgement.decode(reply.judgement, reply.version)

    def findings(self, monitor: str = "", *, since: When | None = None) -> Iterator[Finding]:
        """Give the findings that are kept, in the order in which they were made."""
        request = detector_pb2.ListFindingsRequest(monitor=monitor, **self._stamps_for(monitor, since=since))
        yield from self._findings(request)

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

    def _stamps_for(self, monitor: str, **times: When | None) -> dict[str, Any]:
        """Read a time with no offset in the monitor's zone."""
        given = [when for when in times.values() if when is not None]
        if not monitor or all(getattr(when, "tzinfo", None) for when in given):
            return _stamps(**times)
        link = self.connection
        status = link.call("detector", link.detector.GetDetectorStatus, detector_pb2.GetDetectorStatusRequest())
        zones = {one.name: one.timezone for one in status.monitors} | {one.name: one.timezone for one in status.rules}
        return _stamps(zones.get(monitor, "UTC"), **times)

    @cached_property
    def _writer(self) -> "SampleWriter":
        # Polars is loaded only by programs that write.
        from askew.client.writing import SampleWriter

        return SampleWriter(self.connection)


def _by_change(reply: modeler_pb2.ApplyMonitorsResponse) -> dict[str, list[str]]:
    return {field.name: list(getattr(reply, field.name)) for field in reply.DESCRIPTOR.fields}


def _warned(result: WriteResult) -> WriteResult:
    if result.refusals:
        warnings.warn(result.explain_refusals(), RefusedRowsWarning, stacklevel=4)
    return result


def _stamps(timezone: str = "UTC", /, **times: When | None) -> dict[str, Any]:
    return {name: stamp(parse_time(when, timezone)) for name, when in times.items() if when is not None}

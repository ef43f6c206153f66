"""The client's calls that tell a monitor what people know."""

import time
from collections.abc import Mapping

from askew.client.findings import FindingCalls
from askew.client.results import Feedback
from askew.client.times import When, stamps, stamps_for
from askew.data.enums import number_of
from askew.data.time import parse_time, stamp
from askew.errors import InvalidInput, NotFound
from askew.v1 import feedback_pb2, modeler_pb2


class FeedbackCalls(FindingCalls):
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
            **stamps(start=last.start),
        )
        return self._add_feedback(feedback, kind)

    def strike(
        self, monitor: str, start: When, end: When, labels: Mapping[str, str] | None = None, *, note: str = ""
    ) -> Feedback:
        """Have a monitor train as if [start, end) had no samples, in the groups that have these labels."""
        span = stamps_for(self.connection, monitor, start=start, end=end)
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

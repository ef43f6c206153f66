"""What people have said about each monitor's past."""

import sqlalchemy as sa

from askew.data.time import EARLIEST, LATEST, stamp, time_or
from askew.errors import InvalidInput, NotFound, suggest
from askew.runtime.database import Database
from askew.specs.problems import require_known_enums
from askew.v1.feedback_pb2 import FEEDBACK_KIND_FALSE, FEEDBACK_KIND_REAL, Feedback
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.schema import FEEDBACK

_LONGEST_NOTE = 1000


class FeedbackStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, given: Feedback, spec: MonitorSpec | RuleSpec) -> Feedback:
        """Sending the same feedback again stores it once."""
        require_known_enums(given)
        start, end = time_or(given, "start", LATEST), time_or(given, "end", EARLIEST)
        if not given.kind or start >= end or len(given.note) > _LONGEST_NOTE:
            raise InvalidInput(
                f"Feedback needs a kind, a start before its end, and a note of up to {_LONGEST_NOTE:,} characters."
            )
        if isinstance(spec, RuleSpec) and given.kind not in (FEEDBACK_KIND_REAL, FEEDBACK_KIND_FALSE):
            raise InvalidInput("A match of a rule can be marked real or false. The rule learns nothing from the past.")
        for name in given.labels:
            if name not in spec.by:
                raise InvalidInput(f"{spec.name} is not grouped by {name!r}. {suggest(name, spec.by)}")
        feedback = Feedback()
        feedback.CopyFrom(given)
        feedback.ClearField("id")
        # An incident is of one group. A label that it lacks is empty there, and does not stand for any value.
        feedback.labels.update({name: "" for name in spec.by if given.incident and name not in given.labels})
        feedback.start.CopyFrom(stamp(start))
        feedback.end.CopyFrom(stamp(end))
        row = {
            "monitor": spec.name,
            "incident": feedback.incident,
            "data": feedback.SerializeToString(deterministic=True),
        }
        replaced = FEEDBACK.c.incident == row["incident"] if feedback.incident else FEEDBACK.c.data == row["data"]
        with self._database.write() as connection:
            connection.execute(FEEDBACK.delete().where(FEEDBACK.c.monitor == spec.name, replaced))
            feedback.id = connection.execute(FEEDBACK.insert().returning(FEEDBACK.c.id), row).scalar_one()
        return feedback

    def monitors(self) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(sa.select(FEEDBACK.c.monitor).distinct()))

    def of(self, monitor: str, after: int = 0, most: int | None = None) -> list[Feedback]:
        query = FEEDBACK.select().where(FEEDBACK.c.monitor == monitor, FEEDBACK.c.id > after).order_by(FEEDBACK.c.id)
        with self._database.read() as connection:
            rows = connection.execute(query.limit(most)).all()
        found = [Feedback.FromString(row.data) for row in rows]
        for feedback, row in zip(found, rows, strict=True):
            feedback.id = row.id
        return found

    def remove(self, monitor: str, feedback_id: int) -> None:
        with self._database.write() as connection:
            if not connection.execute(
                FEEDBACK.delete().filter_by(monitor=monitor, id=min(feedback_id, 1 << 62))
            ).rowcount:
                raise NotFound(
                    f"{monitor} has no feedback {feedback_id}. `askew feedback list {monitor}` shows what it has."
                )

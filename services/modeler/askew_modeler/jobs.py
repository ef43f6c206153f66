"""The queue of training jobs. All of its state is in the store, so whichever modeler is in charge can go on with it."""

import threading
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from askew.data.time import stamp
from askew.errors import AskewError, InvalidInput, NotFound
from askew.runtime.database import Database
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import Job
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.records import ASKEW, LONGEST_ACTOR
from askew_modeler.schema import JOBS

UNFINISHED = (pb.JOB_STATE_QUEUED, pb.JOB_STATE_RUNNING)
MOST_TRIES = 3

_KEPT_JOBS = 10_000
_TIMES = ("create_time", "start_time", "end_time")


class Interrupted(AskewError):
    """The job was cancelled, or another modeler has taken it over."""


class Jobs:
    def __init__(self, database: Database, clock: Callable[[], int]) -> None:
        self._database, self._clock = database, clock
        self.wake = threading.Event()

    def submit(
        self, monitor: str, cause: pb.JobCause.ValueType, actor: str = ASKEW, spec: MonitorSpec | None = None
    ) -> Job:
        key = {"monitor": monitor, "cause": cause, "spec": spec.SerializeToString(deterministic=True) if spec else b""}
        # A running job may have read its history already, which is too early for anyone who asks now.
        states = UNFINISHED if cause == pb.JOB_CAUSE_SCHEDULE else (pb.JOB_STATE_QUEUED,)
        waiting = JOBS.select().filter_by(**key).where(JOBS.c.state.in_(states))
        with self._database.write() as connection:
            if (row := connection.execute(waiting).first()) is None:
                new = {"state": pb.JOB_STATE_QUEUED, "actor": actor[:LONGEST_ACTOR], "create_time": self._clock()}
                row = connection.execute(JOBS.insert().values(key | new).returning(JOBS)).one()
            connection.execute(JOBS.delete().where(JOBS.c.id <= row.id - _KEPT_JOBS, JOBS.c.state.not_in(UNFINISHED)))
        self.wake.set()
        return _job_of(row)

    def get(self, job_id: int) -> Job:
        with self._database.read() as connection:
            row = connection.execute(JOBS.select().filter_by(id=min(job_id, 1 << 62))).first()
        if row is None:
            raise NotFound(f"There is no training job {job_id}. `askew jobs list` shows those there are.")
        return _job_of(row)

    def before(self, job_id: int, most: int, monitor: str) -> list[Job]:
        """List them newest first. 0 and an empty name mean no bound."""
        query = JOBS.select().where(JOBS.c.id < (job_id or 1 << 62)).order_by(JOBS.c.id.desc()).limit(most)
        with self._database.read() as connection:
            return [_job_of(row) for row in connection.execute(query.filter_by(monitor=monitor) if monitor else query)]

    def latest(self, *states: int) -> dict[str, Job]:
        """Give each monitor's newest job in these states, of those that train its own spec."""
        own = JOBS.c.state.in_(states), JOBS.c.spec == b""
        newest = sa.select(sa.func.max(JOBS.c.id)).where(*own).group_by(JOBS.c.monitor)
        with self._database.read() as connection:
            return {row.monitor: _job_of(row) for row in connection.execute(JOBS.select().where(JOBS.c.id.in_(newest)))}

    def cancel(self, job_id: int, actor: str) -> Job:
        itself = JOBS.update().filter_by(id=self.get(job_id).id)
        who = actor[:LONGEST_ACTOR] or "unknown"
        with self._database.write() as connection:
            connection.execute(itself.where(JOBS.c.state.in_(UNFINISHED)).values(cancelled_by=who))
            ended = {"state": pb.JOB_STATE_CANCELLED, "end_time": self._clock()}
            connection.execute(itself.filter_by(state=pb.JOB_STATE_QUEUED).values(ended))
        if not (job := self.get(job_id)).cancelled_by:
            raise InvalidInput(f"Job {job_id} has ended already, so it cannot be cancelled.")
        return job

    def claim(self) -> Job | None:
        """Take the oldest job. Call it only with none in hand: one that is marked as running has lost its modeler."""
        with self._database.read() as connection:
            job_id = connection.scalar(sa.select(sa.func.min(JOBS.c.id)).where(JOBS.c.state.in_(UNFINISHED)))
        if job_id is None:
            return None
        start = {"state": pb.JOB_STATE_RUNNING, "start_time": self._clock(), "tries": JOBS.c.tries + 1}
        itself = JOBS.update().where(JOBS.c.id == job_id, JOBS.c.state.in_(UNFINISHED))
        with self._database.write() as connection:
            row = connection.execute(itself.values(**start, groups_done=0).returning(JOBS)).first()
        return _job_of(row) if row else None

    def is_wanted(self, job: Job) -> bool:
        with self._database.read() as connection:
            return connection.execute(JOBS.select().where(self._wanted(job))).first() is not None

    def note_progress(self, job: Job, done: int, total: int) -> None:
        with self._database.write() as connection:
            self._go_on(connection, job, groups_done=done, groups_total=total)

    def succeed(self, connection: sa.Connection, job: Job, version: int) -> None:
        """End it in the transaction that stores its version, so that a job makes one version or none."""
        self._go_on(connection, job, state=pb.JOB_STATE_SUCCEEDED, version=version, end_time=self._clock())

    def fail(self, job: Job, error: str) -> None:
        """If it was asked to stop, that is how it ends."""
        itself = JOBS.update().where(self._held(job)).values(end_time=self._clock())
        with self._database.write() as connection:
            connection.execute(itself.where(JOBS.c.cancelled_by != "").values(state=pb.JOB_STATE_CANCELLED))
            connection.execute(itself.values(state=pb.JOB_STATE_FAILED, error=error))

    def release(self, job: Job) -> None:
        """Give it back as this modeler stops. That does not count as a try."""
        with self._database.write() as connection:
            connection.execute(JOBS.update().where(self._held(job)).values(tries=job.tries - 1))

    def _held(self, job: Job) -> sa.ColumnElement[bool]:
        return sa.and_(JOBS.c.id == job.id, JOBS.c.state == pb.JOB_STATE_RUNNING, JOBS.c.tries == job.tries)

    def _wanted(self, job: Job) -> sa.ColumnElement[bool]:
        return self._held(job) & (JOBS.c.cancelled_by == "")

    def _go_on(self, connection: sa.Connection, job: Job, **values: int) -> None:
        if not connection.execute(JOBS.update().where(self._wanted(job)).values(values)).rowcount:
            raise Interrupted(f"Job {job.id} was cancelled, or taken over by another modeler.")


def _job_of(row: Any) -> Job:
    fields = {name: value for name, value in row._asdict().items() if name in Job.DESCRIPTOR.fields_by_name and value}
    fields |= {name: stamp(fields[name]) for name in _TIMES if name in fields}
    fields["spec"] = MonitorSpec.FromString(row.spec) if row.spec else None
    return Job(**fields)

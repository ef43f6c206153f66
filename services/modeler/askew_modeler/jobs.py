"""The durable queue of training jobs, worked off one at a time."""

import logging
import threading
import time

import sqlalchemy as sa

from askew.errors import AskewError, NotFound, Unavailable
from askew.runtime.database import Database
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import Job
from askew_modeler.records import ASKEW
from askew_modeler.schema import JOBS
from askew_modeler.trainer import Trainer

log = logging.getLogger(__name__)

_KEPT_JOBS = 10_000
_PATIENCE_SECONDS = 15
_REST_AFTER_SECONDS = 10
_QUEUED = JOBS.select().filter_by(state=pb.JOB_STATE_QUEUED).order_by(JOBS.c.id)


class Jobs:
    """A running job stays queued in the store, so that it starts over after a crash."""

    def __init__(self, database: Database, trainer: Trainer, stopping: threading.Event) -> None:
        self._database, self._trainer, self._stopping = database, trainer, stopping
        self._running = Job()
        self.wake = threading.Event()

    def submit(self, monitor: str, cause: pb.JobCause.ValueType, actor: str = ASKEW) -> Job:
        with self._database.write() as connection:
            # The running job may have read its history already, so it cannot stand in for a new one.
            waiting = _QUEUED.where(JOBS.c.monitor == monitor, JOBS.c.cause == cause, JOBS.c.id != self._running.id)
            if connection.execute(waiting).first() is None:
                connection.execute(
                    JOBS.insert().values(monitor=monitor, state=pb.JOB_STATE_QUEUED, cause=cause, actor=actor)
                )
            job = Job(**connection.execute(waiting).one()._asdict())
            connection.execute(
                JOBS.delete().where(JOBS.c.id <= job.id - _KEPT_JOBS, JOBS.c.state != pb.JOB_STATE_QUEUED)
            )
        self.wake.set()
        return job

    def get(self, job_id: int) -> Job:
        with self._database.read() as connection:
            row = connection.execute(JOBS.select().filter_by(id=min(job_id, 1 << 62))).first()
        if row is None:
            raise NotFound(f"There is no training job {job_id}.")
        running = self._running
        return running if row.state == pb.JOB_STATE_QUEUED and running.id == job_id else Job(**row._asdict())

    def latest(self) -> dict[str, Job]:
        newest = sa.select(sa.func.max(JOBS.c.id)).group_by(JOBS.c.monitor)
        with self._database.read() as connection:
            return {
                row.monitor: Job(**row._asdict())
                for row in connection.execute(JOBS.select().where(JOBS.c.id.in_(newest)))
            }

    def work(self) -> None:
        self.wake.clear()
        with self._database.write() as connection:
            row = connection.execute(_QUEUED).first()
            self._running = job = _as_running(Job(**row._asdict())) if row else Job()
        if not job.id:
            if not self._stopping.is_set() and not self.wake.wait(_REST_AFTER_SECONDS):
                self._trainer.rest()
            return
        outcome: dict[str, object]
        try:
            version = self._train(job)
            log.info("Trained version %d of %s.", version, job.monitor)
            outcome = {"state": pb.JOB_STATE_SUCCEEDED, "version": version}
        except Exception as error:
            if self._stopping.is_set():
                return
            known = isinstance(error, AskewError)
            log.warning("Could not train %s: %s", job.monitor, error, exc_info=not known)
            reason = (
                str(error)
                if known
                else f"Training hit a fault of its own ({type(error).__name__}). See the modeler's log."
            )
            outcome = {"state": pb.JOB_STATE_FAILED, "error": reason}
        with self._database.write() as connection:
            connection.execute(JOBS.update().filter_by(id=job.id).values(outcome))

    def _train(self, job: Job) -> int:
        def progress(done: int, total: int) -> None:
            self._running = _as_running(job, done, total)

        # Long enough for ingest to restart.
        deadline = None
        while True:
            try:
                return self._trainer.train(job, progress)
            except Unavailable:
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline or self._stopping.wait(0.5):
                    raise


def _as_running(job: Job, done: int = 0, total: int = 0) -> Job:
    running = Job(groups_done=done, groups_total=total)
    running.MergeFrom(job)
    running.state = pb.JOB_STATE_RUNNING
    return running

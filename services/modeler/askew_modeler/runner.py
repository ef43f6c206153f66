"""Works off the queue of training jobs, one at a time."""

import logging
import threading
import time
from contextlib import suppress

from askew.errors import AskewError, Unavailable
from askew.v1.modeler_pb2 import Job
from askew_modeler.jobs import MOST_TRIES, Interrupted, Jobs
from askew_modeler.trainer import Trainer

log = logging.getLogger(__name__)

# Long enough for ingest to restart.
_PATIENCE_SECONDS = 15
_REST_AFTER_SECONDS = _RENEW_SECONDS = 10
# Another modeler's jobs wake nobody here.
_LOOK_SECONDS = 1


class Runner:
    def __init__(self, jobs: Jobs, trainer: Trainer, stopping: threading.Event) -> None:
        self._jobs, self._trainer, self._stopping = jobs, trainer, stopping
        self._job: Job | None = None
        self._changing_job = threading.Lock()
        self._worked_at = self._renewed_at = time.monotonic()

    def work(self) -> None:
        self._jobs.wake.clear()
        if (job := self._jobs.claim()) is None:
            if time.monotonic() - self._worked_at > _REST_AFTER_SECONDS:
                self._trainer.rest()
            if not self._stopping.is_set():
                self._jobs.wake.wait(_LOOK_SECONDS)
            return
        self._job = job
        try:
            log.info("Trained version %d of %s.", self._train(job), job.monitor)
        except Exception as error:
            self._give_up(job, error)
        finally:
            with self._changing_job:
                self._job, self._worked_at = None, time.monotonic()

    def tend(self) -> None:
        """Keep the claim on the job in hand, or stop its workers if it is no longer wanted."""
        with self._changing_job:
            if (job := self._job) is None:
                return
            if not self._jobs.is_wanted(job):
                self._trainer.rest()
            elif time.monotonic() - self._renewed_at > _RENEW_SECONDS:
                with suppress(Interrupted):
                    self._jobs.renew(job)
                self._renewed_at = time.monotonic()

    def _train(self, job: Job) -> int:
        if job.tries > MOST_TRIES:
            raise AskewError(f"The modeler died {MOST_TRIES} times during this job. See its log, and its memory.")
        deadline = None
        while True:
            self._jobs.renew(job)
            try:
                return self._trainer.train(job, self._jobs)
            except Unavailable:
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline or self._stopping.wait(0.5):
                    raise

    def _give_up(self, job: Job, error: Exception) -> None:
        if self._stopping.is_set():
            self._jobs.release(job)
            return
        known = isinstance(error, AskewError)
        if self._jobs.is_wanted(job):
            log.warning("Could not train %s: %s", job.monitor, error, exc_info=not known)
        # Its other shares would keep the workers from the next job.
        self._trainer.rest()
        fault = f"Training hit a fault of its own ({type(error).__name__}). See the modeler's log."
        self._jobs.fail(job, str(error) if known else fault)

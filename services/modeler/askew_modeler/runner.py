"""Works off the queue of training jobs, one at a time."""

import logging
import threading
import time

from askew.errors import AskewError, Unavailable
from askew.v1.modeler_pb2 import Job
from askew_modeler.jobs import MOST_TRIES, Jobs
from askew_modeler.trainer import Trainer

log = logging.getLogger(__name__)

# Long enough for ingest to restart.
_PATIENCE_SECONDS = 15
_REST_AFTER_SECONDS = 10


class Runner:
    def __init__(self, jobs: Jobs, trainer: Trainer, stopping: threading.Event) -> None:
        self._jobs, self._trainer, self._stopping = jobs, trainer, stopping
        self._job: Job | None = None
        self._changing_job = threading.Lock()

    def work(self) -> None:
        self._jobs.wake.clear()
        if (job := self._jobs.claim()) is None:
            if not self._stopping.is_set() and not self._jobs.wake.wait(_REST_AFTER_SECONDS):
                self._trainer.rest()
            return
        self._job = job
        try:
            log.info("Trained version %d of %s.", self._train(job), job.monitor)
        except Exception as error:
            self._give_up(job, error)
        finally:
            with self._changing_job:
                self._job = None

    def tend(self) -> None:
        """Stop the workers of a job that is no longer wanted."""
        with self._changing_job:
            if self._job is not None and not self._jobs.is_wanted(self._job):
                self._trainer.rest()

    def _train(self, job: Job) -> int:
        if job.tries > MOST_TRIES:
            raise AskewError(f"The modeler died {MOST_TRIES} times during this job. See its log, and its memory.")
        deadline = None
        while True:
            self._jobs.note_progress(job, 0, 0)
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

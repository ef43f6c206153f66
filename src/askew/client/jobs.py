"""The client's calls about training jobs."""

import time
from collections.abc import Callable, Mapping
from itertools import islice

from askew.client.version_results import Job, Version
from askew.client.versions import GO_LIVE_SECONDS, POLL_SECONDS, VersionCalls, actor
from askew.errors import InvalidInput, NotFound, NotReady
from askew.v1 import modeler_pb2 as pb

# Hears of the groups that are done, and of all.
Progress = Callable[[int, int], None]
Options = Mapping[str, str | float]


class JobCalls(VersionCalls):
    def train(self, monitor: str, *, options: Options | None = None, progress: Progress | None = None) -> Version:
        """Train a version. The first for the monitor's spec goes live; any other is a `candidate`.

        `options` are keys of askew.yml, such as `{"history": "7d"}`, that hold for this version alone.
        """
        return self.follow_job(self.start_training(monitor, options=options).id, progress=progress)

    def start_training(self, monitor: str, *, options: Options | None = None) -> Job:
        """Like `train`, but return at once."""
        texts = {str(key): str(value) for key, value in (options or {}).items()}
        return self._submit(pb.TrainRequest(monitor=monitor, options=texts))

    def jobs(self, monitor: str = "", *, most: int = 100) -> list[Job]:
        """List training jobs, newest first."""
        if most < 1:
            raise InvalidInput(f"Ask for at least 1 job, not {most}.")
        link, request = self.connection, pb.ListJobsRequest(monitor=monitor, page_size=min(most, 1000))
        found = (job for page in link.pages("modeler", link.modeler.ListJobs, request) for job in page.jobs)
        return [Job.decode(job) for job in islice(found, most)]

    def job(self, id: int) -> Job:
        link = self.connection
        return Job.decode(link.call("modeler", link.modeler.GetJob, pb.GetJobRequest(id=_checked(id))).job)

    def follow_job(self, id: int, *, progress: Progress | None = None) -> Version:
        """Wait for a job's version. If it fails or is cancelled, raise NotReady."""
        while (job := self.job(id)).state in ("queued", "running"):
            if progress and job.groups_total:
                progress(job.groups_done, job.groups_total)
            time.sleep(POLL_SECONDS)
        if job.version is None:
            raise NotReady(job.error or f"Job {id} was cancelled by {job.cancelled_by}.")
        if progress:
            progress(job.groups_done, job.groups_total)
        return self._await_live(job.monitor, job.version, GO_LIVE_SECONDS)

    def cancel_job(self, id: int) -> Job:
        """From the return on it stores no version. A running one takes a moment to stop."""
        link, request = self.connection, pb.CancelJobRequest(id=_checked(id), actor=actor())
        return Job.decode(link.call("modeler", link.modeler.CancelJob, request).job)

    def _submit(self, request: pb.TrainRequest) -> Job:
        request.actor = actor()
        return Job.decode(self.connection.call("modeler", self.connection.modeler.Train, request).job)


def _checked(id: int) -> int:
    if id < 0:
        raise NotFound(f"There is no training job {id}.")
    return id

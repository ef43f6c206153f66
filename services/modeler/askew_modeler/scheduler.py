"""Starts training when a monitor has enough history, and says what each one lacks until then."""

import time
from collections.abc import Callable
from functools import cache

from askew.data.time import HOUR, SECOND, format_duration, format_time, zone_named
from askew.errors import NotFound, Unavailable
from askew.specs.monitors import is_trained, why_untrained
from askew.training.schedule import next_training
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import Job, VersionInfo
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.extents import Describe, needed_sources, value_extent
from askew_modeler.jobs import Jobs
from askew_modeler.registry import Registry, Standing
from askew_modeler.trainer import Trainer

# A backfill comes as many writes, and is taken to be over after this long without one.
_BACKFILL_PAUSE = 3 * SECOND
_FIRST_RETRY, _LAST_RETRY = 10 * SECOND, HOUR
_BUSY_SHARE = 0.05


class Scheduler:
    def __init__(self, registry: Registry, jobs: Jobs, trainer: Trainer, clock: Callable[[], int]) -> None:
        self._registry, self._jobs, self._trainer, self._clock = registry, jobs, trainer, clock
        # By monitor, since its last success: when it was last started, and how long the next try must wait.
        self._tries: dict[str, tuple[int, int]] = {}
        self._next_round = 0.0

    def start_due_jobs(self) -> None:
        began = time.monotonic()
        if began < self._next_round:
            return
        now, jobs = self._clock(), self._jobs.latest()
        for name, (_, due) in self.review().items():
            failed = name in jobs and jobs[name].state == pb.JOB_STATE_FAILED
            started, pause = self._tries.get(name, (0, 0)) if failed else (0, 0)
            if due and now - started >= pause:
                self._tries[name] = (now, min(max(2 * pause, _FIRST_RETRY), _LAST_RETRY))
                self._jobs.submit(name, pb.JOB_CAUSE_SCHEDULE)
        # Many monitors make a round slow, and then rounds come less often.
        self._next_round = began + (time.monotonic() - began) / _BUSY_SHARE

    def review(self, names: list[str] | None = None) -> dict[str, tuple[str, bool]]:
        """Give each monitor a note for people, and say whether it is due for training."""
        specs, jobs = self._registry.specs(), self._jobs.latest()
        standings = self._registry.standings()
        describe = cache(self._trainer.describe)
        return {
            name: self._review(specs[name], standings.get(name, Standing()), jobs.get(name, Job()), describe)
            for name in (specs if names is None else specs.keys() & names)
        }

    def _review(self, spec: MonitorSpec, standing: Standing, job: Job, describe: Describe) -> tuple[str, bool]:
        if not is_trained(spec):
            return f"It needs none, because {why_untrained(spec)}.", False
        if job.state == pb.JOB_STATE_QUEUED:
            return "Training.", False
        version, held_until = standing.version, standing.held_until
        current = version if version is not None and version.spec == spec else None
        try:
            lack, due = self._history_note(spec, current, describe)
        except (NotFound, Unavailable) as error:
            lack, due = str(error), False
        if held_until > self._clock():
            until = format_time(held_until // SECOND * SECOND, zone_named(spec.timezone))
            lack, due = f"Scheduled training is on hold until {until}.", False
        elif version is not None and current is None:
            lack = f"Its spec has changed, and version {version.version} runs until the new one is trained. {lack}"
        if job.state == pb.JOB_STATE_FAILED and (due or not lack):
            return f"The last training failed: {job.error}", due
        if current is not None and current.state == pb.VERSION_STATE_PENDING:
            return f"Version {current.version} is waiting for the detector.", False
        if current is not None and current.state == pb.VERSION_STATE_REFUSED:
            return f"The detector refused version {current.version}: {current.refusal}", due
        return lack.strip(), due

    def _history_note(self, spec: MonitorSpec, current: VersionInfo | None, describe: Describe) -> tuple[str, bool]:
        stored = {source: describe(source) for source in needed_sources(spec)}
        loading = any(self._clock() - one.backfill_time.ToNanoseconds() < _BACKFILL_PAUSE for one in stored.values())
        span = self._trainer.span(spec, value_extent(spec, describe))
        if current is not None:
            trained = (current.trained_from.ToNanoseconds(), current.trained_until.ToNanoseconds())
            return "", not loading and span.until >= next_training(spec, span.start, trained)
        for source, one in stored.items():
            span = self._trainer.span(spec, one)
            if span.complete < next_training(spec, span.start, None):
                has, needs = (
                    format_duration(max(span.complete - span.start, 0)),
                    format_duration(spec.min_history.ToNanoseconds()),
                )
                return (
                    f"It needs {needs} of {source.name} and has {has}. Wait, or load the past with `askew import`.",
                    False,
                )
        return ("Waiting for a backfill to end.", False) if loading else ("About to train.", True)

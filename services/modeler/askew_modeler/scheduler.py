"""Starts training when a monitor has enough history, and says what each one lacks until then."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from askew.data.time import HOUR, SECOND, format_duration, format_time, zone_named
from askew.errors import NotFound, Unavailable
from askew.specs.monitors import is_trained, why_untrained
from askew.training.schedule import next_training
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import Job, VersionInfo
from askew.v1.rollout_pb2 import OUTCOME_FAIL, Rollout
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.extents import Describe, needed_sources, value_extent
from askew_modeler.jobs import UNFINISHED, Jobs
from askew_modeler.registry import Registry, with_verdicts
from askew_modeler.trainer import Trainer

# A backfill comes as many writes, and is taken to be over after this long without one.
_BACKFILL_PAUSE = 3 * SECOND
_FIRST_RETRY, _LAST_RETRY = 10 * SECOND, HOUR
_PAUSE_AFTER_CANCEL = HOUR
_BUSY_SHARE = 0.05
# One version that fails is the gate at work. More mean that the monitor is going stale.
_FAILURES_TO_TELL = 2
_ENDED = (pb.JOB_STATE_SUCCEEDED, pb.JOB_STATE_FAILED, pb.JOB_STATE_CANCELLED)


class Review(NamedTuple):
    # For people: what the monitor lacks or waits for, and the same if someone needs to look into it.
    note: str
    trouble: str = ""
    is_due: bool = False


@dataclass
class _Standing:
    rollout: Rollout
    # The version that was last chosen to be in force, even if the detector refused it.
    chosen: VersionInfo | None
    passed_over: VersionInfo | None
    is_training: bool
    last_job: Job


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
        now, jobs = self._clock(), self._jobs.latest(*_ENDED)
        for name, review in self.review().items():
            failed = name in jobs and jobs[name].state == pb.JOB_STATE_FAILED
            started, pause = self._tries.get(name, (0, 0)) if failed else (0, 0)
            if review.is_due and abs(now - started) >= pause:
                self._tries[name] = (now, min(max(2 * pause, _FIRST_RETRY), _LAST_RETRY))
                self._jobs.submit(name, pb.JOB_CAUSE_SCHEDULE)
        # Many monitors make a round slow, and then rounds come less often.
        self._next_round = began + (time.monotonic() - began) / _BUSY_SHARE

    def review(self, names: Collection[str] | None = None) -> dict[str, Review]:
        # In this order, so that a job which ends meanwhile is seen either as running or by its version.
        training, ended, standings = self._jobs.latest(*UNFINISHED), self._jobs.latest(*_ENDED), {}
        with self._registry.read() as records:
            specs, rollouts = records.specs(), records.rollouts()
            for name in specs if names is None else specs.keys() & names:
                rollout = rollouts.get(name, Rollout())
                numbers = (rollout.refused or rollout.version, rollout.passed_over)
                chosen, passed_over = (records.version(name, number) if number else None for number in numbers)
                rollout = with_verdicts(records, rollout) if rollout.failures else rollout
                standings[name] = _Standing(rollout, chosen, passed_over, name in training, ended.get(name, Job()))
        describe = cache(self._trainer.describe)
        return {name: self._review(specs[name], standing, describe) for name, standing in standings.items()}

    def _review(self, spec: MonitorSpec, standing: _Standing, describe: Describe) -> Review:
        if not is_trained(spec):
            return Review(f"It needs none, because {why_untrained(spec)}.")
        rollout, job, chosen = standing.rollout, standing.last_job, standing.chosen
        current = chosen if chosen is not None and chosen.spec == spec else None
        failure = f"The last training failed: {job.error}" * (job.state == pb.JOB_STATE_FAILED)
        trouble = _trouble_of(rollout, current)
        if standing.is_training or rollout.candidate:
            note = "Training." if standing.is_training else f"Version {rollout.candidate} is on its way into force."
            return Review(note, failure * (job.cause != pb.JOB_CAUSE_REQUEST) or trouble)
        lack, due = self._readiness(spec, standing, current, describe)
        if failure and (due or not lack):
            # Whoever asked for a training has seen it fail, and a monitor that was not due is none the worse.
            return Review(failure, failure * (due or job.cause != pb.JOB_CAUSE_REQUEST) or trouble, due)
        if current is not None and current.state == pb.VERSION_STATE_PENDING:
            return Review(f"Version {current.version} is waiting for the detector.")
        return Review(trouble or lack.strip(), trouble, due)

    def _readiness(
        self, spec: MonitorSpec, standing: _Standing, current: VersionInfo | None, describe: Describe
    ) -> tuple[str, bool]:
        job, chosen, other = standing.last_job, standing.chosen, standing.passed_over
        held_until = standing.rollout.held_until.ToNanoseconds()
        if job.state == pb.JOB_STATE_CANCELLED and job.cause == pb.JOB_CAUSE_SCHEDULE:
            held_until = max(held_until, job.end_time.ToNanoseconds() + _PAUSE_AFTER_CANCEL)
        if held_until > self._clock():
            until = format_time(held_until // SECOND * SECOND, zone_named(spec.timezone))
            return f"Scheduled training is on hold until {until}.", False
        # Training on the same history again would make the same version again.
        own = [one for one in (current, other) if one is not None and one.spec == spec]
        latest = max(own, key=lambda one: one.trained_until.ToNanoseconds(), default=None)
        try:
            lack, due = self._history_note(spec, latest, describe, is_first=chosen is None)
        except (NotFound, Unavailable) as error:
            lack, due = str(error), False
        if chosen is not None and current is None and standing.rollout.overrides_file:
            lack = f"Version {chosen.version} differs from the monitor that was applied last. {lack}"
        elif chosen is not None and current is None:
            lack = f"Its spec has changed, and version {chosen.version} runs until the new one is trained. {lack}"
        return lack, due

    def _history_note(
        self, spec: MonitorSpec, current: VersionInfo | None, describe: Describe, *, is_first: bool
    ) -> tuple[str, bool]:
        stored = {source: describe(source) for source in needed_sources(spec)}
        # The clock may have been set back.
        ages = (abs(self._clock() - one.backfill_time.ToNanoseconds()) for one in stored.values())
        loading = any(age < _BACKFILL_PAUSE for age in ages)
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
                advice = "Wait, or load the past with `askew import` or `askew backfill`."
                if is_first and not spec.metrics:
                    advice += " Until then the online baseline judges it, and raises only warnings."
                return f"It needs {needs} of {source.name} and has {has}. {advice}", False
        return ("Waiting for a backfill to end.", False) if loading else ("About to train.", True)


def _trouble_of(rollout: Rollout, current: VersionInfo | None) -> str:
    if current is not None and current.state == pb.VERSION_STATE_REFUSED:
        return f"The detector refused version {current.version}: {current.refusal}"
    if rollout.failures >= _FAILURES_TO_TELL:
        failed = (f" Version {one.version}: {one.reason}" for one in rollout.verdicts if one.outcome == OUTCOME_FAIL)
        advice = f"If it is right, run `askew rollout promote {rollout.monitor} {rollout.passed_over} --no-guard`."
        return f"The last {rollout.failures} scheduled versions failed their trials.{next(failed, '')} {advice}"
    return ""

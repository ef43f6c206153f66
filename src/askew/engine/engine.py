"""Runs monitors over a log. What it gives depends only on the batches, and on where among them versions changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from askew.data.time import SECOND, format_duration
from askew.engine.judge import Judge
from askew.engine.monitor import Monitor, same_windows
from askew.engine.scores import Scores
from askew.errors import InvalidInput, NotFound, NotReady, suggest
from askew.v1.finding_pb2 import Finding, Judgement
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, lag_count
from askew.windows.groups import key_of


class Engine:
    def __init__(self, now: int = 0, monitors: Mapping[str, Monitor] | None = None) -> None:
        self.now = now
        self.monitors = dict(monitors or {})
        self._readers: dict[str, list[str]] | None = None

    @property
    def readers(self) -> Mapping[str, list[str]]:
        """The names of the monitors that read each metric."""
        if self._readers is None:
            readers = defaultdict(list)
            for name, monitor in self.monitors.items():
                for source in monitor.windower.inputs:
                    readers[source.metric].append(name)
            self._readers = dict(readers)
        return self._readers

    def deploy(self, judge: Judge) -> list[Finding]:
        """Start a monitor, or put a version in force. A spec that makes other windows starts afresh."""
        running = self.monitors.get(judge.spec.name)
        if running and same_windows(running.spec, judge.spec):
            running.take_over(judge)
            return []
        ended = self.remove(judge.spec.name)
        self.monitors[judge.spec.name] = Monitor([judge])
        return ended

    def remove(self, name: str) -> list[Finding]:
        self._readers = None
        return self.monitors.pop(name).withdraw(self.now) if name in self.monitors else []

    def step(self, batch: Batch, keep: Callable[[Scores], object]) -> list[Finding]:
        """Scores go to `keep` a piece at a time, since one batch can close more windows than fit in memory."""
        # Wall time visits every group, so it has its say only once a second.
        tick = batch.after_downtime or batch.now // SECOND > self.now // SECOND
        self.now = batch.now
        names = self.monitors if tick else self._concerned(batch)
        return [finding for name in names for finding in self.monitors[name].step(batch, keep, tick=tick)]

    def monitor(self, name: str) -> Monitor:
        if name not in self.monitors:
            raise NotFound(f"There is no monitor {name!r}. {suggest(name, sorted(self.monitors))}")
        return self.monitors[name]

    def appraise(
        self, name: str, labels: Mapping[str, str], time: int, drivers: Mapping[str, list[float]], value: float | None
    ) -> tuple[Judgement, int]:
        """Say what the version in force expects of a window, and which version that is."""
        monitor = self.monitor(name)
        judge, spec = monitor.judges[-1], monitor.spec
        if not judge.deployment.version:
            raise NotReady(f"{name} has no version yet. `askew status` says what it lacks.")
        for label in labels:
            if label not in spec.by:
                raise InvalidInput(f"{name} is not grouped by {label!r}. {suggest(label, spec.by)}")
        member = judge.members.get(key_of(spec.by, labels))
        if member is None:
            raise NotFound(
                f"Version {judge.deployment.version} of {name} knows no group {dict(labels)}. Give a value for each of "
                f"{list(spec.by)}; a new group is learned at the next training."
            )
        if value is not None and not np.isfinite(value):
            raise InvalidInput(f"The value is {value}. Pass a finite number, or none to ask only what is expected.")
        readings = np.array(list(_lagged(spec, drivers))).reshape(len(spec.drivers), lag_count(spec))
        judgement = judge.appraise(member, monitor.windower.grid.window_at(time), value or 0.0, readings)
        if value is None:
            for field in ("value", "score", "anomaly_probability", "is_anomaly"):
                judgement.ClearField(field)
        return judgement, judge.deployment.version

    def _concerned(self, batch: Batch) -> dict[str, None]:
        metrics = (*batch.metrics, *batch.complete_metrics)
        return dict.fromkeys(name for metric in metrics for name in self.readers.get(metric, ()))


def _lagged(spec: MonitorSpec, drivers: Mapping[str, list[float]]) -> Iterator[list[float]]:
    names = [driver.metric for driver in spec.drivers]
    for name, values in drivers.items():
        if name not in names:
            raise InvalidInput(f"{spec.name} has no driver {name!r}. {suggest(name, names)}")
        if not np.isfinite(values).all():
            window = format_duration(spec.window.ToNanoseconds())
            raise InvalidInput(
                f"{name} holds NaN or infinity. Give a number for each {window} window, or leave it out."
            )
    for name in names:
        values = drivers.get(name) or [np.nan]
        yield [values[max(len(values) - 1 - lag, 0)] for lag in range(lag_count(spec))]

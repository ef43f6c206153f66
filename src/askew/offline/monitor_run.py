"""Plays one monitor's samples and events through the engine, training it along the way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from askew.data.events import Events
from askew.data.samples import MetricSamples
from askew.data.time import EARLIEST, stamp
from askew.engine import Engine, Judge, Scores
from askew.engine.leads import Leads
from askew.training.history import completion, stored_windows
from askew.training.schedule import next_training
from askew.training.versions import fit_groups
from askew.v1.detector_pb2 import MonitorStatus
from askew.v1.finding_pb2 import Finding
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid, Windows
from askew.windows.groups import Key, key_of

_ENDLESS = 1 << 31


class _NoLeads(Leads):
    def add_to(self, findings: Sequence[Finding], specs: Mapping[str, MonitorSpec]) -> None:
        pass


def add_leads(found: Iterable[tuple[Finding, MonitorSpec]]) -> list[Finding]:
    """Put several monitors' findings in order of time, and point each to related ones, as one engine would."""
    leads, ordered = Leads(), sorted(found, key=lambda pair: pair[0].time.ToNanoseconds())
    for finding, spec in ordered:
        leads.add_to([finding], {finding.name: spec})
    return [finding for finding, _ in ordered]


class MonitorRun:
    """The rows are in order of time, and complete up to `end`, which is the end of a window.

    Its findings have no leads yet, since those may point to other monitors: see `add_leads`.
    """

    def __init__(
        self,
        spec: MonitorSpec,
        metrics: Mapping[str, MetricSamples],
        end: int,
        streams: Mapping[str, Events] | None = None,
    ) -> None:
        self.scores: list[Scores] = []
        self.findings: list[Finding] = []
        self._spec, self._metrics, self._end, self._grid = spec, metrics, end, Grid(spec)
        self._streams = streams or {}
        self._engine, self._played, self._versions = Engine(leads=_NoLeads()), EARLIEST, 0
        self._engine.deploy(Judge(Deployment(spec=spec)))

    @cached_property
    def _stored(self) -> tuple[list[Key], Windows]:
        """The groups and their windows, which only training needs."""
        return stored_windows(self._spec, [Batch(0, self._metrics, streams=self._streams)], self._end)

    @cached_property
    def _by_time(self) -> Windows:
        _, rows = self._stored
        return rows[np.argsort(rows.windows, kind="stable")]

    def play(self, until: int) -> None:
        due = {}
        for metric, rows in self._metrics.items():
            first, end = np.searchsorted(rows.samples.times, [self._played, until])
            due[metric] = replace(rows, samples=rows.samples[first:end])
        events = {
            stream: own[slice(*np.searchsorted(own.times, [self._played, until]).tolist())]
            for stream, own in self._streams.items()
        }
        batch = replace(completion(self._spec, until), metrics=due, streams=events)
        self.findings += self._engine.step(batch, self.scores.append)
        self._played = until

    def observe(self, until: int) -> None:
        """Play the first rows without judging them. The online baseline learns from them all the same."""
        watching = Deployment(spec=self._spec)
        watching.spec.warm_up = _ENDLESS
        self._engine.deploy(Judge(watching))
        self.play(until)
        self._engine.deploy(Judge(Deployment(spec=self._spec)))

    def status(self) -> MonitorStatus:
        return self._engine.monitor_statuses()[0]

    def train(self, start: int, until: int, *, hindsight: bool = False) -> None:
        """Put in force a version of the windows in [start, until), if any group has enough of them."""
        keys, rows = self._stored
        if start > EARLIEST or until < self._end:
            span = [self._grid.window_at(start), self._grid.window_at(until)]
            rows = self._by_time[slice(*np.searchsorted(self._by_time.windows, span))]
        monitor = self._engine.monitor(self._spec.name)
        incidents = {key_of(self._spec.by, labels): since for labels, since, _ in monitor.open_incidents()}
        version = fit_groups(self._spec, keys, rows, until=until, open_incidents=incidents, hindsight=hindsight)
        if hindsight:
            version.trained_until.CopyFrom(stamp(EARLIEST))
        if version.group_count:
            self._versions += 1
            self._engine.deploy(Judge(Deployment(spec=self._spec, version=self._versions), version))

    def play_online(self) -> Iterator[float]:
        """Train whenever a running monitor would have, and report the share of the windows played so far."""
        stored = self._by_time
        filled_ends = self._grid.starts(stored.windows[~np.isnan(stored.values)] + 1)
        if not len(filled_ends):
            return
        oldest = self._grid.start(stored.windows[0])
        due = next_training(self._spec, oldest, None)
        while (row := int(np.searchsorted(filled_ends, due))) < len(filled_ends) and filled_ends[row] < self._end:
            until = int(filled_ends[row])
            start = max(oldest, until - self._spec.history.ToNanoseconds())
            self.play(until)
            self.train(start, until)
            due = max(next_training(self._spec, oldest, (start, until)), until + 1)
            yield row / len(filled_ends)

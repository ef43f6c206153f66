"""Plays files of samples and events through a whole configuration, and sends nothing."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from askew.data.catalog import select_samples
from askew.data.cells import to_labels
from askew.data.events import Events
from askew.data.samples import MetricSamples, Samples
from askew.data.tables import number_rows
from askew.data.time import EARLIEST
from askew.engine.finding_events import as_events
from askew.engine.rules import Rules
from askew.errors import InvalidInput, suggest
from askew.offline.monitor_run import MonitorRun, add_leads
from askew.rules.matches import Matches
from askew.rules.rule import Rule
from askew.specs import inputs
from askew.specs.monitors import is_trained
from askew.specs.rules import Source, sources_of
from askew.training.history import metrics_of
from askew.v1.config_pb2 import Config
from askew.v1.detector_pb2 import MonitorStatus, RuleStatus
from askew.v1.finding_pb2 import Finding
from askew.v1.rule_pb2 import RuleDeployment, RuleSpec
from askew.v1.spec_pb2 import CLOSE_WRITER, MonitorSpec
from askew.windows import Batch, Grid
from askew.windows.records import LOWEST

_EVENTS_AT_ONCE = 100_000


@dataclass
class Playback:
    found: list[Finding] = field(default_factory=list)
    matches: list[Matches] = field(default_factory=list)
    monitors: list[MonitorStatus] = field(default_factory=list)
    rules: list[RuleStatus] = field(default_factory=list)
    # What was left out, for people.
    notes: list[str] = field(default_factory=list)

    def findings(self) -> Iterator[Finding]:
        """Give them all in order of time."""
        return heapq.merge(self.found, *(one.findings() for one in self.matches), key=_time_of)


def _time_of(finding: Finding) -> int:
    return finding.time.ToNanoseconds()


def play_config(
    config: Config, metrics: Mapping[str, MetricSamples], streams: Mapping[str, Events], until: int | None = None
) -> Playback:
    """Rows are in order of time. The data is complete before `until` or, without it, through the newest row of all."""
    sources = (source for spec in config.monitors for source in inputs.sources_of(spec))
    read = sorted({*_streams_of(config.rules), *(source.name for source in sources if source.is_stream)})
    for stream in streams:
        if stream not in read:
            raise InvalidInput(f"Nothing in the configuration reads a stream {stream!r}. {suggest(stream, read)}")
    playback = Playback()
    for spec in config.monitors:
        _play_monitor(playback, spec, metrics, streams, until)
    specs = {spec.name: spec for spec in config.monitors}
    playback.found = add_leads((finding, specs[finding.name]) for finding in playback.found)
    if until is None:
        ends = [*(rows.samples.times for rows in metrics.values()), *(events.times for events in streams.values())]
        until = max([EARLIEST, *(int(times[-1]) for times in ends if len(times)), *map(_time_of, playback.found)]) + 1
    arrivals = [(Source(stream), events) for stream, events in streams.items()]
    for name in {source.name for spec in config.rules for source in sources_of(spec) if source.is_findings}:
        arrivals.append((Source(name, True), as_events([one for one in playback.found if one.name == name])))
    playback.matches, playback.rules = play_rules(config.rules, sorted(arrivals, key=lambda one: one[0]), until)
    if absent := [stream for stream in _streams_of(config.rules) if stream not in streams]:
        playback.notes.append(f"Taken to have no events, as no file was given: {', '.join(absent)}.")
    return playback


def _play_monitor(
    playback: Playback,
    spec: MonitorSpec,
    metrics: Mapping[str, MetricSamples],
    streams: Mapping[str, Events],
    until: int | None,
) -> None:
    # The samples are one file, so a metric that stops before the others has missed its windows.
    sampled = max((rows.samples.times[-1] for rows in metrics.values()), default=EARLIEST)
    metrics = select_samples(metrics, metrics_of(spec))
    own = [inputs.source_of(one) for one in inputs.own_inputs(spec) if not inputs.may_be_silent(one)]
    grid = Grid(spec)
    if lacking := [name for name, is_stream in own if not (streams if is_stream else metrics).get(name)]:
        playback.notes.append(f"{spec.name}: not played, as no file holds {lacking[0]}.")
        return
    newest = max(int(streams[name].times[-1] if is_stream else sampled) for name, is_stream in own)
    end = grid.start(grid.window_at(newest) + 1 if until is None else grid.window_at(until))
    names = [source.name for source in inputs.sources_of(spec)]
    # No wall time passes here, so a wait for a driver or an input that has no such group would never end.
    spec = deepcopy(spec)
    spec.driver_wait.FromNanoseconds(0)
    run = MonitorRun(
        spec,
        {name: metrics[name] for name in names if name in metrics},
        end,
        {name: streams[name] for name in names if name in streams},
    )
    for _ in run.play_online() if is_trained(spec) else ():
        pass
    run.play(end)
    playback.found += run.findings
    playback.monitors.append(run.status())


def play_rules(
    specs: Collection[RuleSpec], arrivals: Sequence[tuple[Source, Events]], until: int
) -> tuple[list[Matches], list[RuleStatus]]:
    """Judge the events and deadlines before `until`. No event is late, and equal times keep the order of `arrivals`."""
    rules, matches = Rules(), list[Matches]()
    deployments = [RuleDeployment(spec=spec, version=1) for spec in specs]
    for deployment in deployments:
        # Every event waits for the end, and is in memory already.
        deployment.spec.close, deployment.spec.max_waiting = CLOSE_WRITER, 0
    rules.change([Rule(deployment) for deployment in deployments], ())
    for source, events in arrivals:
        events = events[: int(np.searchsorted(events.times, until))]
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            part = {source.name: events[first : first + _EVENTS_AT_ONCE]}
            batch, news = (Batch(0), part) if source.is_findings else (Batch(0, streams=part), {})
            rules.step(batch, news, lambda _: LOWEST, matches.append, tick=False)
    end = Batch(0, complete_until=until, complete_streams=_streams_of(specs))
    rules.step(end, {}, lambda _: until, matches.append, tick=False)
    return matches, [rule.status() for rule in rules.running.values()]


def _streams_of(specs: Collection[RuleSpec]) -> list[str]:
    return sorted({source.name for spec in specs for source in sources_of(spec) if not source.is_findings})


def split_metrics(samples: pl.DataFrame) -> dict[str, MetricSamples]:
    """Take the columns timestamp, metric, value and labels, and keep the rows that ingest would."""
    times, names, values, *labels = samples.get_columns()
    ids = [to_labels(column) for column in (names, *labels)]
    table = pl.DataFrame([times, values, *ids]).filter(times.is_not_null() & values.is_finite())
    table = table.unique([times.name, *(column.name for column in ids)], keep="first", maintain_order=True)
    metrics = {}
    for (name,), rows in table.sort(times.name, maintain_order=True).partition_by(names.name, as_dict=True).items():
        series, examples = number_rows(rows.drop(times.name, values.name))
        each = rows.drop(times.name, values.name)[examples].iter_rows(named=True)
        named = [{label: text for label, text in one.items() if text and label != names.name} for one in each]
        columns = rows[times.name].to_physical().to_numpy(writable=True), rows[values.name].to_numpy(writable=True)
        metrics[str(name)] = MetricSamples(named, Samples(series, *columns))
    return metrics

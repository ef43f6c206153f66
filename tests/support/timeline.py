"""Drives the engine as the log would, with times in seconds from a Monday midnight."""

from dataclasses import replace

import numpy as np
import polars as pl

from askew.data.catalog import Catalog
from askew.data.events import Events
from askew.data.samples import Samples
from askew.data.time import SECOND, parse_time
from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine, Judge
from askew.engine.monitor import Monitor
from askew.specs import complete_monitor
from askew.specs.load import assign
from askew.training.history import stored_windows
from askew.training.versions import fit_groups
from askew.v1.detector_pb2 import WindowStatus
from askew.v1.finding_pb2 import FindingKind
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Windower

MONDAY = parse_time("2026-03-02")


def at(seconds):
    return MONDAY + round(seconds * SECOND)


def seconds_of(time):
    return (time - MONDAY) / SECOND


def make_spec(**keys):
    """Take the keys of askew.yml. A driver is a metric's name or a dict."""
    spec = MonitorSpec()
    metric = "" if keys.keys() & {"metrics", "events", "inputs"} else "cpu"
    for name, part in keys.pop("inputs", {}).items():
        for key, text in part.items():
            assign(spec.inputs[name], key, text)
    for key, given in ({"name": "watch", "metric": metric, "window": "1m"} | keys).items():
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, dict):
                part = spec.forecast if key == "forecast" else getattr(spec, key).add()
                for name, text in item.items():
                    assign(part, name, text)
            else:
                assign(spec, key, item)
    return complete_monitor(spec)


def events_of(rows):
    """Each field gets the type that its values in these rows allow, as it would in one write."""
    names = dict.fromkeys(name for row in rows for name in row[2])
    columns = [pl.Series(name, [row[2].get(name) for row in rows], strict=False) for name in names]
    return Events.of(np.array([at(row[1]) for row in rows]), columns)


class Log:
    """Makes batches from rows of (series, second, value) and of (stream, second, fields).

    A series is written `cpu` or `cpu host=a dc=x`.
    """

    def __init__(self):
        self._catalog, self._handles, self._streams, self.now = Catalog(), {}, set(), 0

    def batch(self, rows=(), *, now=None, complete=None, metrics=None, after_downtime=False):
        """Without `now`, the rows arrive at the time of the newest of them."""
        self.now = max(self.now, *(row[1] for row in rows), complete or 0) if now is None else now
        events = [row for row in rows if isinstance(row[2], dict)]
        rows = [row for row in rows if not isinstance(row[2], dict)]
        streams = {name: events_of([row for row in events if row[0] == name]) for name in {row[0] for row in events}}
        self._streams |= streams.keys()
        for name in dict.fromkeys(row[0] for row in rows if row[0] not in self._handles):
            metric, *labels = name.split()
            self._catalog.extend([(metric, dict(label.split("=") for label in labels))])
            self._handles[name] = self._catalog.last_handle
        samples = Samples(
            np.array([self._handles[row[0]] for row in rows], np.int64),
            np.array([at(row[1]) for row in rows], np.int64),
            np.array([row[2] for row in rows], np.float64),
        )
        split = self._catalog.split(samples, self._catalog.metrics) if rows else {}
        completed = (
            () if complete is None else metrics or [*split, *streams] or [*self._catalog.metrics, *self._streams]
        )
        return Batch(
            at(self.now),
            split,
            None if complete is None else at(complete),
            [name for name in completed if name not in self._streams],
            after_downtime,
            streams,
            [name for name in completed if name in self._streams],
        )


class SelectingLog(Log):
    def __init__(self, *wanted):
        super().__init__()
        self._wanted = wanted

    def batch(self, rows=(), **options):
        batch = super().batch(rows, **options)
        handles = self._catalog.handles_of
        parts = [replace(one.samples, series=handles(name)[one.samples.series]) for name, one in batch.metrics.items()]
        under = self._catalog.names_under(batch.complete_metrics, self._wanted)
        return replace(
            batch,
            metrics=self._catalog.split(Samples.join(parts), self._wanted) if parts else {},
            complete_metrics={*batch.complete_metrics, *under},
            complete_names=under,
        )


def plain(number):
    return None if np.isnan(number) else float(number)


def steady(stream, first, end, every=10, **fields):
    return [(stream, second, fields) for second in range(first, end, every)]


def stored(spec, batches, until, only=None):
    """Give the windows that training would see, by (group, start)."""
    keys, rows = stored_windows(spec, batches, at(until), only)
    starts = seconds_of(rows.windows * spec.window.ToNanoseconds())
    return {
        ("/".join(keys[group]), start): plain(value)
        for group, start, value in zip(rows.groups, starts, rows.values, strict=True)
    }


class Windowing:
    """Collects closed windows as (group, start, value), and their drivers and the notices apart."""

    def __init__(self, **keys):
        self.spec, self.log = make_spec(**keys), Log()
        self.windower = Windower(self.spec)
        self.rows, self.drivers, self.notices, self.retired = [], {}, [], []
        self.counts, self.reasons = {}, {}

    def write(self, rows=(), **options):
        """Return the windows that this batch closed."""
        before, batch = len(self.rows), self.log.batch(rows, **options)
        self.notices += self.windower.step(batch, tick=True)
        for windows in self.windower.closed():
            for row in range(len(windows)):
                group = "/".join(self.windower.target.keys.keys[windows.groups[row]])
                start = seconds_of(self.windower.grid.start(windows.windows[row]))
                self.rows.append((group, start, plain(windows.values[row])))
                self.drivers[group, start] = [list(map(plain, lags)) for lags in windows.drivers[row]]
                self.retired += [(group, start)] * bool(windows.retires[row])
                if windows.counts is not None:
                    self.counts[group, start] = plain(windows.counts[row])
                if windows.reasons is not None and windows.reasons[row]:
                    self.reasons[group, start] = windows.reasons[row]
        return self.rows[before:]

    def write_unevenly(self, rows, random, now, most=20):
        """Write in batches of any size, with restarts between them."""
        while rows:
            size = random.randint(1, most)
            self.write(rows[:size], now=now)
            rows = rows[size:]
            if random.random() < 0.3:
                self.restart()

    @property
    def values(self):
        assert len(self.rows) == len({row[:2] for row in self.rows}), "a window closed twice"
        return {row[:2]: row[2] for row in self.rows}

    def idle_until(self, second):
        return [row for now in range(int(self.log.now) + 1, second + 1) for row in self.write(now=now)]

    def restart(self):
        saved = unpack_columns(pack_columns(self.windower.save()))
        self.windower = Windower(self.spec)
        self.windower.load(saved)

    @property
    def late(self):
        return sum(source.feed.state.late for source in self.windower.inputs)


class Watching:
    """An engine with one monitor. Collects findings, and scores by (group, start)."""

    def __init__(self, **keys):
        self.spec, self.log, self.engine = make_spec(**{"resolve_after": "3m"} | keys), Log(), Engine()
        self.findings, self.scores, self._versions = [], {}, {}
        self.engine.deploy(Judge(Deployment(spec=self.spec)))

    def train(self, rows, until, feedback=()):
        keys, windows = stored_windows(self.spec, [Log().batch(rows)], at(until))
        version = fit_groups(
            self.spec, keys, windows, until=at(until), open_incidents=self._open_incidents(), feedback=feedback
        )
        version.feedback.extend(feedback)
        self._versions[len(self._versions) + 1] = version
        self.findings += self.engine.deploy(Judge(Deployment(spec=self.spec, version=len(self._versions)), version))
        return version

    def _open_incidents(self):
        return {tuple(labels.values()): start for labels, start, _ in self.engine.monitor("watch").open_incidents()}

    def write(self, rows=(), **options):
        pieces = []
        self.findings += self.engine.step(self.log.batch(rows, **options), pieces.append)
        for scores in pieces:
            columns = scores.columns()
            for row, group in enumerate(scores.groups):
                window = {name: column[row] for name, column in columns.items()}
                window["status"] = WindowStatus.Name(window["status"]).removeprefix("WINDOW_STATUS_").lower()
                key = ("/".join(scores.keys[group]), seconds_of(window["start_unix_nano"]))
                assert key not in self.scores, "a window was judged twice"
                self.scores[key] = window

    def restart(self):
        old = self.engine.monitor("watch")
        new = Monitor([Judge(one.deployment, self._versions.get(one.deployment.version)) for one in old.judges])
        new.load(unpack_columns(pack_columns(old.save())))
        self.engine = Engine(self.engine.now, {"watch": new})

    def timeline(self):
        return [
            (
                seconds_of(finding.time.ToNanoseconds()),
                FindingKind.Name(finding.kind).removeprefix("FINDING_KIND_").lower(),
                *finding.labels.values(),
            )
            for finding in self.findings
        ]

"""Plays events to rules through the real engine. Times are seconds from START."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from askew.data.events import Events
from askew.data.time import SECOND, parse_time
from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine
from askew.rules.rule import Rule
from askew.specs.load import load_config
from askew.v1.rule_pb2 import RuleDeployment
from askew.windows import Batch

START = parse_time("2026-03-02")


def config_of(*rules, monitors=()):
    """A rule is a dict of its keys; it is called `r` and reads the stream `s` unless it says otherwise."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "askew.yml")
        rules = [{"name": "r", **({} if "findings" in rule else {"events": "s"}), **rule} for rule in rules]
        path.write_text(json.dumps({"rules": rules, "monitors": list(monitors)}, indent=1))
        return load_config(path)


def at(seconds):
    return START + round(seconds * SECOND)


def events_of(rows):
    """`rows` is a list of dicts or a dict of columns, with the time under `t`."""
    frame = pl.DataFrame(rows, infer_schema_length=None, strict=False)
    times = START + np.round(frame["t"].to_numpy() * SECOND).astype(np.int64)
    return Events.of(times, frame.drop("t").get_columns()).in_order()


class Player:
    def __init__(self, *rules, monitors=()):
        self.config, self.findings, self.now = config_of(*rules, monitors=monitors), [], 0
        self.engine = Engine(START)
        self.engine.change_rules([Rule(RuleDeployment(spec=spec, version=1)) for spec in self.config.rules])

    def send(self, rows=(), stream="s", now=None, until=None, **batch):
        """Events arrive at `now`, which by default is the time of the newest."""
        streams = {stream: events_of(rows)} if len(rows) else {}
        newest = [(events.times[-1] - START) / SECOND for events in streams.values()]
        self.now = max([self.now, *newest]) if now is None else now
        complete = {} if until is None else {"complete_until": at(until), "complete_streams": [stream]}
        self.findings += self.engine.step(Batch(at(self.now), streams=streams, **complete | batch), lambda _: None)
        return self

    def wait(self, until, step=1):
        while self.now < until:
            self.send(now=self.now + step)
        return self

    def restart(self):
        rules = []
        for old in self.engine.rules.values():
            rules.append(Rule(old.deployment))
            rules[-1].load(unpack_columns(pack_columns(old.save())))
        self.engine = Engine(self.engine.now, self.engine.monitors)
        self.engine.change_rules(rules)
        return self

    def status(self, name="r"):
        return self.engine.rules[name].status()

    def spans(self, name="r"):
        """Give each match as its labels, its start and its time."""
        return [
            (*(value for _, value in sorted(one.labels.items())), *map(seconds_of, (one.start, one.time)))
            for one in self.findings
            if one.name == name and one.HasField("match")
        ]


def seconds_of(stamp):
    return (stamp.ToNanoseconds() - START) / SECOND

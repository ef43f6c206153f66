"""The parts that need no server."""

import numpy as np
import pytest

from askew.data.events import Events
from askew.data.time import SECOND
from askew.engine import Engine
from askew.errors import InvalidInput
from askew.rules.rule import Rule
from askew.runtime.cluster_settings import cluster_from_environment
from askew.specs.load import load_config
from askew.v1.cluster_pb2 import Lease, UnitRecord
from askew.v1.ingest_pb2 import LogEntry
from askew.v1.rule_pb2 import RuleDeployment
from askew.windows import Batch
from askew.windows.shard import Shard
from askew_detector.cluster.lanes import merged
from askew_detector.cluster.leases import key_of, units_in
from tests.cluster.workload import CONFIG, Workload


def test_shards_part_the_groups_evenly_and_a_split_moves_none_sideways():
    keys = [(f"host-{number}", "eu") for number in range(8000)]
    halves, quarters = (np.array([Shard("cpu", one, count).has(keys) for one in range(count)]) for count in (2, 4))
    assert (quarters.sum(axis=0) == 1).all()
    assert (halves == quarters[:2] | quarters[2:]).all()
    assert np.ptp(quarters.sum(axis=1)) < 200


def test_a_new_half_counts_only_once_the_old_one_has_shrunk():
    def shards(*pairs):
        leases = {key_of("cpu", one): Lease(unit=UnitRecord(name="cpu", shard=one, shards=of)) for one, of in pairs}
        return sorted(unit.shard for unit in units_in(leases).values())

    assert shards((0, 1), (1, 2)) == [0]
    assert shards((0, 2), (1, 2), (3, 4)) == [0, 1]
    assert shards((0, 2), (1, 4), (2, 4), (3, 4)) == [0, 1, 3]


def test_partitions_are_merged_by_offset_and_entries_made_during_another_s_downtime_are_flagged():
    steady = (LogEntry(offset=offset) for offset in range(10, 100, 10))
    broken = iter([LogEntry(offset=11), LogEntry(offset=41, after_downtime=True), LogEntry(offset=61)])
    entries = merged([steady, broken])
    seen = [(entry.offset, while_down) for _, (entry, while_down) in zip(range(7), entries, strict=False)]
    assert seen == [(10, False), (11, False), (20, True), (30, True), (40, True), (41, False), (50, False)]


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("ASKEW_POSTGRES_URL", "", "needs both"),
        ("ASKEW_POSTGRES_URL", "mysql://db", "postgresql://"),
        ("ASKEW_NATS_URL", "nats://a:1,b:2", "nats://HOST"),
        ("ASKEW_CLUSTER_NAME", 'x"; drop', "small letter"),
        ("ASKEW_PARTITIONS", "65", "from 1 to 64"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variable, value, words):
    for name, text in {
        "ASKEW_NATS_URL": "nats://a:1",
        "ASKEW_POSTGRES_URL": "postgresql://db",
        variable: value,
    }.items():
        monkeypatch.setenv(name, text)
    with pytest.raises(InvalidInput, match=words):
        cluster_from_environment()


@pytest.mark.parametrize("cooldown", [0, 90])
def test_a_rule_that_is_split_at_any_moment_makes_the_matches_of_the_whole(tmp_path, cooldown):
    (path := tmp_path / "askew.yml").write_text(CONFIG)
    spec = next(rule for rule in load_config(path).rules if rule.name == "takeover")
    spec.cooldown.FromSeconds(cooldown)
    story, deployment = Workload(), RuleDeployment(spec=spec, version=1)

    def running(shard=None, saved=None):
        engine, rule = Engine(shard=shard), Rule(deployment)
        if saved:
            rule.load(saved)
        engine.change_rules([rule])
        return engine

    def step(engine, window):
        frame, until = story.events(window), int(story.time(window + 1).timestamp()) * SECOND
        events = Events.of(frame["timestamp"].dt.epoch("ns").to_numpy(), frame.drop("timestamp").get_columns())
        batch = Batch(until, complete_until=until, streams={"logins": events}, complete_streams=["logins"])
        return [finding.id for finding in engine.step(batch, print)]

    whole, parts = running(), [running()]
    for window in range(400, 460):
        if window in (417, 433):
            count, saved = 2 * len(parts), [part.rules["takeover"].save() for part in parts]
            parts = [running(Shard("takeover", one, count), saved[one % len(saved)]) for one in range(count)]
            for part in parts:
                part.confine(0, count // 2)
        assert sorted(id for part in parts for id in step(part, window)) == sorted(step(whole, window))
    assert whole.rules["takeover"].tally.counts["matches"] > 50

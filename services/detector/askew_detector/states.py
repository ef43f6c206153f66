"""An engine's monitors and rules, into a checkpoint and out of one."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from askew.data.arrays import Array
from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine, Judge
from askew.engine.companion import Companion
from askew.engine.leads import Leads
from askew.engine.monitor import Monitor
from askew.v1.modeler_pb2 import Deployment
from askew.v1.storage_pb2 import Checkpoint, Columns, MonitorCheckpoint
from askew_detector.versions import make_rule, make_rule_companion

if TYPE_CHECKING:
    from askew.windows.shard import Shard

# Arrays, and the place in a checkpoint that they are to be packed into.
Copies = list[tuple[dict[str, Array], Columns]]


def copy_state(engine: Engine, checkpoint: Checkpoint) -> Copies:
    """Say in the checkpoint what runs. The rest is left to `pack`, which is slow and needs no engine."""
    checkpoint.now_unix_nano, checkpoint.leads = engine.now, engine.leads.save()
    copies: Copies = []
    for monitor in engine.monitors.values():
        saved = checkpoint.monitors.add(
            deployments=[judge.deployment for judge in monitor.judges],
            companion=monitor.companion.deployment if monitor.companion else None,
        )
        copies.append((monitor.save(), saved.state))
    for name, rule in engine.rules.items():
        companion = engine.rule_companions.get(name)
        part = checkpoint.rules.add(deployment=rule.deployment, companion=companion.deployment if companion else None)
        copies.append((rule.save() | (companion.save() if companion else {}), part.state))
    return copies


def pack(copies: Copies) -> None:
    """State can be large, so each array goes once it is packed."""
    for state, packed in copies:
        pack_columns(_emptying(state), into=packed, short_lived=True)


def _emptying(state: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    while state:
        yield state.popitem()


def restored_engine(
    saved: Checkpoint, judge_of: Callable[[Deployment], Judge], leads: Leads, shard: "Shard | None"
) -> Engine:
    monitors = [_restored_monitor(part, judge_of) for part in saved.monitors]
    engine = Engine(saved.now_unix_nano, {monitor.spec.name: monitor for monitor in monitors}, leads, shard)
    rules, companions = [], {}
    for part in saved.rules:
        rule, state = make_rule(part.deployment), unpack_columns(part.state)
        rule.load(state)
        rules.append(rule)
        if part.HasField("companion"):
            companions[rule.spec.name] = make_rule_companion(part.companion, make_rule(part.companion.deployment))
            companions[rule.spec.name].load(state)
    engine.change_rules(rules, companions=companions)
    if shard and shard.count > max(saved.shards, 1):
        engine.confine(saved.offset, max(saved.shards, 1))
    return engine


def _restored_monitor(saved: MonitorCheckpoint, judge_of: Callable[[Deployment], Judge]) -> Monitor:
    companion = None
    if saved.HasField("companion"):
        companion = Companion(saved.companion, judge_of(saved.companion.deployment))
    monitor = Monitor(list(map(judge_of, saved.deployments)), companion)
    monitor.load(unpack_columns(saved.state))
    return monitor

"""Compiles the engine's kernels, or loads them from the cache, before real data has to wait for that."""

from functools import cache

import numpy as np

from askew.data.samples import MetricSamples, Samples
from askew.data.time import MINUTE, SECOND
from askew.engine.engine import Engine
from askew.engine.judge import Judge
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MISSING_ZERO
from askew.windows import Batch


def warm_up() -> None:
    deployment = Deployment()
    deployment.spec.name = deployment.spec.metric = "target"
    deployment.spec.drivers.add(metric="driver", missing=MISSING_ZERO)
    deployment.spec.window.FromNanoseconds(MINUTE)
    engine = Engine()
    engine.deploy(Judge(deployment))
    rows = MetricSamples([{}], Samples(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1)))
    engine.step(Batch(MINUTE, {"target": rows, "driver": rows}, MINUTE, ("target", "driver")), lambda _: None)
    engine.step(Batch(MINUTE + SECOND), lambda _: None)


@cache
def warm_up_rules() -> None:
    import polars as pl

    from askew.data.events import Events
    from askew.rules.rule import Rule
    from askew.specs.rules import complete_rule
    from askew.v1.rule_pb2 import RuleDeployment, RuleSpec, Step

    steps = [Step(where="timestamp > 0"), Step(where="name <> first.name")]
    rule = Rule(RuleDeployment(spec=complete_rule(RuleSpec(name="rule", events="stream", sequence=steps))))
    events = {
        "stream": Events.of(np.array([MINUTE, MINUTE]), [pl.Series("name", ["a", "b"]), pl.Series("size", [1, 2])])
    }
    rule.step(Batch(MINUTE, {}, MINUTE, streams=events, complete_streams=events), {}, {}, tick=True)
    rule.clear_out()

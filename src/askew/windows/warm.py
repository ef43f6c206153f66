"""Loads what only some monitors need, so that no live window waits for an import or a compiler."""

from dataclasses import replace

import numpy as np

from askew.data.samples import MetricSamples, Samples
from askew.data.selector import NAME_LABEL, sole_name
from askew.specs.inputs import all_inputs, is_pooled, sources_of
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows.batch import Batch
from askew.windows.windower import Windower


def rehearse(spec: MonitorSpec) -> None:
    """Pass one made-up row of each input through windows like the monitor's own."""
    several = [name for name, is_stream in sources_of(spec) if not is_stream and sole_name(name) is None]
    if not (spec.inputs or several or any(map(is_pooled, all_inputs(spec)))):
        return
    trial = MonitorSpec()
    trial.CopyFrom(spec)
    trial.by[:] = ["key", NAME_LABEL] if several else ["key"]
    zero, streams = np.zeros(1, np.int64), {}
    for one in all_inputs(trial):
        if one.events:
            import polars as pl

            from askew.data.events import Events

            one.where, one.field = "key > 0", "key"
            streams[one.events] = Events.of(zero, [pl.Series("key", [1])])
    rows = MetricSamples([{"key": "1"}], Samples(zero, zero, np.ones(1)))
    metrics = {source.name: rows for source in sources_of(trial) if not source.is_stream}
    windower, end = Windower(trial), 2 * trial.window.ToNanoseconds()
    batch = Batch(end, metrics, end, list(metrics), streams=streams, complete_streams=list(streams))
    windower.step(replace(batch, complete_names=dict.fromkeys(several, ("",))), tick=bool(several))
    list(windower.closed())

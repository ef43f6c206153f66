"""Loads what only some monitors need, so that no live window waits for an import or a compiler."""

import numpy as np

from askew.data.samples import MetricSamples, Samples
from askew.specs.inputs import all_inputs, is_pooled, sources_of
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows.batch import Batch
from askew.windows.windower import Windower


def rehearse(spec: MonitorSpec) -> None:
    """Pass one made-up row of each input through windows like the monitor's own."""
    if not spec.inputs and not any(map(is_pooled, all_inputs(spec))):
        return
    trial = MonitorSpec()
    trial.CopyFrom(spec)
    trial.by[:] = ["key"]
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
    windower.step(Batch(end, metrics, end, list(metrics), streams=streams, complete_streams=list(streams)))
    list(windower.closed())

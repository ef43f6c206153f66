"""A fleet that is large enough to flood, and versions of its monitor that have been tampered with."""

import hashlib
import time

import numpy as np
import polars as pl

from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import ExportedVersion
from tests.support.stack import eventually


class Hosts:
    """Windows of 10 s of noise around 50, with a standard deviation of 1."""

    COUNT, HISTORY, END = 40, 400, 1200

    def __init__(self, stack, keys=""):
        self._stack, self.window = stack, self.HISTORY
        self._start = (time.time_ns() // (10 * SECOND) - self.END - 1) * 10 * SECOND
        self._values = 50 + np.random.default_rng(5).normal(size=(self.END, self.COUNT))
        self.monitor = f"{{name: cpu, metric: cpu_usage, by: [host], window: 10s, close: writer, {keys}}}"

    def train(self, rest=""):
        self._stack.apply(f"monitors: [{self.monitor}]\n{rest}")
        self._stack.client.write_samples(self.rows(0, self.HISTORY), backfill=True)
        self._stack.client.train("cpu")
        return self

    def time(self, window):
        return to_datetime(self._start + window * 10 * SECOND)

    def play(self, windows, added=0, noise=1):
        """`added`, and `noise` as a factor, are by window and host."""
        first, self.window = self.window, self.window + windows
        self._values[first : self.window] = 50 + noise * (self._values[first : self.window] - 50) + added
        self._stack.client.write_samples(self.rows(first, self.window), complete_until=self.time(self.window))

    def verdict(self):
        """Give the running verdict, once it covers all that was played, or None if the trial is over."""

        def settled():
            rollout = self._stack.client.rollout("cpu")
            verdicts = [one for one in rollout.verdicts if one.until == self.time(self.window)]
            return verdicts[-1:] or (rollout.companion is None and [None])

        return eventually(settled)[0]

    def import_narrowed(self, share):
        """Store version 1 again, with bands that are this share as wide."""
        path = self._stack.folder / "cpu.askew"
        self._stack.client.export_version("cpu", 1, path)
        return self._stack.client.import_version("cpu", altered(path, lambda version: narrow(version, share))).version

    def rows(self, first, end):
        return pl.DataFrame(
            {
                "timestamp": time_column(self._start + np.arange(first, end).repeat(self.COUNT) * 10 * SECOND),
                "metric": "cpu_usage",
                "value": self._values[first:end].ravel(),
                "host": [f"h{host:02}" for host in range(self.COUNT)] * (end - first),
            }
        )


def narrow(version, share):
    for fit in version.fits:
        fit.calibration.edges[:] = [edge * share for edge in fit.calibration.edges]
    return version


def altered(path, change, *, rehash=True):
    exported = ExportedVersion.FromString(path.read_bytes())
    version = ModelVersion.FromString(exported.model)
    change(version)
    exported.model = version.SerializeToString()
    if rehash:
        exported.info.sha256 = hashlib.sha256(exported.model).hexdigest()
    path.with_name("altered").write_bytes(exported.SerializeToString())
    return path.with_name("altered")

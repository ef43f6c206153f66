"""Ingest's own parts and files, with no thread: time passes, and upkeep runs, only when a test says so."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np

from askew.data.samples import Samples
from askew.data.spellings import joined, series_in
from askew.runtime.database import Database
from askew.runtime.settings import Settings
from askew.v1.ingest_pb2 import ListSeriesRequest, WriteSamplesRequest
from askew_ingest.ended_series import Charge
from askew_ingest.log import SqliteLog
from askew_ingest.schema import MIGRATIONS
from askew_ingest.series import SeriesRegistry
from askew_ingest.servicer import Ingest
from tests.support.timeline import MONDAY


class SteppedIngest(ExitStack):
    def __init__(self, folder, retention):
        super().__init__()
        self.folder, self.now = folder, MONDAY
        self._settings = Settings(folder=folder, listen="", peers="", sample_retention=retention)
        self.restart()

    def restart(self):
        self.close()
        self.log = self.enter_context(closing(SqliteLog(self.folder / "log.db")))
        self.database = self.enter_context(closing(Database(self.folder / "history.db", MIGRATIONS)))
        self.registry = SeriesRegistry(self.database)
        service = SimpleNamespace(settings=self._settings, repeat=lambda *_, **__: None)
        self.calls = Ingest(service, self.log, self.database, self.registry, lambda: self.now, Charge(self.database))

    def wait(self, time, *, released=True):
        """Unless the log is `released`, the detector is away."""
        self.now += time
        self.calls.writer.tick()
        if released:
            self.calls.upkeep.release(self.log.last_offset, self.now)
        self.calls.upkeep.run(self.now)
        self.registry.shrink()

    def request(self, spellings=(), handles=()):
        """One sample of each series, now."""
        request = WriteSamplesRequest(new_spellings=joined(spellings), store_id=self.registry.store_id)
        series = np.concatenate([-1 - np.arange(len(spellings)), np.array(handles, np.int64)])
        Samples(series, np.full(len(series), self.now), np.ones(len(series))).encode(request.samples)
        return request

    def write(self, spellings=(), handles=()):
        return self.calls.write_samples(self.request(spellings, handles))

    def listed(self, **keys):
        return dict(series_in(self.registry.listing(ListSeriesRequest(as_spellings=True, **keys))))

    def stored(self):
        """Give the handle and time of every sample."""
        roster = self.registry.roster
        parts = self.calls.history.read(roster.handles_at(roster.selected(None)), 0, self.now + 1)
        samples = Samples.join(list(parts))
        return sorted(zip(samples.series.tolist(), samples.times.tolist(), strict=True))

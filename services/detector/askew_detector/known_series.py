"""The labels of the series that the log has lately spoken of. Ingest has them all, so these may go at any time."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from itertools import compress

import numpy as np

from askew.data.arrays import Ints
from askew.data.catalog import Catalog
from askew.data.samples import MetricSamples, Samples
from askew.data.spellings import separated
from askew.data.wire import fill
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.ingest_pb2 import ListSeriesRequest, LogEntry
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.windows.hash_index import HashIndex

log = logging.getLogger(__name__)

# By metric or selector: its samples, and the names under it that are complete.
Split = tuple[dict[str, MetricSamples], dict[str, list[str]]]

REVIEW_SECONDS = 3600
FEWEST_WORTH_FORGETTING = 10_000


class Fetched:
    """Some of ingest's series, numbered from 1 in the order in which they came."""

    def __init__(self) -> None:
        self._catalog, self._index, self._lock = Catalog(), HashIndex(np.zeros(1)), threading.Lock()
        self.highest_handle = 0

    def __len__(self) -> int:
        return self._catalog.last_handle

    def numbers_of(self, handles: Ints) -> Ints:
        """Give -1 for one that is not here."""
        return self._index.find(handles.view(np.uint64))

    def add(self, handles: Ints, spellings: Sequence[bytes]) -> None:
        new = self.numbers_of(handles) < 0
        with self._lock:
            self._catalog.extend_spelt(list(compress(spellings, new.tolist())), handles[new].tolist())
        self._index.add(handles[new])
        self.highest_handle = int(handles.max(initial=self.highest_handle))

    def let_go(self) -> None:
        with self._lock:
            self._catalog.forget_selections()

    def split(self, samples: Samples, completed: Collection[str], wanted: Collection[str]) -> Split:
        with self._lock:
            metrics = self._catalog.split(samples, wanted) if len(samples) else {}
            return metrics, self._catalog.names_under(completed, wanted)


class KnownSeries:
    """Once it holds twice the series that sent in its first hour, it starts afresh. So those that have ended go."""

    def __init__(self, ingest: Peer, clock: Callable[[], float] = time.monotonic) -> None:
        self._ingest, self._stub, self._clock = ingest, IngestServiceStub(ingest.channel), clock
        self._lock, self._has_missed = threading.Lock(), True
        # `_most` is 0 during the first hour.
        self._fetched, self._most, self._next_review = Fetched(), 0, clock() + REVIEW_SECONDS
        # So that the kernel is compiled before the first entry.
        self._fetched.numbers_of(np.zeros(0, np.int64))

    def look_up(self, samples: Samples) -> tuple[Fetched, Samples]:
        """Give the series, and the samples with their numbers there in place of handles."""
        if not len(samples):
            return self._fetched, samples
        with self._lock:
            fetched, numbers, unknown = self._numbered(samples.series)
        numbered = Samples(numbers, samples.times, samples.values)
        if unknown:
            log.error("Ingest no longer has the series of %d samples, which are not judged.", unknown)
        return fetched, numbered[numbers > 0] if unknown else numbered

    def look_ahead(self, entries: Sequence[LogEntry]) -> None:
        """While series are being fetched, one call serves all the entries that wait."""
        if self._has_missed and len(entries) > 1:
            handles = np.concatenate([np.asarray(entry.samples.series, np.int64) for entry in entries])
            with self._lock:
                self._has_missed = False
                self._numbered(handles)

    def _numbered(self, handles: Ints) -> tuple[Fetched, Ints, int]:
        """Also count those that ingest does not have."""
        if self._clock() >= self._next_review:
            self._review()
        if (numbers := self._fetched.numbers_of(handles)).min(initial=0) == 0:
            return self._fetched, numbers, 0
        self._fetch(np.unique(handles[numbers < 0]))
        numbers = self._fetched.numbers_of(handles)
        return self._fetched, numbers, int(np.count_nonzero(numbers < 0))

    def _fetch(self, handles: Ints) -> None:
        self._has_missed = True
        request = ListSeriesRequest(after_handle=self._fetched.highest_handle, as_spellings=True)
        with self._ingest.errors():
            for reply in self._stub.ListSeries(fill(request, handles=handles), timeout=10 * CALL_SECONDS):
                self._fetched.add(np.asarray(reply.table.handles, np.int64), separated(reply.table.spellings))

    def _review(self) -> None:
        self._next_review = self._clock() + REVIEW_SECONDS
        if not self._most:
            self._most = max(2 * len(self._fetched), FEWEST_WORTH_FORGETTING)
        elif len(self._fetched) >= self._most:
            self._fetched.let_go()
            self._fetched, self._most = Fetched(), 0

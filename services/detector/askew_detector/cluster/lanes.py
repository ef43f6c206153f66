"""Reading the log. Monitors and rules that need the same partitions share a lane, which decodes each entry once."""

import logging
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Protocol

from askew.cluster.partitions import partitions_of
from askew.errors import LostPlace, Unavailable
from askew.runtime.service import Service
from askew.specs import inputs, rules
from askew.v1.ingest_pb2 import LogEntry
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_detector.arrivals import Arrival
from askew_detector.known_series import KnownSeries, Split

log = logging.getLogger(__name__)

Partitions = tuple[int, ...]
# Given a partition and an offset, it gives the entries after that, without end.
Follow = Callable[[int, int], Generator[LogEntry, None, None]]

_RETRY_SECONDS = 0.2


def partitions_read_by(monitors: Iterable[MonitorSpec], rule_specs: Iterable[RuleSpec], count: int) -> Partitions:
    sources = [source for spec in monitors for source in inputs.sources_of(spec)]
    streams = [source.name for spec in rule_specs for source in rules.sources_of(spec) if not source.is_findings]
    streams += [source.name for source in sources if source.is_stream]
    return partitions_of([source.name for source in sources if not source.is_stream], streams, count)


def merged(partitions: Sequence[Iterator[LogEntry]]) -> Iterator[tuple[LogEntry, bool]]:
    """Give entries in order of offset, which is the same on every reading. Flag those made while another was down."""
    heads = [next(entries) for entries in partitions]
    while True:
        first = min(range(len(heads)), key=lambda one: heads[one].offset)
        yield heads[first], any(head.after_downtime for head in heads if head is not heads[first])
        heads[first] = next(partitions[first])


class LaneArrival(Arrival):
    def __init__(self, entry: LogEntry, series: KnownSeries, lane: "_Lane", *, while_down: bool) -> None:
        super().__init__(entry, series)
        self.partitions, self.previous, self.while_down = lane.partitions, lane.position, while_down
        self._wanted = lane.wanted

    @cached_property
    def _whole(self) -> Split:
        return super()._split(self._wanted)

    def _split(self, wanted: Collection[str]) -> Split:
        if not self._wanted.issuperset(wanted):
            return super()._split(wanted)
        metrics, under = self._whole
        return {one: metrics[one] for one in wanted if one in metrics}, {
            one: under[one] for one in wanted if one in under
        }


class Rider(Protocol):
    @property
    def partitions(self) -> Partitions: ...

    @property
    def metrics(self) -> frozenset[str]: ...

    @property
    def offset(self) -> int: ...

    def take(self, arrival: LaneArrival) -> None: ...


class Lanes:
    def __init__(self, service: Service, follow: Follow, series: KnownSeries, riders: Callable[[], Iterable[Rider]]):
        self.service, self.follow, self.series, self.riders = service, follow, series, riders
        self._lanes: dict[Partitions, _Lane] = {}
        self._opening = threading.Lock()

    def open_needed(self) -> None:
        with self._opening:
            lanes = {partitions: lane for partitions, lane in self._lanes.items() if lane.is_alive()}
            for partitions in {rider.partitions for rider in self.riders()} - {(), *lanes}:
                lanes[partitions] = _Lane(self, partitions)
                lanes[partitions].start()
            self._lanes = lanes

    @property
    def problem(self) -> str:
        return next((lane.problem for lane in self._lanes.values() if lane.problem and lane.is_alive()), "")


class _Lane(threading.Thread):
    def __init__(self, lanes: Lanes, partitions: Partitions) -> None:
        super().__init__(daemon=True)
        self._lanes, self.partitions, self.problem = lanes, partitions, ""
        self.position, self.wanted = 0, frozenset[str]()

    def run(self) -> None:
        service = self._lanes.service
        while riders := self._riders():
            try:
                self._read(min(rider.offset for rider in riders))
            except (Unavailable, LostPlace) as error:
                self.problem = str(error)
                service.stopping.wait(_RETRY_SECONDS)
            except Exception as error:
                if not service.stopping.is_set():
                    log.exception("Stopping: %s", error)
                    service.fail(str(error) or type(error).__name__)

    def _riders(self) -> list[Rider]:
        if self._lanes.service.stopping.is_set():
            return []
        return [rider for rider in self._lanes.riders() if rider.partitions == self.partitions]

    def _read(self, after: int) -> None:
        """Return when there are no riders, or when one has come that is further back."""
        self.position = after
        with ExitStack() as streams:
            partitions = [streams.enter_context(closing(self._lanes.follow(one, after))) for one in self.partitions]
            for entry, while_down in merged(partitions):
                if not (riders := self._riders()) or min(rider.offset for rider in riders) < self.position:
                    return
                # The catalog searches a set for selectors only when it is a new object.
                if (wanted := frozenset[str]().union(*(rider.metrics for rider in riders))) != self.wanted:
                    self.wanted = wanted
                with (arrival := LaneArrival(entry, self._lanes.series, self, while_down=while_down)).judging():
                    for rider in riders:
                        rider.take(arrival)
                self.position, self.problem = entry.offset, ""

"""Matches as columns. They become findings only when someone reads them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.identity import id_of
from askew.data.time import EARLIEST, stamp
from askew.data.wire import pack_columns, unpack_columns
from askew.rules.carried import unpack_fields, unpack_key
from askew.rules.wording import summary_of
from askew.specs.rules import conditions_of, sources_of
from askew.v1.finding_pb2 import CAUSE_RULE, FINDING_KIND_MATCH, Finding
from askew.v1.match_pb2 import MatchedEvent
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.storage_pb2 import MatchBlock

_MOST_BYTES_CARRIED = 1 << 18


@dataclass(frozen=True)
class Matches:
    """In order of time. Each has a `time`, a `length` in events, and `ties`: its actor's earlier ones at that time.

    The columns named `event_…` have a row for each of those events, and `measures` has a value for each of `stats` and
    event. `text` holds what is `carried` of each event.
    """

    deployment: RuleDeployment
    stats: Sequence[str]
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, wanted: Flags) -> Self:
        events = np.repeat(wanted, self.columns["length"])
        picks = {"text": np.repeat(events, self.columns["event_size"]), "measures": np.repeat(events, len(self.stats))}
        columns = {
            name: column[picks.get(name, events if name.startswith("event_") else wanted)]
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    @property
    def times(self) -> Ints:
        return self.columns["time"]

    def encode(self) -> bytes:
        block = MatchBlock(deployment=self.deployment, stats=self.stats)
        # Beside the spec and the texts, compressing a few numbers would save next to nothing.
        pack_columns(self.columns, into=block.columns, short_lived=True)
        return block.SerializeToString()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        block = MatchBlock.FromString(data)
        return cls(block.deployment, block.stats, unpack_columns(block.columns))

    def first_since(self, time: int) -> int:
        return int(np.searchsorted(self.times, max(time, EARLIEST)))

    def findings(self, first: int = 0) -> Iterator[Finding]:
        return map(self._finding, range(first, len(self)))

    def actors(self) -> list[list[str]]:
        """Give each match's values of `by`."""
        return [unpack_key(self._texts(event)[0]) for event in self._first_events[:-1].tolist()]

    @cached_property
    def _first_events(self) -> Ints:
        return np.cumulative_sum(self.columns["length"], dtype=np.int64, include_initial=True)

    @cached_property
    def _text_starts(self) -> Ints:
        return np.cumulative_sum(self.columns["event_size"], dtype=np.int64, include_initial=True)

    @cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        spec = self.deployment.spec
        steps = [step.name or str(position + 1) for position, step, _ in conditions_of(spec)]
        return steps, [source.name for source in sources_of(spec)]

    def _texts(self, event: int) -> tuple[bytes, bytes]:
        text = self.columns["text"][self._text_starts[event] : self._text_starts[event + 1]].tobytes()
        return text[: self.columns["event_key_size"][event]], text[self.columns["event_key_size"][event] :]

    def _finding(self, row: int) -> Finding:
        spec, time = self.deployment.spec, int(self.times[row])
        first, last = int(self._first_events[row]), int(self._first_events[row + 1]) - 1
        labels = dict(zip(spec.by, unpack_key(self._texts(first)[0]), strict=True))
        digest = id_of([spec.name, sorted(labels.items()), time, int(self.columns["ties"][row])])
        finding = Finding(
            id=digest,
            incident=digest,
            kind=FINDING_KIND_MATCH,
            cause=CAUSE_RULE,
            name=spec.name,
            labels=labels,
            start=stamp(self.columns["event_time"][first]),
            time=stamp(time),
            version=self.deployment.version,
            severity=spec.severity,
        )
        fitting = np.searchsorted(self._text_starts, self._text_starts[first] + _MOST_BYTES_CARRIED)
        carried = [*range(first, min(last, int(fitting))), last]
        finding.match.events.extend(self._event(event, labels) for event in carried)
        finding.match.omitted_events = last - first + 1 - len(carried)
        finding.summary = summary_of(spec, finding)
        return finding

    def _event(self, event: int, labels: Mapping[str, str]) -> MatchedEvent:
        (steps, sources), width = self._names, len(self.stats)
        measures = zip(self.stats, self.columns["measures"][event * width : (event + 1) * width].tolist(), strict=True)
        return MatchedEvent(
            step=steps[self.columns["event_test"][event]],
            stream=sources[self.columns["event_source"][event]],
            time=stamp(self.columns["event_time"][event]),
            fields=unpack_fields(self._texts(event)[1]) | dict(labels),
            stats={name: value for name, value in measures if not math.isnan(value)},
        )

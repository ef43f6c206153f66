"""A version that runs beside the live one: a shadow, a canary or a standby."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.state import Table, load_tables, record_type, save_tables
from askew.engine.judge import Judge
from askew.engine.memory import Memory
from askew.v1.modeler_pb2 import CompanionDeployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_STANDBY
from askew.windows.groups import Key


def lot_of(monitor: str, key: Key) -> float:
    """Give a group its place from 0 to 1, for good. A canary takes those below its share, so a wider one keeps them."""
    digest = hashlib.blake2b("\0".join((monitor, *key)).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


class Companion:
    """Both versions judge each window. One is heard, and the other keeps its incidents in `unheard`."""

    def __init__(self, deployment: CompanionDeployment, judge: Judge) -> None:
        self.deployment, self.judge, self.unheard = deployment, judge, Memory()
        self.makes_findings = deployment.role != COMPANION_ROLE_STANDBY
        self._taken = Table(record_type(taken=np.bool_))
        self._first = Table(record_type(window=np.int64))
        self._tables = self.unheard.tables | {"first": self._first}

    @property
    def first_judged(self) -> int | None:
        return int(self._first.rows["window"][0]) if len(self._first) else None

    def note_judged(self, windows: Ints) -> None:
        if len(windows):
            first = self.first_judged
            self._first.grow(1)
            self._first.rows["window"] = windows.min() if first is None else min(first, windows.min())

    def takes(self, key: Key) -> bool:
        """Say whether it is the one heard for this group. A group that it never saw stays with the live version."""
        share = self.deployment.share
        return share > 0 and key in self.judge.members and lot_of(self.judge.spec.name, key) < share

    def takes_groups(self, keys: Sequence[Key], groups: Ints) -> Flags:
        if (known := len(self._taken)) < len(keys):
            self._taken.grow(len(keys))
            self._taken.rows["taken"][known:] = [self.takes(key) for key in keys[known:]]
        return np.asarray(self._taken.rows["taken"][groups])

    def save(self) -> dict[str, Array]:
        return save_tables("companion", self._tables) | self.judge.save("companion.judge")

    def load(self, saved: Mapping[str, Array]) -> None:
        load_tables("companion", self._tables, saved)
        self.judge.load("companion.judge", saved)

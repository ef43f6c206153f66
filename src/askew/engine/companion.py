"""A version that runs beside the live one: a shadow, a canary or a standby."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.state import Table, load_tables, save_tables
from askew.engine.evidence import Sights, Witness
from askew.engine.judge import Judge
from askew.engine.memory import Memory
from askew.v1.modeler_pb2 import CompanionDeployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_STANDBY
from askew.windows import Grid, Windows
from askew.windows.groups import ByGroup, Key


def lot_of(monitor: str, key: Key) -> float:
    """Give a group its place from 0 to 1, for good. A canary takes those below its share, so a wider one keeps them."""
    digest = hashlib.blake2b("\0".join((monitor, *key)).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


class Companion:
    """Both versions judge each window. One is heard, and the other keeps its incidents in `unheard`."""

    def __init__(self, deployment: CompanionDeployment, judge: Judge) -> None:
        self.deployment, self.judge, self.unheard = deployment, judge, Memory()
        self.is_standby = deployment.role == COMPANION_ROLE_STANDBY
        self.witness = Witness(Grid(judge.spec))
        self._taken = ByGroup(np.bool_)

    @property
    def _tables(self) -> dict[str, Table]:
        return self.unheard.tables | self.witness.tables

    def forget_evidence(self) -> None:
        self.witness = Witness(Grid(self.judge.spec))

    def compare(self, windows: Windows, live: Sights, own: Sights) -> None:
        self.witness.add(windows.groups, windows.windows, *((live, own) if self.is_standby else (own, live)))

    def takes(self, keys: Sequence[Key], groups: Ints) -> Flags:
        """Say for which groups it is the one heard. A group that it never saw stays with the live version."""
        name, members, share = self.judge.spec.name, self.judge.members, self.deployment.share
        if not share:
            return np.zeros(len(groups), np.bool_)
        taken = self._taken.of(keys, lambda new: [key in members and lot_of(name, key) < share for key in new])
        return np.asarray(taken[groups])

    def keep(self, groups: Ints) -> None:
        self.unheard.keep(groups)
        self.witness.keep(groups)

    def save(self) -> dict[str, Array]:
        return save_tables("companion", self._tables) | self.judge.save("companion.judge")

    def load(self, saved: Mapping[str, Array]) -> None:
        load_tables("companion", self._tables, saved)
        self.judge.load("companion.judge", saved)

"""A version's calibration as the kernels step it, and the part of it that moves and is saved."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from askew.data.arrays import Array, Ints, Records
from askew.data.soundness import require_sound
from askew.scoring.limits import KNOT_FIELDS, LIMIT, RARITY
from askew.scoring.signals import BELOW, FALL, SETTINGS, SIGNAL_COUNT, TRACKER, TRACKS
from askew.v1.model_pb2 import Fit

_MOVING = (*TRACKS, "spread_floor", "spread_base", "dispersion", "held_level", "held_error", "held", "beat_record")
_ALWAYS_MOVING = ("used", "level", "near", "last_value", "held_level", "held_error", "held")


class Tracks:
    """Each array is by fit and member."""

    def __init__(self, fits: Sequence[Fit], count: int) -> None:
        # Where each member lies in a fit. The extra column answers for member -1, a group that the version lacks.
        self.places = np.full((len(fits), count + 1), -1)
        self._trackers = np.zeros((len(fits), count), TRACKER)
        self._limits = np.zeros((len(fits), count, SIGNAL_COUNT, 2), LIMIT)
        self._rarities = np.zeros((len(fits), count), RARITY)
        self.arrays: tuple[Records, ...] = (self._trackers, self._limits, self._rarities)
        for position, fit in enumerate(fits):
            self._calibrate(position, fit)

    def take_held(self, ours: Ints, earlier: "Tracks", theirs: Ints) -> None:
        """Take over, for these members, where an open incident has settled."""
        own, old = self._trackers, earlier._trackers
        holding = np.argmax(old["held"][:, theirs] > 0, axis=0), theirs
        own["held_error"][:, ours], own["held"][:, ours] = old["held_error"][holding], old["held"][holding]
        own["held_level"][:, ours] = own["level"][:, ours] + old["held_level"][holding] - old["level"][holding]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undo, at the end, whatever has been judged meanwhile."""
        memories = [one.reshape(-1).view(np.uint8) for one in self.arrays]
        before = [memory.copy() for memory in memories]
        yield
        for memory, copy in zip(memories, before, strict=True):
            memory[:] = copy

    def save(self, prefix: str) -> dict[str, Array]:
        if not self._trackers.size:
            return {}
        saved = {f"{prefix}.{name}": self._trackers[name].flatten() for name in _ALWAYS_MOVING}
        # Whole records are copied ten times as fast as their fields one by one, and scoring waits for this.
        used = np.flatnonzero(self._trackers["used"])
        trackers, limits = (_copy_of(records, used) for records in (self._trackers, self._limits))
        return saved | {f"{prefix}.{name}": one.reshape(-1) for name, one in _moving_in_use(trackers, limits).items()}

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        if not self._trackers.size:
            return
        for name in _ALWAYS_MOVING:
            self._trackers[name] = saved[f"{prefix}.{name}"].reshape(self._trackers.shape)
        for name, column in _moving_in_use(self._trackers, self._limits).items():
            column[self._trackers["used"]] = saved[f"{prefix}.{name}"].reshape(-1, *column.shape[2:])

    def _calibrate(self, position: int, fit: Fit) -> None:
        members = np.asarray(fit.groups, np.int64)
        require_sound(((members >= 0) & (members < self._trackers.shape[1])).all(), "groups")
        self.places[position, members] = np.arange(len(members))
        columns = {name: self._trackers[position][name] for name in (*SETTINGS, *TRACKS)}
        columns |= {name: self._rarities[position][name] for name in (*KNOT_FIELDS, "positive")}
        columns |= {f"{name}s": self._limits[position][name] for name in ("edge", "record")}
        for name, column in columns.items():
            given = np.asarray(getattr(fit.calibration, name))
            whole = given.size == len(members) * math.prod(column.shape[1:])
            require_sound(whole and (name == "last_value" or not np.isnan(given).any()), "calibrations")
            column[members] = given.reshape(len(members), *column.shape[1:])


def _copy_of(records: Records, places: Ints) -> Records:
    """`records` are by fit and member, and `places` count through both."""
    size = records.itemsize * math.prod(records.shape[2:])
    rows = np.take(records.reshape(-1).view(np.uint8).reshape(-1, size), places, axis=0)
    return rows.view(records.dtype).reshape(len(places), *records.shape[2:])


def _moving_in_use(trackers: Records, limits: Records) -> dict[str, Array]:
    """A fit that has only stood by for a member still has these as the version gave them."""
    tracks = {name: trackers[name] for name in _MOVING if name not in _ALWAYS_MOVING}
    records = {name: limits[name] for name in ("record", "pending")}
    return tracks | records | {"fall_edge": limits["edge"][..., FALL, BELOW]}

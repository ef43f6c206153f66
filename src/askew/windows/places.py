"""How many groups an input may hold, and when dropping those that are spare is worth the work."""

import sys

import numpy as np

from askew.data.arrays import Flags, Record
from askew.data.record import with_attributes
from askew.data.state import Table, record_type
from askew.data.time import MINUTE
from askew.v1.spec_pb2 import MonitorSpec

MOST_GROUPS = 2_000_000
FEWEST_WORTH_DROPPING = 1000
# From the first share of the limit on, idle groups give way until the second is reached.
_NEARLY_FULL, _ROOMY = 0.9, 0.75
# `groups` and `left_out_before` are as of the last review.
_STATE = record_type(minute=np.int64, groups=np.int64, left_out=np.int64, left_out_before=np.int64)


class Places:
    def __init__(self, monitor: MonitorSpec, feed: Record) -> None:
        self.table, self._most, self._feed = Table(_STATE, 1), monitor.max_groups or MOST_GROUPS, feed
        self._state = with_attributes(self.table.rows[0])

    @property
    def left_out(self) -> int:
        """The rows of groups that found no place."""
        return int(self._state.left_out)

    def leave_out(self, rows: int) -> None:
        self._state.left_out += rows

    def forget_count(self) -> None:
        self._state.left_out = 0

    def room(self, groups: int) -> int:
        """Training and files have no wall time, in which a group could give its place up. So they have no limit."""
        return max(self._most - groups, 0) if self._feed.now else sys.maxsize

    @property
    def next_due(self) -> int:
        return int(self._state.minute + 1) * MINUTE

    def is_due(self) -> bool:
        """Say yes once a minute."""
        before, self._state.minute = self._state.minute, self._feed.now // MINUTE
        return bool(before != self._state.minute)

    def is_nearly_full(self, groups: int) -> bool:
        return groups >= _NEARLY_FULL * self._most

    def review(self, groups: int) -> int:
        """Say how many groups should give way. None need to, unless new ones have come since the last review."""
        state = self._state
        are_wanted = groups > state.groups or state.left_out > state.left_out_before
        state.groups, state.left_out_before = groups, state.left_out
        return groups - int(_ROOMY * self._most) if are_wanted and self.is_nearly_full(groups) else 0

    def is_worth_dropping(self, spare: Flags) -> bool:
        count = int(np.count_nonzero(spare))
        return is_worth_dropping(count, len(spare)) or (self.is_nearly_full(len(spare)) and count > self._most // 1000)


def is_worth_dropping(count: int, among: int) -> bool:
    """It takes time for all that stay, so waiting for a share of them keeps the work linear."""
    return count >= max(FEWEST_WORTH_DROPPING, among // 4)

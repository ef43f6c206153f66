"""Which of a group's series moved most in each window, so that a finding can point at them."""

import numpy as np

from askew.data.arrays import Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type

# A window's movers are by side (rises, then falls) and rank. `name` is a place in `MemberNames`.
MOVER = record_type(name=np.int32, reach=np.float32)
RANKS = 3
MEMBER_FIELDS = {"name": np.int32, "windows_seen": np.int32, "usual": np.float64}
_MEMORY = 24  # windows
_FEWEST_WINDOWS = 3


@kernel
def note_move(member: Record, value: float, movers: Records) -> None:
    move = value - member.usual
    if not np.isfinite(move):
        return
    if member.windows_seen >= _FEWEST_WINDOWS:
        side, rank = int(move < 0), RANKS
        while rank > 0 and abs(move) > movers[side, rank - 1].reach:
            rank -= 1
            if rank + 1 < RANKS:
                movers[side, rank + 1] = movers[side, rank]
        if rank < RANKS:
            movers[side, rank].name, movers[side, rank].reach = member.name, min(abs(move), 1e38)
    member.windows_seen = min(member.windows_seen + 1, _MEMORY)
    member.usual += move / member.windows_seen

"""Notices one group that has stopped sending while its metric goes on."""

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.data.time import DAY, MINUTE
from askew.scoring.policy import NO_CHANGE, OPENED, RECOVERED, RETIRED
from askew.v1.spec_pb2 import MonitorSpec

SILENCE = record_type(
    start=np.int64,
    empty=np.int32,  # windows in a row
    longest=np.float64,  # of the gaps that have ended; it fades
    filled=np.int32,  # up to `_FEWEST_FILLED`
    open=np.bool_,
)
# The fewest empty windows that make a finding; and whether a group that is often silent gets more.
_PATIENCE = record_type(least=np.int64, fading=np.float64, learned=np.bool_)
_FEWEST_FILLED = 5
_GAPS_MISSED = 3
_SHORTEST = 5 * MINUTE
_HALF_LIFE, _HALF_LIFE_WINDOWS = 7 * DAY, 300
_OUTAGE_FACTOR = 8


def patience_for(spec: MonitorSpec) -> Record:
    width, learned = spec.window.ToNanoseconds(), not spec.HasField("no_data_after")
    least = -(-(_SHORTEST if learned else spec.no_data_after.ToNanoseconds()) // width)
    return np.array([(least, 0.5 ** (1 / max(_HALF_LIFE / width, _HALF_LIFE_WINDOWS)), learned)], _PATIENCE)[0]


@kernel
def step_silences(
    patience: Record,
    silences: Records,
    groups: Ints,
    windows: Ints,
    values: Floats,
    retires: Flags,
    unseen: Flags,
    changes: Array,
    starts: Ints,
) -> None:
    """`unseen` windows fell in a stall of the whole metric, which has a finding of its own."""
    least, learned = patience.least, patience.learned
    for row in range(len(groups)):
        silence, change = silences[groups[row]], NO_CHANGE
        if not np.isnan(values[row]):
            change = RECOVERED if silence.open else NO_CHANGE
            # An outage may talk the pace down only so far.
            gap = min(silence.empty, _OUTAGE_FACTOR * silence.longest + least) if silence.open else silence.empty
            silence.longest = max(gap, patience.fading * silence.longest)
            silence.filled, silence.empty, silence.open = min(silence.filled + 1, _FEWEST_FILLED), 0, False
        elif retires[row]:
            change = RETIRED if silence.open else NO_CHANGE
            silence.filled, silence.empty, silence.open = 0, 0, False
        elif not unseen[row]:
            silence.start = silence.start if silence.empty else windows[row]
            silence.empty += 1
            overdue = silence.filled == _FEWEST_FILLED and silence.empty >= _GAPS_MISSED * (silence.longest + 1)
            if not silence.open and silence.empty >= least and (overdue or not learned):
                silence.open, change = True, OPENED
        changes[row], starts[row] = change, silence.start

"""The records that the windowing kernels step."""

import numpy as np

from askew.data.arrays import Record
from askew.data.record import with_attributes
from askew.data.state import record_type
from askew.specs.inputs import TOTALS, InputSpec, may_be_silent
from askew.v1.spec_pb2 import CLOSE_CLOCK, MonitorSpec
from askew.windows.grid import Grid
from askew.windows.lanes import LANE_FIELDS
from askew.windows.members import MEMBER_FIELDS

# Below every time and every window number, yet safe to subtract from.
LOWEST = -(1 << 62)
HIGHEST = (1 << 63) - 1

# What the spec says about one input. It is not saved.
INPUT_SETTINGS = record_type(
    width=np.int64,
    aggregate=np.int64,
    across=np.int64,
    lateness=np.int64,
    idle=np.int64,  # 0: learn it
    empties_kept=np.int64,  # empty windows to report before a group is retired
    by_clock=np.bool_,
    own=np.bool_,  # the monitored value is made from it, so it is no driver
    total=np.bool_,  # an empty window is zero
    steady=np.bool_,  # samples come all the time, so a late first one means that earlier ones were missed
)

# How often something hears from its producers. These times are on the input's own wall clock, which stands still
# while ingest is down or the whole metric has stalled.
_PACE = {"arrived": np.int64, "usual_gap": np.int64, "gaps_seen": np.int64}

FEED = record_type(
    **_PACE,
    now=np.int64,  # ingest's wall clock
    paused=np.int64,  # how far the input's own wall clock is behind that
    oldest=np.int64,  # of a stream; HIGHEST for a metric, whose groups each have their own beginning
    newest=np.int64,
    completed=np.int64,  # a writer has closed every window below this
    queue_length=np.int64,
    silent_since=np.int64,
    expected_since=np.int64,  # on its own wall clock; LOWEST until samples are to be expected
    stalled_at=np.int64,  # LOWEST unless stalled
    late=np.int64,
    period_start=np.int64,
    period_rows=np.int64,
    period_late=np.int64,
    late_periods=np.int64,
    late_since=np.int64,
)

# One of the metrics under a selector that takes several. Its fields mean what a feed's do.
NAME = record_type(
    **_PACE,
    newest=np.int64,
    completed=np.int64,
    silent_since=np.int64,
    stalled_at=np.int64,  # on the input's own wall clock
    paused=np.int64,  # how long its groups' clocks have stood still in this stall
    pause=np.int64,  # the part of that which the last tick added
    blind_start=np.int64,
    blind_end=np.int64,
)

GROUP = record_type(
    **_PACE,
    born=np.int64,
    oldest=np.int64,
    newest=np.int64,
    # Window numbers, each one past the last: reported <= ready <= closed.
    closed=np.int64,
    ready=np.int64,
    reported=np.int64,
    last_filled=np.int64,
    # The windows below `waiting_below` have waited for their drivers since `waiting_since`.
    waiting_below=np.int64,
    waiting_since=np.int64,
    # Samples in the window being taken, and in the last one that was seen whole.
    taken=np.int64,
    usually_taken=np.float32,
    cell_count=np.int32,
    first_series=np.int32,
    awake=np.bool_,  # its empty windows are reported
    queued=np.bool_,
)

SERIES = record_type(
    **LANE_FIELDS,
    **MEMBER_FIELDS,
    group=np.int32,
    next_in_group=np.int32,
    counter_time=np.int64,  # of its last reading or, unless it is a counter, the start of its last window with a value
    counter_value=np.float64,
)

# The groups that have closed windows to report.
QUEUE = record_type(group=np.int32)

# A span of event time in which Askew could not see.
BLIND_SPAN = record_type(start=np.int64, end=np.int64)


def settings_for(monitor: MonitorSpec, grid: Grid, spec: InputSpec, *, own: bool) -> Record:
    settings, by_clock = np.zeros(1, INPUT_SETTINGS)[0], monitor.close == CLOSE_CLOCK
    for field, value in {
        "width": grid.width,
        "aggregate": spec.aggregate,
        "across": spec.across,
        "lateness": monitor.lateness.ToNanoseconds(),
        "idle": monitor.idle.ToNanoseconds(),
        "empties_kept": grid.windows_in(monitor.forget_after.ToNanoseconds()) if own else 0,
        "by_clock": by_clock,
        "own": own,
        "total": spec.aggregate in TOTALS,
        "steady": by_clock and not may_be_silent(spec),
    }.items():
        settings[field] = value
    return with_attributes(settings)

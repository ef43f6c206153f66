"""The records that the rule kernels step. In a pool, row 0 stands for none and heads the list of free rows."""

from typing import NamedTuple

import numpy as np

from askew.data.arrays import Array, Floats, Ints, Records
from askew.data.state import record_type
from askew.specs.conditions import MEASURES

Link = np.int32
QUARTERS_A_DAY = 96

# Whether an event may be the cause of a finding. The last two come from stored history.
LOUD, JUDGED, BACKFILLED = range(3)

# The event that an instruction reads, if it is not that of a named step.
OF_CURRENT, OF_FIRST, OF_PREVIOUS = -1, -2, -3
LOAD, CONSTANT = -1, -2
# A wait that ends with the sequence's `within`.
UNTIL_WITHIN = -1
# The first three states of every sequence.
DEAD, DONE, START = range(3)

SETTINGS = record_type(
    within=np.int64,
    # How long after an actor's last event its partial matches, and its statistics, can still matter.
    span=np.int64,
    memory=np.int64,
    cooldown=np.int64,
    max_actors=np.int64,
    max_partials=np.int64,
    fanout=np.int64,  # the most moves out of one state
    width=np.int64,  # values kept for each event
    day_stats=np.int64,
    # Sets of bits in an event's `passed`.
    starts=np.int64,
    cancels=np.int64,
    makes_actor=np.int64,
    needs_stats=np.int64,
    keeps=np.bool_,  # a match leaves those with another first event
    anchored=np.bool_,  # an earlier start gives an earlier deadline, so a later one cannot stand in for it
)
STATE = record_type(
    first_move=np.int32,
    end_move=np.int32,
    # Instructions that load what later conditions will read from the events taken so far.
    first_capture=np.int32,
    end_capture=np.int32,
    tests=np.int64,  # all that matter here
    guards=np.int64,  # those that end a partial match
    wait=np.int64,
    after_wait=np.int32,
    stays=np.bool_,  # a later event could make the same move to better effect
    strict=np.bool_,
)
MOVE = record_type(test=np.int32, target=np.int32, repeats=np.bool_)
TEST = record_type(first=np.int32, end=np.int32)
# Its result goes to the register of its own number. A load reads value `b` of event `a`.
INSTRUCTION = record_type(op=np.int32, a=np.int32, b=np.int32, c=np.int32, constant=np.float64)

# `value` is what the statistic is of. It is kept for those who read a match.
OUTPUTS = ("value", *MEASURES)
STAT = record_type(
    over=np.int64,
    min_count=np.int64,
    min_stddev=np.float64,
    bit=np.int64,
    of_actor=np.bool_,
    of_all=np.bool_,
    near=np.int32,
    day_number=np.int32,
    # Positions among an event's values, or -1.
    number=np.int32,
    fingerprint=np.int32,
    quarter=np.int32,
    **{f"{name}_at": np.int32 for name in OUTPUTS},
)

EVENT = record_type(
    time=np.int64,
    passed=np.int64,  # a bit for each test whose own part it passed, and for each statistic that takes it in
    text=np.int64,  # where its actor's key starts; its other fields follow
    hash=np.int32,  # of that key
    key_size=np.int32,
    size=np.int32,
    source=np.int8,
    voice=np.int8,
    spent=np.bool_,  # it has begun a match
)
# The events of a partial match, newest first. Partial matches share what they have in common.
TRAIL = record_type(event=Link, test=np.int32, before=Link, repeated=np.bool_)

_POOLED = {"next": Link, "count": np.int32}
_HASHED = {"hash": np.int32, "chain": Link}
_LISTED = {"older": Link, "newer": Link}
_LIST = {"oldest": Link, "newest": Link}
_MOMENTS = dict.fromkeys(["weight", "mean", "squares", "total", "low", "high"], np.float64)

# `next` and `count` are of its partial matches, which are in order of their start.
ACTOR = record_type(
    **_POOLED, **_HASHED, **_LISTED, last=np.int64, matched=np.int64, ties=np.int32, example=Link, alarm=Link
)
PARTIAL = record_type(**_POOLED, state=np.int32, first=Link, trail=Link, deadline=np.int64)
ALARM = record_type(time=np.int64, actor=Link)
# One statistic of one actor. Actor 0 stands for all.
WINDOW = record_type(
    **_MOMENTS,
    **_LIST,
    newest_time=np.int64,  # of the slice on top of the back stack, which is seldom in the cache
    front=Link,
    back=Link,
    # From the top of the back stack, or once were.
    **dict.fromkeys(["second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"], Link),
    slices=np.int32,
    distinct=np.int32,
    first_visit=Link,
    last_visit=Link,
)
# Its `count` is a slice further down the stack, to be fetched ahead. It is only a hint.
SLICE = record_type(**_POOLED, **_MOMENTS, time=np.int64)
SIGHTING = record_type(**_POOLED, **_HASHED, **_LISTED, time=np.int64, fingerprint=np.float64, window=np.int64)
VISIT = record_type(**_POOLED, time=np.int64, quarter=np.int32)
MATCH = record_type(time=np.int64, ties=np.int32, trail=Link)

COUNTS = ("judged", "unjudged", "matches", "cooled_down", "dropped_partials", "evicted_actors")
HEAD = record_type(
    **_LIST,
    **dict.fromkeys(COUNTS, np.int64),
    seed=np.int64,
    actors=np.int64,
    alarms=np.int64,
    trails=np.int64,
    found=np.int64,
    widest=np.int64,  # the most partial matches that an actor has had
    quiet_until=np.int64,  # earlier deadlines of JUDGED events were the business of the version before
)


class Program(NamedTuple):
    """What the spec says. It is not saved."""

    settings: Records
    states: Records
    moves: Records
    tests: Records
    instructions: Records
    stats: Records
    registers: Floats


class Stores(NamedTuple):
    """What the statistics remember."""

    windows: Records
    slices: Records
    sightings: Records
    sighting_buckets: Array
    visits: Records
    days: Array  # by actor, statistic and quarter of an hour
    sums: Records  # scratch
    crowds: Ints  # scratch


class Machine(NamedTuple):
    head: Records
    events: Records
    values: Floats
    text: Array
    trails: Records
    actors: Records
    actor_buckets: Array
    partials: Records
    alarms: Records
    found: Records
    # Scratch, all zero between uses.
    alike: Records
    tally: Ints

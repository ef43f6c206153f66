"""Plays stored history to a rule, so that it starts with the statistics and partial matches that it would have had."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Array, Flags, Ints
from askew.data.events import Events
from askew.rules.fronts import abreast
from askew.rules.intake import Tally, prepare
from askew.rules.matcher import Matcher
from askew.rules.plan import Plan
from askew.rules.records import BACKFILLED, JUDGED, LOUD
from askew.rules.rule import Progress
from askew.specs.rules import Source
from askew.windows.records import HIGHEST, LOWEST


class Stored(NamedTuple):
    """Some events in order of time, with the entry of the log that brought each."""

    events: Events
    offsets: Ints
    backfilled: Flags


def warm(plan: Plan, progress: Progress, history: Mapping[Source, Iterator[Stored]]) -> dict[str, Array]:
    """Return the state for `Rule.finish_warming`. Live events that the rule has yet to judge are left waiting."""
    matcher, lateness = Matcher(plan), plan.spec.lateness.ToNanoseconds()
    has_run = progress.watermark > LOWEST
    limit = matcher.head["quiet_until"] = progress.watermark if has_run else progress.held_since
    newest = reached = LOWEST
    for source, part, front in abreast(history, lambda part: part.events.times):
        if part is not None:
            times, voices = part.events.times, _voices(part, progress)
            matcher.journal.add(prepare(plan, source, part.events, voices, Tally()))
            newest = max(newest, int(times[-1]))
            limit = min(limit, int(times.min(where=voices == LOUD, initial=HIGHEST)) - 1)
        reached = max(min(front, limit, HIGHEST if has_run else newest - lateness), LOWEST)
        matcher.advance(reached)
    matcher.take_counts()
    return matcher.save() | {"reached": np.array([reached])}


def _voices(part: Stored, progress: Progress) -> Array:
    times = part.events.times
    passed = (times < progress.watermark) | ((times == progress.watermark) & (part.offsets <= progress.held_at))
    voices = np.where(passed | (part.offsets <= progress.born), JUDGED, LOUD)
    return np.where(part.backfilled, BACKFILLED, voices).astype(np.int8)

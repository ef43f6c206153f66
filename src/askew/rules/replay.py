"""Plays stored history to a rule, to see what it would have matched."""

from collections.abc import Iterator, Mapping

import numpy as np

from askew.data.events import Events
from askew.rules.fronts import abreast
from askew.rules.intake import Tally, prepare
from askew.rules.matcher import Matcher
from askew.rules.matches import Matches
from askew.rules.plan import Plan
from askew.rules.records import LOUD
from askew.specs.rules import Source
from askew.v1.rule_pb2 import RuleDeployment


def play(
    deployment: RuleDeployment, plan: Plan, history: Mapping[Source, Iterator[Events]], since: int, until: int
) -> Iterator[Matches]:
    """Give the matches in [since, until). Each source comes in order of time, and is read no further than needed."""
    matcher = Matcher(plan)
    for source, events, front in abreast(history, lambda events: events.times):
        if events is not None:
            matcher.journal.add(prepare(plan, source, events, np.full(len(events), LOUD, np.int8), Tally()))
        if columns := matcher.advance(min(front, until - 1)):
            matches = Matches(deployment, list(plan.measures), columns)
            if wanted := matches[matches.times >= since]:
                yield wanted

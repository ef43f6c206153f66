"""Turns what two versions made of the same data into pass, fail or inconclusive."""

import math
from dataclasses import dataclass

from askew.data.time import format_duration
from askew.data.words import counted
from askew.engine.evidence import patience_of
from askew.v1 import rollout_pb2 as pb
from askew.v1.rollout_pb2 import Evidence, Outcome, Verdict

# Incidents come in clusters, so a version may open this many times its due before chance is even asked.
_TOLERANCE = 3
_CHANCE_OF_NOISE, _CHANCE_OF_FLOOD = 1e-3, 1e-4
_FEWEST_INCIDENTS = 5
_FEWEST_LONE_WINDOWS = 10
# A rule promises no rate of false alarms, so only plain numbers can tell.
_FEWEST_MATCHES = 50


@dataclass(frozen=True)
class Yardstick:
    """What the evidence is held against. A rule has only `wanted`."""

    # The stretch of data that a pass needs.
    wanted: int
    window: int = 0
    false_alarm_every: int = 0
    groups: int = 0

    @property
    def is_rule(self) -> bool:
        return not self.window

    @property
    def least(self) -> int:
        """The shortest stretch in which a flood could show."""
        return 0 if self.is_rule else 3 * patience_of(self.window) * self.window

    def is_met_by(self, evidence: Evidence) -> bool:
        return bool(evidence.windows) and _length(evidence, "since") >= max(self.wanted, self.least)

    def allowance(self, span: int) -> float:
        return self.groups * span / self.false_alarm_every


def is_flood(evidence: Evidence, yardstick: Yardstick) -> bool:
    """Only incidents that the baseline has no inkling of count, so an outage that both see makes none."""
    if yardstick.is_rule:
        return evidence.unexplained >= _FEWEST_MATCHES
    # A sudden flood would be lost among the false alarms of a long and quiet day.
    counts = {
        "unexplained_since": evidence.unexplained,
        "recent_since": min(evidence.unexplained, evidence.recent_groups),
    }
    return any(
        _is_beyond(count, yardstick.allowance(_length(evidence, start)), _CHANCE_OF_FLOOD)
        for start, count in counts.items()
    )


def decide(verdict: Verdict, yardstick: Yardstick) -> None:
    """Fill in the outcome of a verdict that has its figures."""
    if not yardstick.is_rule:
        verdict.expected_incidents = verdict.evidence.windows * yardstick.window / yardstick.false_alarm_every
    verdict.outcome, verdict.reason = _outcome(verdict, yardstick)
    is_gross = is_flood(verdict.evidence, yardstick) or _is_always_in_alarm(verdict)
    verdict.grave = verdict.outcome == pb.OUTCOME_FAIL and is_gross


def _outcome(verdict: Verdict, yardstick: Yardstick) -> tuple[Outcome.ValueType, str]:
    evidence, other = verdict.evidence, f"version {verdict.baseline}"
    if not evidence.windows:
        return pb.OUTCOME_INCONCLUSIVE, "The two versions have judged nothing together yet."
    tried = evidence.tried_incidents
    made = f"made {tried:,} match{'es' * (tried != 1)}" if yardstick.is_rule else f"opened {counted(tried, 'incident')}"
    data = counted(evidence.windows, "event" if yardstick.is_rule else "window")
    figures = f"It {made} in {data}, against {evidence.baseline_incidents:,} by {other}"
    if is_flood(evidence, yardstick):
        return pb.OUTCOME_FAIL, f"{figures}. That is a flood: {other} saw nothing to explain {evidence.unexplained:,}."
    if verdict.stage != pb.STAGE_GUARD and (fault := _fault(verdict, yardstick)):
        return pb.OUTCOME_FAIL, f"{figures}. {fault}"
    if not yardstick.is_met_by(evidence):
        needed = format_duration(max(yardstick.wanted, yardstick.least))
        return pb.OUTCOME_INCONCLUSIVE, f"{figures}. A pass takes {needed} of data."
    return pb.OUTCOME_PASS, f"{figures}."


def _fault(verdict: Verdict, yardstick: Yardstick) -> str:
    """Opening fewer incidents is no fault, unless someone has said that one of them was real."""
    evidence, ours, theirs = verdict.evidence, verdict.tried_accuracy, verdict.baseline_accuracy
    due = max(evidence.baseline_incidents, verdict.expected_incidents)
    enough = not yardstick.is_rule or evidence.tried_incidents >= _FEWEST_MATCHES
    if enough and _is_beyond(evidence.tried_incidents, due, _CHANCE_OF_NOISE):
        return f"That is over {_TOLERANCE} times as many, by more than chance."
    if _is_always_in_alarm(verdict):
        return f"It alone was in an incident for {evidence.lone_windows / evidence.windows:.0%} of the windows."
    if ours.found_real < theirs.found_real:
        return f"It found {ours.found_real:,} of those marked real, against {theirs.found_real:,}."
    if ours.found_false > theirs.found_false and ours.found_real == theirs.found_real:
        return f"It repeated {ours.found_false:,} of those marked false, against {theirs.found_false:,}."
    return ""


def _is_always_in_alarm(verdict: Verdict) -> bool:
    # A backtest will get no more windows than it has.
    fewest = 1 if verdict.stage == pb.STAGE_BACKTEST else _FEWEST_LONE_WINDOWS
    return verdict.evidence.lone_windows >= max(verdict.evidence.windows / 2, fewest)


def _is_beyond(count: int, due: float, chance: float) -> bool:
    """Say whether a Poisson count with several times this mean would seldom be so high."""
    mean = _TOLERANCE * due
    if count < _FEWEST_INCIDENTS or count <= mean:
        return False
    exactly = math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) if mean else 0
    # Each further term of the tail is smaller by at least this ratio, so this is a close bound on their sum.
    return exactly / (1 - mean / (count + 1)) < chance


def _length(evidence: Evidence, start: str) -> int:
    return int(evidence.until.ToNanoseconds() - getattr(evidence, start).ToNanoseconds())

"""The text of comparisons, backtests and verdicts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from askew.cli.common import short_time

if TYPE_CHECKING:
    from askew.client import Accuracy, Backtest, Comparison, Verdict

_SHOWN = 20


def outcome_lines(found: "Backtest | Comparison") -> Iterator[str]:
    outcomes = {"gained": found.gained, "lost": found.lost, "the same": found.same}
    yield "  " + ", ".join(f"{len(incidents):,} {outcome}" for outcome, incidents in outcomes.items())
    for outcome, incidents in outcomes.items():
        for one in sorted(incidents, key=lambda one: one.start)[:_SHOWN]:
            yield f"  {outcome:<9} {short_time(one.start)} ({one.severity}): {one.summary}"
        if len(incidents) > _SHOWN:
            yield f"  {outcome:<9} {len(incidents) - _SHOWN:,} more"


def backtest_lines(found: "Backtest") -> Iterator[str]:
    yield f"{found.monitor}, from {short_time(found.since)} to {short_time(found.until)}:"
    yield f"  Tried: {found.tried}. Incidents a week: {found.weekly:,.1f}{_marked(found.accuracy)}"
    if found.baseline:
        weekly = f"{found.baseline_weekly:,.1f}{_marked(found.baseline_accuracy)}"
        yield f"  Running: {found.baseline}. Incidents a week: {weekly}"
    yield from outcome_lines(found)


def verdict_text(verdict: "Verdict") -> str:
    text = f"{verdict.outcome}. {verdict.reason}"
    for number, accuracy in ((verdict.version, verdict.accuracy), (verdict.baseline, verdict.baseline_accuracy)):
        text += f" Version {number}: {_scores(accuracy)}." if accuracy else ""
    return text


def _marked(accuracy: "Accuracy | None") -> str:
    return f"; {_scores(accuracy)}" if accuracy else ""


def _scores(accuracy: "Accuracy") -> str:
    precision, recall = ("unknown" if one is None else f"{one:.0%}" for one in (accuracy.precision, accuracy.recall))
    return (
        f"precision {precision}, recall {recall} (it found {accuracy.found_real:,} of {accuracy.marked_real:,} marked "
        f"real, and {accuracy.found_false:,} of {accuracy.marked_false:,} marked false)"
    )

"""The text of comparisons and backtests."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from askew.client import Backtest, Comparison

_SHOWN = 20


def short_time(when: datetime) -> str:
    return when.isoformat(timespec="seconds").replace("+00:00", "Z")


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
    yield f"  Tried: {found.tried}. Incidents a week: {found.weekly:,.1f}"
    if found.baseline:
        yield f"  Running: {found.baseline}. Incidents a week: {found.baseline_weekly:,.1f}"
    yield from outcome_lines(found)

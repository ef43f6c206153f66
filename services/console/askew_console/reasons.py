"""How a window's expected value came about, as bars that lead up to what was seen."""

import math
from dataclasses import dataclass

from askew.data.time import format_duration
from askew.v1.finding_pb2 import Judgement, Part
from askew_console.wording import number


@dataclass(frozen=True)
class Step:
    name: str
    note: str
    kind: str  # part, total, gap or seen
    amount: float
    # Of its bar, in percent.
    left: float
    width: float


def steps_of(judgement: Judgement) -> list[Step]:
    """A model that splits nothing has none."""
    rows, reached = list[tuple[str, str, str, float, float]](), 0.0
    for part in judgement.parts:
        name = "Base level" if not rows else part.name if part.HasField("driver_value") else part.name.capitalize()
        rows.append((name, _note(part), "part", reached, part.contribution))
        reached += part.contribution
    if not rows or not math.isfinite(reached + judgement.value):
        return []
    rows = [
        *(rows if len(rows) > 1 else ()),
        ("Expected", "", "total", 0.0, judgement.expected),
        ("Unexplained", "", "gap", judgement.expected, judgement.value - judgement.expected),
        ("Seen", "", "seen", 0.0, judgement.value),
    ]
    ends = [end for *_, start, amount in rows for end in (start, start + amount)]
    low, scale = min(ends), 100 / (max(ends) - min(ends) or 1)
    return [
        Step(name, note, kind, amount, (min(start, start + amount) - low) * scale, abs(amount) * scale)
        for name, note, kind, start, amount in rows
    ]


def _note(part: Part) -> str:
    if not part.HasField("driver_value"):
        return ""
    lag = part.lag.ToNanoseconds()
    return f"at {number(part.driver_value)}" + f", {format_duration(lag)} earlier" * bool(lag)

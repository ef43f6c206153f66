"""A judged window in words that a person can act on."""

import math
from collections.abc import Mapping, Sequence

from askew.data.arrays import Record
from askew.data.selector import name_under
from askew.data.time import format_duration
from askew.scoring import signals
from askew.scoring.checks import describe
from askew.scoring.verdicts import CHECK, FIXED_LIMIT
from askew.v1.finding_pb2 import Contributor, Judgement, Mover
from askew.v1.spec_pb2 import MODEL_KIND_ONLINE, MonitorSpec

_PATTERNS = {
    signals.FALL: "there have been too few for chance",
    signals.JUMP: "it moved more abruptly than it ever does",
    signals.HEIGHT: "it has never been this far from its median",
    signals.SWING: "its recent average has swung unusually far",
    signals.DRIFT: "it has kept to one side of the expected value for too long",
    signals.ROUGHNESS: "it has become much more erratic",
}


def pattern_of(verdict: Record, spec: MonitorSpec, judgement: Judgement) -> str:
    if not judgement.is_anomaly:
        return ""
    if verdict["reason"] == FIXED_LIMIT:
        key = "above" if spec.HasField("above") and judgement.value > spec.above else "below"
        return f"it is {key} the limit of {getattr(spec, key):,.12g}"
    if verdict["reason"] == CHECK:
        return describe(int(verdict["checks"]))
    inside = judgement.lower_bound <= judgement.value <= judgement.upper_bound
    return _PATTERNS.get(verdict["reason"], _PATTERNS[signals.JUMP]) if inside else ""


def subject_of(metric: str, labels: Mapping[str, str]) -> str:
    metric, labels = name_under(metric, labels)
    return f"{metric} for {_listed(labels)}" if labels else metric


def _listed(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def movers_of(movers: Sequence[Mover]) -> str:
    moves = [
        f"{_listed(dict(sorted(one.labels.items()))) or 'the unlabelled one'} by {one.move:+,.3g}" for one in movers
    ]
    return f" Of its series, these moved most: {'; '.join(moves)}." if moves else ""


def comparison(judgement: Judgement) -> str:
    if not judgement.parts and not judgement.contributors:
        return f"{judgement.value:,.6g}."
    value, expected, lower, upper = (
        _rounded(number, judgement)
        for number in (judgement.value, judgement.expected, judgement.lower_bound, judgement.upper_bound)
    )
    if judgement.contributors:
        return f"{value} from the usual combinations (normal is up to {upper})."
    if judgement.expected and (judgement.expected == judgement.lower_bound) != (
        judgement.expected == judgement.upper_bound
    ):
        # The prediction lay beyond the band and was held to its edge, which is not worth naming twice.
        return f"{value} (normal is {lower} to {upper})."
    return f"{value}, expected {expected} (normal is {lower} to {upper})."


def reason_for(judgement: Judgement) -> str:
    if judgement.contributors:
        return f"Why: {'; '.join(map(_contribution, judgement.contributors))}."
    if judgement.pattern:
        return f"Why: {judgement.pattern}."
    if judgement.model == MODEL_KIND_ONLINE:
        return "Why: it is far from its recent values. No trained model knows this group yet."
    level, *parts = judgement.parts
    causes = [f"its base level is {_rounded(level.contribution, judgement)}"]
    for part in parts:
        effect = f"{'adds' if part.contribution >= 0 else 'takes off'} {_rounded(abs(part.contribution), judgement)}"
        if part.HasField("driver_value"):
            lag = part.lag.ToNanoseconds()
            when = f" {format_duration(lag)} earlier" if lag else ""
            causes.append(f"{part.name}, at {part.driver_value:,.6g}{when}, {effect}")
        else:
            causes.append(f"the {part.name} {effect}")
    gap = judgement.value - judgement.expected
    reason = (
        f"Why: {'; '.join(causes)}; nothing explains the "
        f"{'extra' if gap > 0 else 'missing'} {_rounded(abs(gap), judgement)}."
    )
    if judgement.missing_drivers:
        reason += f" {' and '.join(judgement.missing_drivers)} had no data, so the metric's own baseline was used."
    return reason


def _contribution(one: Contributor) -> str:
    return f"{one.metric} is {one.value:,.4g} where {one.usual:,.4g} would fit ({one.share:.0%} of the distance)"


def _rounded(number: float, judgement: Judgement) -> str:
    """Keep the digits that matter beside the band and the departure from it, however large the number is."""
    reach = max(judgement.upper_bound - judgement.lower_bound, abs(judgement.value - judgement.expected) / 10)
    if not 1e-7 < reach < 1e15 or abs(number) >= 1e15:
        return f"{number:.6g}"
    decimals = max(0, 1 - math.floor(math.log10(reach / 5)))
    return f"{round(number, decimals) + 0.0:,.{decimals}f}"

"""The baseline of a group that no version knows yet: a moving level, and the largest error around it so far.

It knows no season and little of the tails, so it takes only a gross departure for an anomaly.
"""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.policy import NEW_NORMAL, RECOVERED
from askew.v1.detector_pb2 import WINDOW_STATUS_SCORED
from askew.v1.spec_pb2 import DIRECTION_DOWN, DIRECTION_UP

BASELINE = record_type(
    level=np.float64,
    largest=np.float64,
    later=np.float64,  # the largest error since that one died down
    peak=np.float64,  # of the open incident
    usual_error=np.float64,
    since=np.int32,  # windows after the largest error
    count=np.int32,  # normal windows
    fractional=np.bool_,
    negative=np.bool_,
)
_GAIN, _ERROR_MEMORY, _FADING = 0.15, 200, 0.9995
_MARGIN, _YOUTH_MARGIN = 3.5, 8.0
_WHOLE_NUMBER_EDGE = 6.0
_STILL_SHARE = 0.1  # of the level, for a series that has never moved
_STEEPNESS = 3.0
_ECHO, _LONELY, _LONELY_MARGIN = 40, 140, 2.0
_PEAK_SHARE = 1 / 64


@kernel
def judge_online(policy: Record, baseline: Record, value: float, verdict: Record) -> None:
    if baseline.count < policy.warm_up:
        return
    error, level = value - baseline.level, baseline.level
    edge = (_MARGIN + _YOUTH_MARGIN / math.sqrt(baseline.count)) * baseline.largest
    edge = max(edge, 1e-9 * abs(level), 1e-30) if edge else max(_STILL_SHARE * abs(level), 1e-30)
    edge = max(edge, policy.min_effect, policy.min_relative_effect * abs(level))
    # A rare count may well rise by a few. A number that has never moved, such as `up`, has no such excuse for a fall.
    rise = edge if baseline.fractional or value != np.floor(value) else max(edge, _WHOLE_NUMBER_EDGE)
    fall = rise if baseline.largest else edge
    verdict.expected, verdict.upper_bound, edge = level, level + rise, rise if error > 0 else fall
    verdict.lower_bound = level - fall if baseline.negative else max(level - fall, 0.0)
    verdict.status, verdict.online = WINDOW_STATUS_SCORED, True
    watched = policy.direction != (DIRECTION_DOWN if error > 0 else DIRECTION_UP)
    verdict.score = verdict.strangeness = min(abs(error) / edge, 1e30) if watched else 0.0
    if verdict.strangeness > 1:
        verdict.surprise = policy.alarm_surprise + _STEEPNESS * math.log(verdict.strangeness)
    elif verdict.strangeness:
        verdict.surprise = min(abs(error) / max(baseline.usual_error, edge / 100), policy.alarm_surprise)
    verdict.anomaly_probability = -math.expm1(-verdict.surprise)


@kernel
def learn_online(baseline: Record, value: float, change: int, anomalous: bool) -> None:
    """An anomaly teaches nothing. Once over, its incident doubles the band, in case it is a daily event."""
    if change >= RECOVERED:
        # A fixed limit opens incidents inside the band too, and those would double it without end.
        if baseline.peak > baseline.largest:
            baseline.largest = max(2 * baseline.largest, baseline.peak * _PEAK_SHARE * (change == RECOVERED))
        baseline.peak, baseline.later, baseline.since = 0.0, 0.0, 0
    if change == NEW_NORMAL or baseline.count == 0:
        baseline.level, baseline.largest = value, baseline.largest * (baseline.count > 0)
    elif anomalous:
        baseline.peak = max(baseline.peak, abs(value - baseline.level))
        return
    error = abs(value - baseline.level)
    baseline.count += 1
    baseline.level += max(1 / baseline.count, _GAIN) * (value - baseline.level)
    baseline.largest, baseline.since = _FADING * baseline.largest, baseline.since + 1
    if error > baseline.largest:
        baseline.largest, baseline.later, baseline.since = error, 0.0, 0
    elif baseline.since > _ECHO:
        baseline.later = max(baseline.later, error)
    if baseline.since == _LONELY:
        # Nothing has come near it, so it was an accident, such as the start of the series.
        baseline.largest = (
            min(baseline.largest, _LONELY_MARGIN * baseline.later) if baseline.later else baseline.largest
        )
    baseline.usual_error += (error - baseline.usual_error) / min(baseline.count, _ERROR_MEMORY)
    baseline.fractional |= value != np.floor(value)
    baseline.negative |= value < 0

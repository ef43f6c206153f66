"""What a judged window teaches a group's tracks, its records and its online baseline."""

import math

from askew.data.arrays import Record, Records
from askew.data.kernel import kernel
from askew.scoring.online import learn_online
from askew.scoring.policy import (
    NEW_NORMAL,
    NO_CHANGE,
    RECOVERED,
    level_age,
)
from askew.scoring.signals import (
    ABOVE,
    BELOW,
    FALL,
    SIGNAL_COUNT,
    accept_held,
    follow,
    put_behind,
    spread_at,
)

_AS_IF_INCIDENTS = 12.0  # Edges learned on far less noise are not to be trusted until the next training.
_BEYOND_THE_LAW = 1.5  # times the noise that a count would have
_MEAN_TO_SPREAD = 1.25  # from a mean absolute error to a standard deviation


@kernel
def teach_baseline(
    policy: Record, baseline: Record, incident: Record, window: int, value: float, verdict: Record
) -> None:
    # A level that has lasted as long as the one before it has as good a claim to be normal.
    outlasts = verdict.strangeness > 1 and level_age(incident, window) >= baseline.count and policy.adapts
    if outlasts and verdict.change == NO_CHANGE and incident.evidence < math.inf:
        verdict.change = NEW_NORMAL
    learn_online(baseline, value, verdict.change, verdict.strangeness > 1)


@kernel
def learn(
    state: Record, limits: Records, incident: Record, window: int, value: float, output: float, change: int
) -> None:
    if level_age(incident, window) == 0:
        state.held = 0  # An incident that has swung has a new level to hold.
    follow(state, value - output, spread_at(state, output), incident.severity > 0)
    if change == NEW_NORMAL:
        # A new level may be noisier too, and no version knows that yet.
        noise = _MEAN_TO_SPREAD * state.held_error
        accept_held(state)
        widening, state.noise = max(noise / state.spread_floor, 1.0), 1.0
        state.spread_floor *= widening
        if widening > 2:
            incident.recent = max(incident.recent, _AS_IF_INCIDENTS)
        if state.dispersion >= 0 and noise > _BEYOND_THE_LAW * spread_at(state, output):
            state.dispersion, state.spread_base = -1.0, 0.0
        limits[FALL, BELOW].edge *= widening if state.dispersion < 0 else 1.0
    if change >= RECOVERED:
        state.held, state.used = 0, True
        put_behind(state, value, output)
    if state.beat_record and (incident.severity == 0 or change >= RECOVERED):
        state.beat_record = False
        for signal in range(SIGNAL_COUNT):
            for side in (ABOVE, BELOW):
                limit = limits[signal, side]
                limit.record = max(limit.record, limit.pending)

"""A version of a rule that runs beside the live one: a shadow, a canary or a standby."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from askew.data.arrays import Array, Flags
from askew.data.state import pack_json, unpack_json
from askew.data.time import MINUTE, stamp
from askew.engine.companion import lot_of
from askew.engine.evidence import FLOOD_RATIO, LONGEST_PATIENCE
from askew.rules.matches import Matches
from askew.rules.rule import Rule
from askew.v1.modeler_pb2 import RuleCompanionDeployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_STANDBY, Evidence
from askew.windows.records import HIGHEST, LOWEST


@dataclass
class _Counts:
    since: int = HIGHEST
    until: int = LOWEST
    tried: int = 0
    baseline: int = 0
    # Since the baseline last kept up: its matches, and the newer version's, which age from fresh to unexplained.
    explained_at: int = LOWEST
    lately: int = 0
    fresh: int = 0
    ageing: int = 0
    unexplained: int = 0
    aged_at: int = LOWEST
    events: int = 0


class RuleCompanion:
    """Both versions judge every actor, by the live one's clock. So either can be heard for one, from any step on."""

    def __init__(self, deployment: RuleCompanionDeployment, rule: Rule) -> None:
        self.deployment, self.rule = deployment, rule
        # After the last step both had judged the same events, and neither was reading history.
        self.is_in_step = False
        self._counts = _Counts()

    def follows(self, live: Rule) -> bool:
        """One that reads another input needs a clock of its own."""
        return set(self.rule.plan.sources) <= set(live.plan.sources)

    def note_start(self, live: Rule) -> None:
        if live.progress.watermark > LOWEST:
            self._counts.since = min(self._counts.since, live.progress.watermark)

    def share_out(
        self, live: Rule, theirs: Matches | None, ours: Matches | None, events: int
    ) -> tuple[list[Matches], list[Matches]]:
        """Take one step's matches of both, and return those that are heard and those that are kept unheard."""
        was_in_step = self.is_in_step
        alike = live.progress.watermark == self.rule.progress.watermark
        self.is_in_step = alike and not (live.is_warming or self.rule.is_warming)
        self.note_start(live)
        self._count(live, theirs, ours, events)
        heard, unheard = [theirs], [] if self.deployment.role == COMPANION_ROLE_STANDBY else [ours]
        # Out of step, a change of voices could tell a match twice or not at all.
        if self.deployment.share and was_in_step and self.is_in_step:
            (kept, given), (left, taken) = self._parted(theirs), self._parted(ours)
            heard, unheard = [kept, taken], [given, left]
        return [one for one in heard if one], [one for one in unheard if one]

    def forget_counts(self) -> None:
        self._counts = _Counts()

    def evidence(self) -> Evidence:
        counts = self._counts
        if counts.since > counts.until:
            return Evidence()
        return Evidence(
            since=stamp(counts.since),
            until=stamp(counts.until),
            windows=counts.events,
            tried_incidents=counts.tried,
            baseline_incidents=counts.baseline,
            unexplained=counts.unexplained,
            unexplained_since=stamp(max(counts.explained_at, counts.since)),
        )

    def save(self) -> dict[str, Array]:
        own = {f"companion.{name}": array for name, array in self.rule.save().items()}
        return own | {"companion": pack_json([self.is_in_step, asdict(self._counts)])}

    def load(self, saved: Mapping[str, Array]) -> None:
        self.is_in_step, counts = unpack_json(saved["companion"])
        self._counts = _Counts(**counts)
        own = {name.removeprefix("companion."): array for name, array in saved.items() if name.startswith("companion.")}
        self.rule.load(own)

    def _parted(self, matches: Matches | None) -> Sequence[Matches | None]:
        """Give those of the live version's actors, and those of the canary's."""
        if not matches:
            return None, None
        name, share = self.rule.spec.name, self.deployment.share
        taken: Flags = np.array([lot_of(name, tuple(actor)) < share for actor in matches.actors()])
        return matches[~taken], matches[taken]

    def _count(self, live: Rule, theirs: Matches | None, ours: Matches | None, events: int) -> None:
        counts, now = self._counts, min(live.progress.watermark, self.rule.progress.watermark)
        is_standby = self.deployment.role == COMPANION_ROLE_STANDBY
        tried, baseline = (len(one or ()) for one in ((theirs, ours) if is_standby else (ours, theirs)))
        counts.since = min([counts.since, *(int(one.times[0]) - 1 for one in (theirs, ours) if one)])
        counts.until, counts.events = max(counts.until, now), counts.events + events
        counts.tried, counts.baseline = counts.tried + tried, counts.baseline + baseline
        # A rule that asks for less sees an attack sooner, so the baseline gets the time to see it too.
        patience = min(max(*(one.spec.within.ToNanoseconds() for one in (live, self.rule)), MINUTE), LONGEST_PATIENCE)
        counts.fresh, counts.lately = counts.fresh + tried, counts.lately + baseline
        if now - counts.aged_at >= patience:
            counts.unexplained += counts.ageing
            counts.ageing, counts.fresh, counts.aged_at = counts.fresh, 0, now
        if baseline and FLOOD_RATIO * counts.lately >= counts.fresh + counts.ageing + counts.unexplained:
            counts.lately = counts.fresh = counts.ageing = counts.unexplained = 0
            counts.explained_at = now

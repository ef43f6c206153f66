"""The steps that nobody asks for: a scheduled version's way into force, and the withdrawal of one that floods."""

from askew.data.time import HOUR, format_duration, stamp
from askew.specs.rollouts import guard_length, may_promote, shadow_length
from askew.training.verdicts import Yardstick, decide, is_flood
from askew.v1 import modeler_pb2 as pb
from askew.v1 import rollout_pb2 as kinds
from askew.v1.modeler_pb2 import Job, VersionInfo
from askew.v1.rollout_pb2 import ChangeKind, Evidence, Rollout, Verdict
from askew_modeler.compatibility import takes_trials
from askew_modeler.records import ASKEW
from askew_modeler.rollouts import STAGES, Steps

MOST_FAILURES = 3
_RULE_TRIAL = HOUR


class Pilot(Steps):
    def admit(self, info: VersionInfo, job: Job, backtest: Verdict | None) -> None:
        """Start a newly trained version on its way, unless that is for a user to decide."""
        live, held = self._in_force(), self.rollout.held_until.ToNanoseconds() > self._records.now
        if job.HasField("spec"):
            return
        if live is not None and live.spec == info.spec and job.cause == pb.JOB_CAUSE_FEEDBACK:
            self._go_live(info)
        elif held:
            return
        elif live is None or not takes_trials(self.rollout, live, info.spec):
            self._note(kinds.CHANGE_KIND_PROMOTE, info.version, self._replace_as_applied(info))
        elif job.cause == pb.JOB_CAUSE_SCHEDULE:
            self._set_out(info, live, backtest)

    def review(self, evidence: Evidence | None) -> None:
        """Take what the companion has shown, if the detector runs the one that it should, and act on it."""
        rollout = self.rollout
        if rollout.companion and evidence is not None:
            self._weigh(evidence)
        if rollout.role == kinds.COMPANION_ROLE_STANDBY and rollout.warm_until.ToNanoseconds() <= self._records.now:
            self._dismiss_companion()
            self._save()
        # Its shadow is `_weigh`'s business.
        if rollout.candidate and rollout.candidate != rollout.companion:
            self._promote_in_hours()

    def _set_out(self, info: VersionInfo, live: VersionInfo, backtest: Verdict | None) -> None:
        self._pass_over()
        rollout = self.rollout
        rollout.candidate, rollout.refused = info.version, 0
        if backtest is not None:
            backtest.version = info.version
            self._records.save_verdict(self._name, backtest)
            if self._is_stopped_by(backtest):
                self._reject(backtest)
                return
        yardstick = self._yardstick(info, live)
        is_brief = yardstick.wanted < yardstick.least
        # One that must wait for its hours does so as a shadow, which keeps its levels up to date.
        if self._is_trying or (is_brief and self._may_promote(info)):
            lack = (
                f"A shadow of {format_duration(yardstick.wanted)} would judge too few windows to tell anything."
                if is_brief
                else f"It had no shadow, since version {rollout.companion} was on trial."
            )
            verdict = Verdict(version=info.version, baseline=live.version, stage=kinds.STAGE_SHADOW, reason=lack)
            verdict.outcome = kinds.OUTCOME_INCONCLUSIVE
            self._records.save_verdict(self._name, verdict)
            self._records.save_rollout(rollout)
            self._conclude(verdict)
            return
        # Its first window may not have begun yet, and its last has to close.
        wait = 0 if is_brief else yardstick.wanted + 2 * yardstick.window + info.spec.lateness.ToNanoseconds()
        self._accompany(Rollout(companion=info.version, role=kinds.COMPANION_ROLE_SHADOW))
        rollout.decide_time.CopyFrom(stamp(self._records.now + wait))
        self._records.set_state(self._name, info.version, pb.VERSION_STATE_SHADOW)
        self._note(kinds.CHANGE_KIND_SHADOW, info.version, f"beside version {live.version}")

    def _weigh(self, evidence: Evidence) -> None:
        rollout = self.rollout
        stage, numbers = STAGES[rollout.role], (rollout.companion, rollout.version)
        tried, baseline = map(self._version, reversed(numbers) if stage == kinds.STAGE_GUARD else numbers)
        yardstick = self._yardstick(tried, baseline)
        known = self._records.verdict(self._name, tried.version, stage) or Verdict()
        verdict = Verdict()
        if known.evidence.since == evidence.since:
            verdict.CopyFrom(known)
        verdict.version, verdict.baseline, verdict.stage = tried.version, baseline.version, stage
        verdict.evidence.CopyFrom(evidence)
        decide(verdict, yardstick)
        if verdict != known:
            self._records.save_verdict(self._name, verdict)
        floods = is_flood(evidence, yardstick)
        # Short of a flood, the baseline may yet find what the shadow found first.
        is_over = floods or yardstick.is_met_by(evidence) or rollout.decide_time.ToNanoseconds() <= self._records.now
        if floods and rollout.guarded:
            self._withdraw(verdict)
        elif is_over and rollout.candidate == tried.version:
            self._conclude(verdict)

    def _conclude(self, verdict: Verdict) -> None:
        if self._is_stopped_by(verdict):
            self._reject(verdict)
        else:
            self._promote_in_hours()

    def _is_stopped_by(self, verdict: Verdict) -> bool:
        """Only a failure stops a version, so one that lacks evidence does not leave the monitor stale."""
        return verdict.grave or (verdict.outcome == kinds.OUTCOME_FAIL and not self._is_outvoted)

    @property
    def _is_outvoted(self) -> bool:
        """Say whether so many versions have differed from the live one that it is more likely to be the odd one."""
        return self.rollout.failures >= MOST_FAILURES and not self.rollout.overrides_file

    def _may_promote(self, info: VersionInfo) -> bool:
        return may_promote(self._policy, info.spec.timezone, self._records.now)

    def _promote_in_hours(self) -> None:
        if self._may_promote(info := self._version(self.rollout.candidate)):
            self._go_live(info)

    def _go_live(self, info: VersionInfo) -> None:
        self.rollout.ClearField("held_until")
        why = f", which had outlasted {self.rollout.failures} others" * self._is_outvoted
        warm_for = guard_length(self._policy, info.spec.window.ToNanoseconds(), info.group_count)
        self._note(kinds.CHANGE_KIND_PROMOTE, info.version, self._replace(info, warm_for, guarded=True) + why)

    def _reject(self, verdict: Verdict) -> None:
        self._pass_over()
        self.rollout.failures += 1
        self._note(kinds.CHANGE_KIND_REJECT, verdict.version, verdict.reason)

    def _withdraw(self, verdict: Verdict) -> None:
        rollout = self.rollout
        if verdict.stage == kinds.STAGE_GUARD:
            rollout.earlier[:] = [one for one in rollout.earlier if one != verdict.baseline]
            self._put_in_force(self._version(verdict.baseline))
            rollout.ClearField("held_until")
            detail = f"from version {verdict.version}"
        else:
            self._dismiss_companion()
            detail = f"ended the trial of version {verdict.version}"
        rollout.passed_over = verdict.version
        rollout.withdrawal.CopyFrom(verdict)
        self._note(kinds.CHANGE_KIND_ROLLBACK, rollout.version, f"{detail}. {verdict.reason}")

    def _yardstick(self, tried: VersionInfo, baseline: VersionInfo) -> Yardstick:
        if tried.HasField("rule"):
            return Yardstick(_RULE_TRIAL)
        spec, trained = tried.spec, tried.trained_until.ToNanoseconds() - tried.trained_from.ToNanoseconds()
        window = spec.window.ToNanoseconds()
        return Yardstick(
            wanted=shadow_length(self._policy, spec.retrain.ToNanoseconds(), trained, window, tried.group_count),
            window=window,
            # A version cannot excuse its own flood by promising one.
            false_alarm_every=max(one.spec.false_alarm_every.ToNanoseconds() for one in (tried, baseline)),
            groups=max(tried.group_count, baseline.group_count),
        )

    def _note(self, kind: ChangeKind.ValueType, version: int, detail: str) -> None:
        self._records.note(self._name, ASKEW, kind, version, detail)
        self._save()

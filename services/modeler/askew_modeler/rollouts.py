"""The steps by which the versions of a monitor or rule come into force and leave it."""

from askew.data.time import DAY, NEVER, format_duration, stamp
from askew.errors import InvalidInput, NotReady
from askew.specs.differences import same_alerting
from askew.specs.rollouts import guard_length
from askew.v1 import modeler_pb2 as pb
from askew.v1 import rollout_pb2 as kinds
from askew.v1.modeler_pb2 import RollOutRequest, VersionInfo
from askew.v1.rollout_pb2 import Rollout, RolloutPolicy
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.compatibility import can_accompany, require_company, require_compatible, takes_trials
from askew_modeler.records import ASKEW, IN_FORCE, ON_TRIAL, Records

USUAL_HOLD = DAY
KEPT_NEWEST, KEPT_EARLIER = 10, 5

STAGES = {
    kinds.COMPANION_ROLE_SHADOW: kinds.STAGE_SHADOW,
    kinds.COMPANION_ROLE_CANARY: kinds.STAGE_CANARY,
    kinds.COMPANION_ROLE_STANDBY: kinds.STAGE_GUARD,
}
_TRIALS = {
    kinds.CHANGE_KIND_SHADOW: (kinds.COMPANION_ROLE_SHADOW, pb.VERSION_STATE_SHADOW),
    kinds.CHANGE_KIND_CANARY: (kinds.COMPANION_ROLE_CANARY, pb.VERSION_STATE_CANARY),
}


class Steps:
    """Each public method is one whole step, within the transaction of `records`."""

    def __init__(self, records: Records, monitor: str, rollout: Rollout | None = None) -> None:
        self._records, self._name = records, monitor
        self.rollout: Rollout = rollout or records.rollout(monitor)

    def take(self, request: RollOutRequest) -> None:
        """Do what a user asks. That ends what was going on by itself."""
        if self._records.has_noted(self._name, request.request_id):
            return
        hold = request.hold.ToNanoseconds() if request.HasField("hold") else USUAL_HOLD
        if not 0 <= hold <= NEVER:
            raise InvalidInput("The hold must be from 0s to 100y.")
        number, rollout = request.version, self.rollout
        # Whoever rolls back may not know of a scheduled version's shadow, and means the live one.
        trial = rollout.companion if self._is_trying and rollout.companion != rollout.candidate else 0
        trial = trial or (0 if rollout.earlier else rollout.candidate)
        self._pass_over()
        rollout.ClearField("withdrawal")
        if request.kind in _TRIALS:
            detail = self._try(self._version(number), request)
            self._hold_for_trial(hold)
        elif request.kind == kinds.CHANGE_KIND_PROMOTE:
            detail = self._promote(self._version(number), hold, guarded=not request.unguarded)
        elif request.kind != kinds.CHANGE_KIND_ROLLBACK or number:
            raise InvalidInput("Ask for a shadow, canary or promotion of a version, or for a rollback with no version.")
        elif trial:
            number, detail = rollout.version, f"ended the trial of version {trial}"
            self._dismiss_companion()
        else:
            detail, number = self._roll_back() + self._hold(hold), rollout.version
        self._records.note(self._name, request.actor, request.kind, number, detail, request.request_id)
        self._save()

    def follow_file(self, info: VersionInfo) -> None:
        """Put in force the version of a spec that was just applied."""
        self.spec_changed()
        if info.version != self.rollout.version:
            was_tried = info.version == self.rollout.companion
            self._dismiss_companion()
            self._replace_as_applied(info, keep_warm=was_tried or not info.HasField("rule"))
            self._save()

    def spec_changed(self) -> None:
        before = self.rollout.SerializeToString()
        self._pass_over()
        for field in ("held_until", "withdrawal", "passed_over", "failures", "guarded", "overrides_file"):
            self.rollout.ClearField(field)
        if self.rollout.SerializeToString() != before:
            self._save()

    def refuse(self, number: int, reason: str) -> None:
        """The detector cannot run a version, and goes on with the one that it has."""
        self._records.set_state(self._name, number, pb.VERSION_STATE_REFUSED, reason)
        self._records.note(self._name, ASKEW, kinds.CHANGE_KIND_REFUSE, number, reason)
        rollout = self.rollout
        if number == rollout.candidate:
            self._pass_over()
            rollout.refused = number
        if number in (rollout.version, rollout.companion):
            self._dismiss_companion()
        if number == rollout.version:
            live = (one.version for one in self._records.versions(self._name) if one.state == pb.VERSION_STATE_LIVE)
            rollout.version, rollout.refused = next(live, 0), number
            rollout.ClearField("held_until")
        rollout.earlier[:] = [one for one in rollout.earlier if one not in (number, rollout.version)]
        self._save()

    def abandon(self) -> None:
        """The monitor or rule is gone, or runs with no version from now on."""
        self._records.move_all(self._name, (*IN_FORCE, *ON_TRIAL), pb.VERSION_STATE_RETIRED)
        self._records.remove_rollout(self._name)

    def prune(self) -> None:
        rollout = self.rollout
        needed = {rollout.version, rollout.companion, rollout.candidate, rollout.passed_over, *rollout.earlier}
        needed.add(rollout.refused)
        for info in self._records.versions(self._name)[:-KEPT_NEWEST]:
            if info.version not in needed and info.state not in IN_FORCE:
                self._records.remove_version(self._name, info.version)
                detail = f"not among the newest {KEPT_NEWEST}, and no rollback needs it"
                self._records.note(self._name, ASKEW, kinds.CHANGE_KIND_PRUNE, info.version, detail)

    @property
    def _is_trying(self) -> bool:
        return self.rollout.role in (kinds.COMPANION_ROLE_SHADOW, kinds.COMPANION_ROLE_CANARY)

    @property
    def _policy(self) -> RolloutPolicy:
        spec = self._records.applied(self._name)
        return getattr(spec, "rollout", RolloutPolicy())

    def _version(self, number: int) -> VersionInfo:
        return self._records.version(self._name, number)

    def _in_force(self) -> VersionInfo | None:
        return self._version(self.rollout.version) if self.rollout.version else None

    def _try(self, info: VersionInfo, request: RollOutRequest) -> str:
        if (live := self._in_force()) is None:
            raise NotReady(f"{self._name} has no live version to compare it with. Promote it instead.")
        if info.version == live.version:
            raise InvalidInput(f"Version {info.version} of {self._name} is the live one. Make another to try.")
        is_canary = request.kind == kinds.CHANGE_KIND_CANARY
        require_company(self._records, info, live, as_canary=is_canary)
        if is_canary and not 0 < request.share <= 1:
            raise InvalidInput(f"A canary's share is above 0 and up to 1, such as 0.1, and not {request.share:g}.")
        role, state = _TRIALS[request.kind]
        guarded = is_canary and not request.unguarded
        self._accompany(Rollout(companion=info.version, role=role, share=request.share * is_canary, guarded=guarded))
        self._records.set_state(self._name, info.version, state)
        whose = "actors" if info.HasField("rule") else "groups"
        return f"beside version {live.version}" + f", for {100 * request.share:g}% of the {whose}" * is_canary

    def _promote(self, info: VersionInfo, hold: int, *, guarded: bool) -> str:
        live = self._in_force()
        if live is not None and live.version == info.version:
            self.rollout.guarded &= guarded or self._is_trying
            return f"already in force{self._hold(hold)}"
        require_compatible(self._records, info, live)
        self._dismiss_companion()
        detail = self._replace(info, guard_length(self._policy), guarded=guarded)
        return detail + self._hold(hold) + ", unguarded" * (not guarded)

    def _roll_back(self) -> str:
        if not self.rollout.earlier:
            raise NotReady(
                f"{self._name} has no earlier version to go back to. `askew models list {self._name}` shows those "
                "that can be promoted."
            )
        info, withdrawn = self._version(self.rollout.earlier.pop()), self.rollout.version
        require_compatible(self._records, info, self._in_force())
        self._put_in_force(info)
        return f"from version {withdrawn}"

    def _replace_as_applied(self, info: VersionInfo, *, keep_warm: bool = True) -> str:
        """A change to what deserves an alert is the user's word, and no flood undoes it. A change of model is not."""
        live = self._in_force()
        guarded = live is not None and not info.HasField("rule") and same_alerting(live.spec, info.spec)
        return self._replace(info, guard_length(self._policy) * keep_warm, guarded=guarded)

    def _replace(self, info: VersionInfo, warm_for: int, *, guarded: bool) -> str:
        """A user's shadow or canary stays, and then there is no room for a standby."""
        rollout, live = self.rollout, self._in_force()
        earlier = [one for one in (*rollout.earlier, rollout.version) if one not in (0, info.version)]
        rollout.earlier[:] = earlier[-KEPT_EARLIER:]
        self._put_in_force(info)
        if warm_for and live and can_accompany(live, info) and not self._is_trying:
            until, role = stamp(self._records.now + warm_for), kinds.COMPANION_ROLE_STANDBY
            self._accompany(Rollout(companion=live.version, role=role, warm_until=until, guarded=guarded))
        return f"in place of version {live.version}" if live else "as the first"

    def _put_in_force(self, info: VersionInfo) -> None:
        rollout = self.rollout
        self._pass_over()
        if not (self._is_trying and can_accompany(self._version(rollout.companion), info)):
            self._dismiss_companion()
        # The detector may have taken a pending version already, so even the live one must be confirmed anew.
        self._records.move_all(self._name, (pb.VERSION_STATE_PENDING,), pb.VERSION_STATE_RETIRED)
        self._records.set_state(self._name, info.version, pb.VERSION_STATE_PENDING)
        rollout.version = info.version
        rollout.overrides_file = info.HasField("spec") and info.spec != self._records.applied(self._name)
        for field in ("refused", "passed_over", "failures", "withdrawal"):
            rollout.ClearField(field)

    def _hold(self, hold: int) -> str:
        if self._records.is_rule(self._name):
            return ""
        self.rollout.held_until.CopyFrom(stamp(self._records.now + hold))
        return f", held for {format_duration(hold)}" * bool(hold)

    def _hold_for_trial(self, hold: int) -> None:
        """A scheduled version would change what the trial is set against, and have no shadow or guard itself."""
        spec, rollout = self._records.applied(self._name), self.rollout
        is_routine = isinstance(spec, MonitorSpec) and takes_trials(rollout, self._version(rollout.version), spec)
        if is_routine and rollout.held_until.ToNanoseconds() < self._records.now + hold:
            self._hold(hold)

    def _pass_over(self) -> None:
        """Take the scheduled version that is on its way, if any, no further."""
        rollout = self.rollout
        if rollout.candidate:
            if rollout.companion == rollout.candidate:
                self._dismiss_companion()
            rollout.passed_over, rollout.candidate = rollout.candidate, 0
            rollout.ClearField("decide_time")

    def _accompany(self, companion: Rollout) -> None:
        self._dismiss_companion()
        self.rollout.MergeFrom(companion)

    def _dismiss_companion(self) -> None:
        self._records.move_all(self._name, ON_TRIAL, pb.VERSION_STATE_CANDIDATE)
        for field in ("companion", "role", "share", "warm_until", "guarded"):
            self.rollout.ClearField(field)

    def _save(self) -> None:
        self.rollout.pending = True
        self._records.save_rollout(self.rollout)

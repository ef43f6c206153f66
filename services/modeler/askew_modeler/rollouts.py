"""The steps by which a monitor's versions come into force and leave it."""

from askew.data.time import DAY, NEVER, format_duration, stamp
from askew.engine.monitor import same_windows
from askew.errors import InvalidInput, NotReady
from askew.v1 import modeler_pb2 as pb
from askew.v1 import rollout_pb2 as kinds
from askew.v1.modeler_pb2 import Job, RollOutRequest, VersionInfo
from askew.v1.rollout_pb2 import Rollout
from askew_modeler.records import ASKEW, IN_FORCE, ON_TRIAL, Records

USUAL_HOLD = WARM_FOR = DAY
KEPT_NEWEST, KEPT_EARLIER = 10, 5

_TRIALS = {
    kinds.CHANGE_KIND_SHADOW: (kinds.COMPANION_ROLE_SHADOW, pb.VERSION_STATE_SHADOW),
    kinds.CHANGE_KIND_CANARY: (kinds.COMPANION_ROLE_CANARY, pb.VERSION_STATE_CANARY),
}


class Steps:
    """Each public method is one whole step, within the transaction of `records`."""

    def __init__(self, records: Records, monitor: str) -> None:
        self._records, self._name = records, monitor
        self.rollout: Rollout = records.rollout(monitor)

    def take(self, request: RollOutRequest) -> None:
        """Do what a user asks."""
        if self._records.has_noted(self._name, request.request_id):
            return
        hold = request.hold.ToNanoseconds() if request.HasField("hold") else USUAL_HOLD
        if not 0 <= hold <= NEVER:
            raise InvalidInput("The hold must be from 0s to 100y.")
        number = request.version
        if request.kind in _TRIALS:
            detail = self._try(self._version(number), request)
        elif request.kind == kinds.CHANGE_KIND_PROMOTE:
            detail = self._promote(self._version(number), hold)
        elif request.kind != kinds.CHANGE_KIND_ROLLBACK or number:
            raise InvalidInput("Ask for a shadow, canary or promotion of a version, or for a rollback with no version.")
        elif self._is_trying:
            number, detail = self.rollout.version, f"ended the trial of version {self.rollout.companion}"
            self._dismiss_companion()
        else:
            detail, number = self._roll_back(hold), self.rollout.version
        self._records.note(self._name, request.actor, request.kind, number, detail, request.request_id)
        self._save()

    def admit(self, info: VersionInfo, job: Job) -> None:
        """Put a newly trained version in force, unless that is for a user to decide."""
        live, held = self._in_force(), self.rollout.held_until.ToNanoseconds() > self._records.now
        is_first = live is None or live.spec != info.spec
        if job.cause == pb.JOB_CAUSE_FEEDBACK or (not held and (is_first or job.cause == pb.JOB_CAUSE_SCHEDULE)):
            self._records.note(self._name, ASKEW, kinds.CHANGE_KIND_PROMOTE, info.version, self._replace(info))
            self.rollout.ClearField("held_until")
            self._save()

    def refuse(self, number: int, reason: str) -> None:
        """The detector cannot run a version, and goes on with the one that it has."""
        self._records.set_state(self._name, number, pb.VERSION_STATE_REFUSED, reason)
        self._records.note(self._name, ASKEW, kinds.CHANGE_KIND_REFUSE, number, reason)
        if self._name not in self._records.specs():
            return
        rollout = self.rollout
        if number in (rollout.version, rollout.companion):
            self._dismiss_companion()
        if number == rollout.version:
            live = (one.version for one in self._records.versions(self._name) if one.state == pb.VERSION_STATE_LIVE)
            rollout.version, rollout.refused = next(live, 0), number
            rollout.ClearField("held_until")
        rollout.earlier[:] = [one for one in rollout.earlier if one not in (number, rollout.version)]
        self._save()

    def end_hold(self) -> None:
        if self.rollout.HasField("held_until"):
            self.rollout.ClearField("held_until")
            self._records.save_rollout(self.rollout)

    def end_standby(self) -> None:
        self._dismiss_companion()
        self._save()

    def abandon(self) -> None:
        """The monitor or rule is gone, or runs with no version from now on."""
        self._records.move_all(self._name, (*IN_FORCE, *ON_TRIAL), pb.VERSION_STATE_RETIRED)
        self._records.remove_rollout(self._name)

    def prune(self) -> None:
        needed = {self.rollout.version, self.rollout.companion, *self.rollout.earlier}
        for info in self._records.versions(self._name)[:-KEPT_NEWEST]:
            if info.version not in needed and info.state not in IN_FORCE:
                self._records.remove_version(self._name, info.version)
                detail = f"not among the newest {KEPT_NEWEST}, and no rollback needs it"
                self._records.note(self._name, ASKEW, kinds.CHANGE_KIND_PRUNE, info.version, detail)

    @property
    def _is_trying(self) -> bool:
        return self.rollout.role in (kinds.COMPANION_ROLE_SHADOW, kinds.COMPANION_ROLE_CANARY)

    def _version(self, number: int) -> VersionInfo:
        return self._records.fitted_version(self._name, number)

    def _in_force(self) -> VersionInfo | None:
        return self._version(self.rollout.version) if self.rollout.version else None

    def _try(self, info: VersionInfo, request: RollOutRequest) -> str:
        if (live := self._in_force()) is None:
            raise NotReady(f"{self._name} has no live version to compare it with. Promote it instead.")
        if info.version == live.version:
            raise InvalidInput(f"Version {info.version} of {self._name} is the live one. Train another to try.")
        self._require_same_windows(info, live)
        is_canary = request.kind == kinds.CHANGE_KIND_CANARY
        if is_canary and not 0 < request.share <= 1:
            raise InvalidInput(f"A canary's share is above 0 and up to 1, such as 0.1, and not {request.share:g}.")
        self._dismiss_companion()
        role, state = _TRIALS[request.kind]
        self.rollout.MergeFrom(Rollout(companion=info.version, role=role, share=request.share if is_canary else 0))
        self._records.set_state(self._name, info.version, state)
        return f"beside version {live.version}" + f", for {100 * request.share:g}% of the groups" * is_canary

    def _promote(self, info: VersionInfo, hold: int) -> str:
        live = self._in_force()
        if live is not None and live.version == info.version:
            return f"already in force{self._hold(hold)}"
        self._require_fitting(info, live)
        self._dismiss_companion()
        detail = self._replace(info) + self._hold(hold)
        if live is not None and same_windows(live.spec, info.spec):
            warm_until = stamp(self._records.now + WARM_FOR)
            standby = Rollout(companion=live.version, role=kinds.COMPANION_ROLE_STANDBY, warm_until=warm_until)
            self.rollout.MergeFrom(standby)
        return detail

    def _roll_back(self, hold: int) -> str:
        if not self.rollout.earlier:
            raise NotReady(
                f"{self._name} has no earlier version to go back to. `askew models list {self._name}` shows those "
                "that can be promoted."
            )
        info, withdrawn = self._version(self.rollout.earlier.pop()), self.rollout.version
        self._require_fitting(info, self._in_force())
        self._put_in_force(info)
        return f"from version {withdrawn}{self._hold(hold)}"

    def _replace(self, info: VersionInfo) -> str:
        rollout, replaced = self.rollout, self.rollout.version
        earlier = [one for one in (*rollout.earlier, replaced) if one not in (0, info.version)]
        rollout.earlier[:] = earlier[-KEPT_EARLIER:]
        self._put_in_force(info)
        return f"in place of version {replaced}" if replaced else "as the first"

    def _put_in_force(self, info: VersionInfo) -> None:
        if not (self._is_trying and same_windows(self._version(self.rollout.companion).spec, info.spec)):
            self._dismiss_companion()
        # The detector may have taken a pending version already, so even the live one must be confirmed anew.
        self._records.move_all(self._name, (pb.VERSION_STATE_PENDING,), pb.VERSION_STATE_RETIRED)
        self._records.set_state(self._name, info.version, pb.VERSION_STATE_PENDING)
        self.rollout.version, self.rollout.refused = info.version, 0

    def _hold(self, hold: int) -> str:
        self.rollout.held_until.CopyFrom(stamp(self._records.now + hold))
        return f", held for {format_duration(hold)}" * bool(hold)

    def _dismiss_companion(self) -> None:
        self._records.move_all(self._name, ON_TRIAL, pb.VERSION_STATE_CANDIDATE)
        for field in ("companion", "role", "share", "warm_until"):
            self.rollout.ClearField(field)

    def _require_fitting(self, info: VersionInfo, live: VersionInfo | None) -> None:
        """Only askew.yml can change what a window is, since that ends the open windows and incidents."""
        if not same_windows(info.spec, self._records.spec(self._name)):
            self._require_same_windows(info, live)

    def _require_same_windows(self, info: VersionInfo, live: VersionInfo | None) -> None:
        if live is None or not same_windows(info.spec, live.spec):
            raise InvalidInput(
                f"Version {info.version} of {self._name} was trained on other windows than those that run now. "
                f"`askew models show {self._name} {info.version}` gives its spec; apply that to go back to it."
            )

    def _save(self) -> None:
        self.rollout.pending = True
        self._records.save_rollout(self.rollout)

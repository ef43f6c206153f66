"""The client's calls about versions: the registry and rollouts."""

import getpass
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, timedelta
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from askew.client.comparison import Comparison, compare
from askew.client.connection import Connection
from askew.client.findings import stored_findings
from askew.client.version_results import Change, Rollout, Version
from askew.data.replacing import replacing
from askew.data.time import parse_duration, parse_time, stamp
from askew.errors import InvalidInput, NotFound, NotReady, Unavailable
from askew.runtime.transfers import LARGEST_VERSION, pieces_of
from askew.v1 import detector_pb2, rollout_pb2
from askew.v1 import modeler_pb2 as pb

Hold = str | timedelta | None

USUAL_SHARE = 0.1
POLL_SECONDS = 0.05
GO_LIVE_SECONDS = 30
_IMPORT_SECONDS = 600


def actor() -> str:
    """Name the caller, for the history."""
    with suppress(KeyError, OSError):
        return os.environ.get("ASKEW_USER") or getpass.getuser()
    return ""


class VersionCalls:
    """A step of a rollout returns once the detector has followed. If that is down, it comes back as `pending`."""

    connection: Connection

    def versions(self, monitor: str) -> list[Version]:
        link = self.connection
        pages = link.pages("modeler", link.modeler.ListVersions, pb.ListVersionsRequest(monitor=monitor))
        return [Version.decode(version) for page in pages for version in page.versions]

    def version(self, monitor: str, number: int) -> Version:
        return Version.decode(self._info(monitor, number))

    def history(self, monitor: str) -> list[Change]:
        """Say who changed a monitor or rule, and when, oldest first."""
        link = self.connection
        pages = link.pages("modeler", link.modeler.ListChanges, pb.ListChangesRequest(monitor=monitor))
        return [Change.decode(change) for page in pages for change in page.changes]

    def export_version(self, monitor: str, number: int, path: str | PathLike[str]) -> None:
        """A failure leaves `path` as it was."""
        link, info = self.connection, self._info(monitor, number)
        replies = link.stream(
            "modeler", link.modeler.FetchVersion, pb.FetchVersionRequest(monitor=monitor, version=number)
        )
        exported = pb.ExportedVersion(info=info, model=b"".join(reply.piece for reply in replies))
        with replacing(Path(path)) as draft:
            draft.write_bytes(exported.SerializeToString())

    def import_version(self, monitor: str, path: str | PathLike[str]) -> Version:
        """Store an exported version as a candidate. One that the monitor has already is returned as it is."""
        link, exported = self.connection, _read_export(Path(path))
        first, model = pb.ImportVersionRequest(monitor=monitor, info=exported.info, actor=actor()), exported.model

        def send(_: None, **options: Any) -> pb.ImportVersionResponse:
            pieces = (pb.ImportVersionRequest(piece=piece) for piece in pieces_of(model))
            return link.modeler.ImportVersion(chain([first], pieces), **options)

        return Version.decode(link.call("modeler", send, None, _IMPORT_SECONDS).version)

    def shadow(self, monitor: str, version: int) -> Rollout:
        """Have a version judge live data beside the live one, and tell nobody."""
        return self._roll_out(monitor, rollout_pb2.CHANGE_KIND_SHADOW, version)

    def canary(self, monitor: str, version: int, share: float = USUAL_SHARE, *, guard: bool = True) -> Rollout:
        """Give a version this share of the groups or actors, and have it shadow the others. A flood ends that."""
        return self._roll_out(monitor, rollout_pb2.CHANGE_KIND_CANARY, version, share=share, guard=guard)

    def promote(self, monitor: str, version: int, *, hold: Hold = None, guard: bool = True) -> Rollout:
        """Put a version in force. No scheduled training replaces it for `hold`, a day by default.

        With `guard`, the version before comes back if this one floods.
        """
        return self._roll_out(monitor, rollout_pb2.CHANGE_KIND_PROMOTE, version, hold=hold, guard=guard)

    def rollback(self, monitor: str, *, hold: Hold = None) -> Rollout:
        """End a shadow or canary or, if there is none, go back to the version before. `hold` is as for `promote`."""
        return self._roll_out(monitor, rollout_pb2.CHANGE_KIND_ROLLBACK, None, hold=hold)

    def rollout(self, monitor: str) -> Rollout:
        link = self.connection
        return Rollout.decode(
            link.call("modeler", link.modeler.GetRollout, pb.GetRolloutRequest(monitor=monitor)).rollout
        )

    def compare(self, monitor: str) -> Comparison:
        """Compare the incidents of a shadow or canary with the live version's, since the rollout's last step."""
        rollout = self.rollout(monitor)
        if rollout.companion is None or rollout.role == "standby":
            raise NotReady(f"{monitor} has no shadow or canary. Start one with `askew rollout shadow`.")
        verdict = next((one for one in rollout.verdicts if one.stage == rollout.role), None)
        since = verdict.since if verdict else None
        # The detector's own word is the more recent.
        for own in self.connection.detector_status().monitors:
            if own.name == monitor and own.HasField("accompanied_since"):
                since = own.accompanied_since.ToDatetime(UTC)
        if rollout.pending or since is None:
            return Comparison(monitor, rollout.companion, None, [], [], [], verdict)
        heard = stored_findings(self.connection, detector_pb2.ListFindingsRequest(monitor=monitor))
        request = detector_pb2.ListFindingsRequest(monitor=monitor, since=stamp(parse_time(since)), shadow=True)
        unheard = (one for one in stored_findings(self.connection, request) if one.time > since)
        return compare(monitor, rollout.companion, since, heard, unheard, verdict)

    def _roll_out(
        self,
        monitor: str,
        kind: rollout_pb2.ChangeKind.ValueType,
        version: int | None,
        share: float = 0,
        hold: Hold = None,
        guard: bool = True,
    ) -> Rollout:
        request = pb.RollOutRequest(
            monitor=monitor,
            kind=kind,
            share=share,
            unguarded=not guard,
            actor=actor(),
            request_id=secrets.token_hex(16),
        )
        if version is not None:
            request.version = self._info(monitor, version).version
        if isinstance(hold, timedelta):
            request.hold.FromTimedelta(hold)
        elif hold is not None:
            request.hold.FromNanoseconds(parse_duration(hold))
        wanted = self.connection.call("modeler", self.connection.modeler.RollOut, request).rollout
        self._wait_while(lambda: self.rollout(monitor).pending, GO_LIVE_SECONDS)
        self._unless_refused(monitor, request.version or wanted.version)
        return self.rollout(monitor)

    def _info(self, monitor: str, number: int) -> pb.VersionInfo:
        link, after = self.connection, number - 1 if 0 < number < 1 << 31 else 0
        request = pb.ListVersionsRequest(monitor=monitor, page_size=1, page_token=str(after))
        for info in link.call("modeler", link.modeler.ListVersions, request).versions:
            if info.version == number:
                return info
        known = ", ".join(str(one.version) for one in self.versions(monitor)[-25:])
        raise NotFound(f"{monitor} has no version {number}. It has {known or 'none yet'}.")

    def _await_live(self, monitor: str, number: int, seconds: float) -> Version:
        self._wait_while(lambda: self.version(monitor, number).state == "pending", seconds)
        return self._unless_refused(monitor, number)

    def _unless_refused(self, monitor: str, number: int) -> Version:
        version = self.version(monitor, number)
        if version.state == "refused":
            raise NotReady(f"The detector refused version {number} of {monitor}: {version.refusal}")
        return version

    def _wait_while(self, is_pending: Callable[[], bool], seconds: float) -> None:
        """Give up at the deadline, or if the detector is down."""
        link, deadline = self.connection, time.monotonic() + seconds
        while is_pending() and time.monotonic() < deadline:
            try:
                link.patiently("detector", link.peers["detector"].require_ready)
            except Unavailable:
                return
            time.sleep(POLL_SECONDS)


def _read_export(path: Path) -> pb.ExportedVersion:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > LARGEST_VERSION:
                raise InvalidInput(f"{path} is too large to import: the limit is {LARGEST_VERSION >> 20:,} MiB.")
            data = file.read(LARGEST_VERSION)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    with suppress(DecodeError):
        exported = pb.ExportedVersion.FromString(data)
        if exported.info.HasField("rule") or exported.model:
            return exported
    raise InvalidInput(f"{path} is not a file that `askew models export` wrote, or it is cut short.")

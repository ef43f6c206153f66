"""Going on after damage to the checkpoints, with as much as is left."""

import hashlib
import time
from contextlib import suppress

from askew.data.time import SECOND, format_time, stamp
from askew.errors import NotFound, Unavailable
from askew.runtime.damage import DamageReports
from askew.runtime.rpc import Peer
from askew.v1.finding_pb2 import FINDING_KIND_RESOLVED, Finding
from askew.v1.modeler_pb2 import Deployment
from askew_detector.checkpoints import SqliteCheckpoints
from askew_detector.deployer import fetch_version
from askew_detector.findings import FindingStore

_AFRESH = "It has started afresh: open windows were lost, and open incidents were ended."
_FAREWELL = "The detector lost its state, and ended this incident. If the trouble goes on, a new one opens."


def recover(checkpoints: SqliteCheckpoints, findings: FindingStore, reports: DamageReports, modeler: Peer) -> None:
    """Leave only what is sound. Whatever stops this halfway, the next start finishes it."""
    losses, when = list(checkpoints.losses), format_time(time.time_ns() // SECOND * SECOND)
    for deployment in checkpoints.damaged_versions():
        losses.append(f"version {deployment.version} of {deployment.spec.name}")
        if version := _fetched(modeler, deployment):
            checkpoints.keep({deployment.sha256: version})
        else:
            checkpoints.forget()
            break
    is_blank = checkpoints.load() == (None, [])
    if losses:
        outcome = _AFRESH if is_blank else "It has gone on from what was sound."
        what = ", ".join(dict.fromkeys(losses))
        reports.tell(f"At {when} the detector found damage to {what}. {outcome} Check the disk.")
        with suppress(Unavailable), reports.passed_over():
            reports.store()
    # No engine remembers these, so nothing else would end them.
    if is_blank and (endings := [ending_of(last) for last in findings.last_of_open_incidents()]):
        findings.add(endings, findings.last_log_offset, time.time_ns())


def _fetched(modeler: Peer, deployment: Deployment) -> bytes:
    """Starting afresh would need the modeler too, so it is worth waiting for."""
    try:
        version = fetch_version(modeler, deployment)
    except NotFound:
        return b""
    except Unavailable as error:
        raise Unavailable(f"A version of {deployment.spec.name} is damaged, and is needed again. {error}") from None
    return version if hashlib.sha256(version).hexdigest() == deployment.sha256 else b""


def ending_of(last: Finding) -> Finding:
    kept = ("incident", "name", "labels", "start", "severity", "cause", "metric", "version")
    return Finding(
        id=f"{last.id}-lost",
        kind=FINDING_KIND_RESOLVED,
        time=stamp(time.time_ns()),
        summary=_FAREWELL,
        **{key: getattr(last, key) for key in kept},
    )

"""Checks a version that comes from outside."""

import hashlib

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from askew.data.time import EARLIEST, LATEST
from askew.engine import Judge
from askew.engine.monitor import window_differences
from askew.errors import InvalidInput
from askew.specs import complete_monitor
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment, ExportedVersion, VersionInfo
from askew.v1.spec_pb2 import MonitorSpec


def checked_import(exported: ExportedVersion, spec: MonitorSpec) -> tuple[ModelVersion, VersionInfo]:
    """Return the version under the monitor's name, and the part of its record that its bytes do not hold."""
    given = exported.info
    if hashlib.sha256(exported.model).hexdigest() != given.sha256:
        raise InvalidInput("The version's bytes do not match its hash. Export it again.")
    try:
        version = ModelVersion.FromString(exported.model)
    except DecodeError:
        raise InvalidInput("The version's bytes are not a version. Export it again.") from None
    if not version.group_count:
        raise InvalidInput("The version has no groups. Export it again.")
    if not _is_range(given.trained_from, version.trained_until):
        raise InvalidInput("The version's training range is damaged. Export it again.")
    version.spec.name = spec.name
    # Building a judge checks the format, the spec and every parameter.
    Judge(Deployment(spec=version.spec), version)
    version.spec.CopyFrom(complete_monitor(version.spec))
    if keys := window_differences(version.spec, spec):
        raise InvalidInput(
            f"The version was trained on other windows than those of {spec.name}: they differ in {', '.join(keys)}."
        )
    return version, VersionInfo(trained_from=given.trained_from, summary=given.summary, libraries=given.libraries)


def _is_range(start: Timestamp, end: Timestamp) -> bool:
    try:
        return EARLIEST <= start.ToNanoseconds() <= end.ToNanoseconds() <= LATEST
    except ValueError:
        return False

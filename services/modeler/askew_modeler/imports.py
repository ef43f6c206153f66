"""Checks a version that comes from outside."""

import hashlib
import io
from collections.abc import Iterable
from itertools import chain

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from askew.data.time import EARLIEST, LATEST
from askew.engine import Judge
from askew.errors import InvalidInput
from askew.runtime.transfers import LARGEST_VERSION
from askew.specs import complete_monitor
from askew.specs.differences import window_differences
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment, ImportVersionRequest, VersionInfo
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.applying import rule_version


def joined(first: ImportVersionRequest, others: Iterable[ImportVersionRequest]) -> bytes:
    model = io.BytesIO()
    for request in chain([first], others):
        model.write(request.piece)
        if model.tell() > LARGEST_VERSION:
            raise InvalidInput(f"The version is too large to import: the limit is {LARGEST_VERSION >> 20:,} MiB.")
    return model.getvalue()


def checked_rule(given: VersionInfo, name: str) -> RuleSpec:
    """Return the spec under the rule's name."""
    rule = given.rule
    if rule_version(rule).sha256 != given.sha256:
        raise InvalidInput("The version's bytes do not match its hash. Export it again.")
    size = rule.ByteSize()
    rule.DiscardUnknownFields()
    if rule.ByteSize() != size:
        raise InvalidInput("The rule has keys that this release does not know. Upgrade Askew.")
    rule.name = name
    return rule


def checked_import(given: VersionInfo, model: bytes, spec: MonitorSpec) -> tuple[ModelVersion, VersionInfo]:
    """Return the version under the monitor's name, and the part of its record that its bytes do not hold."""
    if hashlib.sha256(model).hexdigest() != given.sha256:
        raise InvalidInput("The version's bytes do not match its hash. Export it again.")
    try:
        version = ModelVersion.FromString(model)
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
    kept = ("trained_from", "summary", "libraries", "validation")
    return version, VersionInfo(**{key: getattr(given, key) for key in kept})


def _is_range(start: Timestamp, end: Timestamp) -> bool:
    try:
        return EARLIEST <= start.ToNanoseconds() <= end.ToNanoseconds() <= LATEST
    except ValueError:
        return False

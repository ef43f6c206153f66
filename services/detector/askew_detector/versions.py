"""Versions of monitors and rules, checked and made ready to run."""

import hashlib
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from askew.engine import Engine, Judge
from askew.engine.warm import warm_up_rules
from askew.errors import InvalidInput
from askew.specs import complete_monitor
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment, RuleCompanionDeployment
from askew.v1.rule_pb2 import RuleDeployment
from askew.windows.warm import rehearse

if TYPE_CHECKING:
    from askew.engine.rule_companion import RuleCompanion
    from askew.rules.rule import Rule


def checked(deployment: Deployment, version: bytes) -> bytes:
    if deployment.version and hashlib.sha256(version).hexdigest() != deployment.sha256:
        raise InvalidInput("The version's bytes do not match its hash. Train the monitor again.")
    return version


def make_judge(deployment: Deployment, version: bytes) -> Judge:
    """Take bytes that have been `checked`."""
    rehearse(complete_monitor(deployment.spec))
    if not deployment.version:
        return Judge(deployment)
    try:
        judge = Judge(deployment, ModelVersion.FromString(version))
    except DecodeError:
        raise InvalidInput("The version's bytes are not a version. Train the monitor again.") from None
    judge.warm_up()
    return judge


def make_rule(deployment: RuleDeployment) -> "Rule":
    from askew.rules.rule import Rule

    known = RuleDeployment.FromString(deployment.SerializeToString())
    known.DiscardUnknownFields()
    if known.ByteSize() != deployment.ByteSize():
        raise InvalidInput("The rule has keys that this detector does not know. Upgrade it, then apply the rule again.")
    warm_up_rules()
    return Rule(deployment)


def rule_for(engine: Engine, deployment: RuleDeployment) -> "Rule":
    """One that runs already keeps what it has learned."""
    return engine.running_rule(deployment) or make_rule(deployment)


def make_rule_companion(deployment: RuleCompanionDeployment, rule: "Rule") -> "RuleCompanion":
    from askew.engine.rule_companion import RuleCompanion

    return RuleCompanion(deployment, rule)

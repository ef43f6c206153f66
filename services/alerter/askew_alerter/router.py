"""Which receivers a finding goes to, in which group, and with what timing."""

from typing import NamedTuple

from askew.data.time import MINUTE, NEVER
from askew.specs.routing import MONITOR
from askew.specs.selectors import Matcher
from askew.v1.config_pb2 import Config
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, Finding
from askew.v1.routing_pb2 import Route
from askew.v1.spec_pb2 import SEVERITY_CRITICAL

# The name of the findings that Askew makes about itself.
ASKEW = "askew"
# Alertmanager forgets an alert that is not posted again. Other kinds remind as the route says.
_FIXED_REPEATS = {"alertmanager": MINUTE, "webhook": NEVER}


class Target(NamedTuple):
    receiver: str
    batch: str
    wait: int
    spacing: int
    repeat: int


class _Choice(NamedTuple):
    """A route that takes findings of some name, severity and cause if their labels fit."""

    route: Route
    matcher: Matcher
    group_labels: list[str]
    targets: list[Target]


class Router:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.receivers = {receiver.name: receiver for receiver in config.receivers}
        self.kinds = {receiver.name: receiver.WhichOneof("kind") or "" for receiver in config.receivers}
        self._routes = [(route, Matcher(route.match)) for route in config.routes]
        # By all but the labels: the routes to try, and their outcome if labels cannot change it.
        self._plans: dict[tuple[object, ...], tuple[list[_Choice], tuple[Target, ...] | None]] = {}

    def targets(self, finding: Finding) -> tuple[Target, ...]:
        name = finding.name
        kind = name, finding.severity, finding.cause, finding.kind == FINDING_KIND_MATCH
        if kind not in self._plans:
            choices = self._choices(finding)
            varies = any(choice.route.match.labels or choice.group_labels for choice in choices)
            self._plans[kind] = choices, None if varies else _choose(choices, finding)
        choices, fixed = self._plans[kind]
        targets = _choose(choices, finding) if fixed is None else fixed
        if name == ASKEW:
            return tuple(target for target in targets if target.receiver != finding.labels.get("receiver"))
        return targets

    def explain_no_targets(self, finding: Finding) -> str:
        if self.targets(finding):
            return "No route took it when it came. The routes have changed since."
        if not self.receivers:
            return "There are no receivers."
        worse = Finding(name=finding.name, labels=finding.labels, cause=finding.cause, severity=SEVERITY_CRITICAL)
        reason = "It is a warning, and its routes take only what is critical."
        reason = reason if self.targets(worse) else "No route matches it."
        digests = [digest.name for digest in self.config.digests if Matcher(digest.match)(finding)]
        return f"{reason} It goes into the digest {', '.join(digests)}." if digests else reason

    def _choices(self, finding: Finding) -> list[_Choice]:
        return [
            _Choice(route, matcher, [name for name in route.group_by if name != MONITOR], self._aim(route, finding))
            for route, matcher in self._routes
            if finding.severity >= route.severity and matcher.takes_kind(finding)
        ]

    def _aim(self, route: Route, finding: Finding) -> list[Target]:
        # Matches never end, so a message that held both sorts could never be resolved.
        sort = "match" if finding.kind == FINDING_KIND_MATCH else "incident"
        batch = f"{sort} {finding.name if MONITOR in route.group_by else ''}"
        wait, spacing = route.group_wait.ToNanoseconds(), route.group_interval.ToNanoseconds()
        # Askew's own troubles set off an action only where a route asks for them by name.
        harmless = finding.name != ASKEW or ASKEW in route.match.names
        return [
            Target(name, batch, wait, spacing, _FIXED_REPEATS.get(self.kinds[name], route.repeat_every.ToNanoseconds()))
            for name in route.to
            if harmless or self.kinds[name] != "webhook"
        ]


def _choose(choices: list[_Choice], finding: Finding) -> tuple[Target, ...]:
    chosen: dict[str, Target] = {}
    labels = finding.labels
    for route, matcher, group_labels, targets in choices:
        if not matcher.takes_labels(labels):
            continue
        group = "".join([f" {name}={labels.get(name, '')!r}" for name in group_labels])
        for target in targets:
            if target.receiver not in chosen or target.wait < chosen[target.receiver].wait:
                chosen[target.receiver] = target._replace(batch=target.batch + group) if group else target
        if route.stop:
            break
    return tuple(chosen.values())

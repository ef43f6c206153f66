"""Defaults and limits of the part of askew.yml that is about alerts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from askew.data.time import DAY, HOUR, MINUTE, SECOND
from askew.errors import suggest
from askew.specs.problems import inside, require, require_distinct, require_known_enums, require_name, settle_duration
from askew.specs.receivers import READ_BY_PEOPLE, complete_receiver, require_url
from askew.specs.schedules import complete_schedule
from askew.specs.selectors import check_selector
from askew.v1.config_pb2 import Config
from askew.v1.receiver_pb2 import Receiver
from askew.v1.routing_pb2 import Digest, Inhibition, Maintenance, Route, SelfWatch
from askew.v1.spec_pb2 import SEVERITY_CRITICAL

# In `group_by`, the name of the monitor or rule.
MONITOR = "monitor"
_MOST_ENTRIES = 500

Receivers = Mapping[str, Receiver]


def complete_routing(given: Config) -> Config:
    """Check all but the monitors and rules, and return it alone, with its defaults filled in."""
    config = Config()
    config.CopyFrom(given)
    del config.monitors[:], config.rules[:]
    _complete_each(config, "receivers", complete_receiver)
    receivers = {receiver.name: receiver for receiver in config.receivers}
    # An action is never taken by default.
    readers = [name for name, receiver in receivers.items() if not receiver.HasField("webhook")]
    if readers and not config.routes:
        config.routes.add(to=readers)
    _complete_each(config, "routes", partial(_complete_route, receivers))
    _complete_each(config, "maintenance", _complete_maintenance)
    _complete_each(config, "inhibitions", _check_inhibition)
    _complete_each(config, "digests", partial(_complete_digest, receivers))
    for key in ("receivers", "maintenance", "digests"):
        require_distinct(key, [entry.name for entry in getattr(config, key)])
    with inside("self_watch"):
        _complete_self_watch(config.self_watch)
    if config.console_url:
        config.console_url = config.console_url.rstrip("/")
        require_url(config.console_url, "console_url")
        plain = len(config.console_url) <= 500 and not set(config.console_url) & set('@?#<>|"')
        require(plain, "console_url", "must be a plain address, with no login or query.")
    return config


def _complete_each(config: Config, key: str, complete: Callable[[Any], None]) -> None:
    entries = getattr(config, key)
    require(len(entries) <= _MOST_ENTRIES, key, f"may have at most {_MOST_ENTRIES} entries.")
    for position, entry in enumerate(entries):
        with inside(key, position):
            complete(entry)


def _check_addressed(entry: Route | Digest, receivers: Receivers) -> Sequence[Receiver]:
    with inside("match"):
        check_selector(entry.match)
    require(entry.to, "to", "needs at least one receiver.")
    for name in entry.to:
        require(name in receivers, "to", f"there is no receiver {name!r}. {suggest(name, receivers)}")
    entry.to[:] = dict.fromkeys(entry.to)
    return [receivers[name] for name in entry.to]


def _complete_route(receivers: Receivers, route: Route) -> None:
    require_known_enums(route)
    settle_duration(route, "group_wait", 0, DAY, default=5 * SECOND)
    settle_duration(route, "group_interval", 0, DAY, default=MINUTE)
    settle_duration(route, "repeat_every", MINUTE, default=4 * HOUR)
    for receiver in _check_addressed(route, receivers):
        if receiver.HasField("webhook"):
            in_time = route.group_wait.ToNanoseconds() < receiver.webhook.max_age.ToNanoseconds()
            require(in_time, "group_wait", f"must be shorter than the `max_age` of {receiver.name!r}.")
    route.severity = route.severity or min(route.match.severities, default=SEVERITY_CRITICAL)
    reachable = max(route.match.severities, default=SEVERITY_CRITICAL) >= route.severity
    require(reachable, "severity", "is above all the `severities` in `match`, so nothing would be sent.")
    route.group_by[:] = route.group_by or [MONITOR]


def _complete_maintenance(maintenance: Maintenance) -> None:
    require_name(maintenance.name)
    with inside("match"):
        check_selector(maintenance.match)
    complete_schedule(maintenance)
    require(maintenance.HasField("lasts"), "lasts", "is missing. Say how long it takes, such as 2h.")
    settle_duration(maintenance, "lasts", MINUTE, 28 * DAY)


def _check_inhibition(inhibition: Inhibition) -> None:
    require(inhibition.when.ListFields(), "when", "is missing. Say which incidents make others needless.")
    for key in ("when", "mute"):
        with inside(key):
            check_selector(getattr(inhibition, key))
    narrowed = inhibition.mute.ListFields() or inhibition.equal
    require(narrowed, "mute", "or `equal` is needed, or one incident would mute all others.")


def _complete_digest(receivers: Receivers, digest: Digest) -> None:
    require_name(digest.name)
    digest.at = digest.at or "09:00"
    complete_schedule(digest)
    for receiver in _check_addressed(digest, receivers):
        readable = receiver.WhichOneof("kind") in READ_BY_PEOPLE
        require(readable, "to", f"{receiver.name!r} cannot take a digest. Use slack, email or apprise.")


def _complete_self_watch(watch: SelfWatch) -> None:
    settle_duration(watch, "after", 10 * SECOND, default=2 * MINUTE)
    settle_duration(watch, "heartbeat_every", 10 * SECOND, DAY, default=MINUTE)
    if watch.heartbeat_url:
        require_url(watch.heartbeat_url, "heartbeat_url")

"""The client's calls that try a configuration, and put it in force."""

import time
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from askew.client.comparison import Backtest, Preview, Shadows
from askew.client.jobs import JobCalls
from askew.client.times import When, stamps_for
from askew.client.versions import POLL_SECONDS, actor
from askew.errors import InvalidInput, NotFound, NotReady, Unavailable
from askew.v1 import alerter_pb2, detector_pb2, modeler_pb2

if TYPE_CHECKING:
    from askew.v1.config_pb2 import Config


# The first rule on a machine waits for its kernels to be compiled.
_RULE_SECONDS = 180
_MONITOR_SECONDS = 10


class ConfigCalls(JobCalls):
    def apply(self, path: str | PathLike[str]) -> dict[str, list[str]]:
        """Put an askew.yml in force, and say which monitors and rules were added, changed, removed and unchanged.

        Unless the detector is down, its rules and new monitors judge whatever is written after this returns.
        """
        from askew.specs.load import load_config

        config, link = load_config(Path(path)), self.connection
        # Asked first, so that half of the file is not applied while the modeler is down.
        link.patiently("modeler", link.peers["modeler"].require_ready)
        link.call("alerter", link.alerter.ApplyRouting, alerter_pb2.ApplyRoutingRequest(config=config))
        reply = link.call(
            "modeler",
            link.modeler.ApplyMonitors,
            modeler_pb2.ApplyMonitorsRequest(monitors=config.monitors, rules=config.rules, actor=actor()),
        )
        for name in sorted({rule.name for rule in config.rules}.difference(reply.unchanged)):
            number = [one.version for one in self.history(name) if one.kind == "apply"][-1]
            if number and self._await_live(name, number, _RULE_SECONDS).state == "pending":
                break
        self._await_monitors({spec.name for spec in config.monitors}.intersection(reply.added))
        return _by_change(reply)

    def _await_monitors(self, names: set[str]) -> None:
        link, deadline = self.connection, time.monotonic() + _MONITOR_SECONDS
        with suppress(Unavailable), link.peers["detector"].errors():
            while names and (left := deadline - time.monotonic()) > 0:
                status = link.detector.GetDetectorStatus(detector_pb2.GetDetectorStatusRequest(), timeout=left)
                if names := names - {one.name for one in status.monitors}:
                    time.sleep(POLL_SECONDS)

    def preview(self, path: str | PathLike[str]) -> Preview:
        """Say what `apply` would change, and backtest the monitors and rules that it would add or change."""
        config, changes = self._dry_run(path)
        preview = Preview(changes, [], {})
        requests = [modeler_pb2.BacktestRequest(monitor=spec.name, spec=spec) for spec in config.monitors]
        requests += [modeler_pb2.BacktestRequest(monitor=rule.name, rule=rule) for rule in config.rules]
        for request in requests:
            if request.monitor not in changes["unchanged"]:
                try:
                    preview.backtests.append(self._backtest(request))
                except (InvalidInput, NotFound, NotReady) as error:
                    preview.untested[request.monitor] = str(error)
        return preview

    def shadow_changes(self, path: str | PathLike[str]) -> Shadows:
        """Run each monitor and rule that a file changes as a shadow. A later `apply` of it puts those in force."""
        (config, changes), link = self._dry_run(path), self.connection
        shadows = Shadows([], {name: f"It would be {how}." for how in ("added", "removed") for name in changes[how]})
        monitors, rules = {spec.name: spec for spec in config.monitors}, {rule.name: rule for rule in config.rules}
        for name in changes["changed"]:
            try:
                if name in rules:
                    request = modeler_pb2.ProposeRuleRequest(rule=rules[name], actor=actor())
                    number = link.call("modeler", link.modeler.ProposeRule, request).version.version
                else:
                    job = self._submit(modeler_pb2.TrainRequest(monitor=name, spec=monitors[name]))
                    number = self.follow_job(job.id).version
                shadows.started.append(self.shadow(name, number))
            except (InvalidInput, NotFound, NotReady) as error:
                shadows.skipped[name] = str(error)
        return shadows

    def _dry_run(self, path: str | PathLike[str]) -> tuple["Config", dict[str, list[str]]]:
        from askew.specs.load import load_config

        config, link = load_config(Path(path)), self.connection
        request = modeler_pb2.ApplyMonitorsRequest(monitors=config.monitors, rules=config.rules, dry_run=True)
        return config, _by_change(link.call("modeler", link.modeler.ApplyMonitors, request))

    def backtest(self, monitor: str, version: int | None = None, *, since: When | None = None) -> Backtest:
        """Replay stored history with a version, and with the live one. Nothing is sent."""
        number = 0 if version is None else self.version(monitor, version).version
        span = stamps_for(self.connection, monitor, since=since)
        return self._backtest(modeler_pb2.BacktestRequest(monitor=monitor, version=number, **span))

    def _backtest(self, request: modeler_pb2.BacktestRequest) -> Backtest:
        link = self.connection
        return Backtest.decode(request.monitor, list(link.stream("modeler", link.modeler.Backtest, request)))


def _by_change(reply: modeler_pb2.ApplyMonitorsResponse) -> dict[str, list[str]]:
    return {field.name: list(getattr(reply, field.name)) for field in reply.DESCRIPTOR.fields}

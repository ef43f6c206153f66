"""The monitors and rules, as the services that answer know them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from askew.errors import NotFound, Unavailable, suggest
from askew.specs.monitors import is_trained
from askew.v1.alerter_pb2 import RankAlertsRequest
from askew.v1.detector_pb2 import GetDetectorStatusRequest, GetDetectorStatusResponse, MonitorStatus, RuleStatus
from askew.v1.modeler_pb2 import ListMonitorsRequest, ListRulesRequest, MonitorInfo, RuleInfo
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from askew_console.link import ask, link, unless_down


@dataclass
class Entry:
    name: str
    is_rule: bool
    # The modeler's view and the detector's. One is None if that service is down, or does not know of it yet.
    info: MonitorInfo | RuleInfo | None = None
    status: MonitorStatus | RuleStatus | None = None
    # Open incidents.
    critical: int = 0
    warnings: int = 0

    @property
    def version(self) -> int:
        return self.status.version if self.status else self.info.live_version if self.info else 0

    @property
    def window(self) -> int:
        """0 if it is not known."""
        return self.info.spec.window.ToNanoseconds() if isinstance(self.info, MonitorInfo) else 0

    @property
    def is_trained(self) -> bool:
        return isinstance(self.info, MonitorInfo) and is_trained(self.info.spec)

    def group(self, labels: Mapping[str, str]) -> dict[str, str]:
        """A finding leaves out its empty labels. Without them, it would also pick the series that have a value."""
        return dict.fromkeys(self.info.spec.by if isinstance(self.info, MonitorInfo) else (), "") | dict(labels)

    @property
    def remarks(self) -> list[str]:
        """What it lacks or is waiting for, for people."""
        status = self.status
        remarks = [self.info.note] if self.info and self.info.note and (self.is_rule or self.is_trained) else []
        if isinstance(self.info, MonitorInfo) and self.info.trouble and self.info.trouble not in self.info.note:
            remarks.append(self.info.trouble)
        if isinstance(status, RuleStatus):
            remarks += ["It is reading stored history. New events wait."] * status.warming
        stalled = status.stalled_streams if isinstance(status, RuleStatus) else status.stalled_metrics if status else ()
        return remarks + [f"{name} has stalled." for name in stalled]


@dataclass
class Catalog:
    detector: GetDetectorStatusResponse | None
    has_modeler: bool
    has_counts: bool = False
    entries: dict[str, Entry] = field(default_factory=dict)

    def entry(self, name: str) -> Entry:
        if name in self.entries:
            return self.entries[name]
        if self.detector is None and not self.has_modeler:
            raise Unavailable("Neither the modeler nor the detector answers, so nothing is known of any monitor.")
        raise NotFound(f"There is no monitor or rule {name!r}. {suggest(name, sorted(self.entries))}")


def read_catalog(*, with_counts: bool = False) -> Catalog:
    detector, infos = unless_down(ask, "detector", "GetDetectorStatus", GetDetectorStatusRequest()), unless_down(_infos)
    catalog = Catalog(detector, infos is not None)
    for info in infos or ():
        catalog.entries[info.spec.name] = Entry(info.spec.name, isinstance(info, RuleInfo), info)
    for status in (*detector.monitors, *detector.rules) if detector else ():
        entry = catalog.entries.setdefault(status.name, Entry(status.name, isinstance(status, RuleStatus)))
        if entry.is_rule == isinstance(status, RuleStatus):
            entry.status = status
    if with_counts and (ranked := unless_down(ask, "alerter", "RankAlerts", RankAlertsRequest(page_size=1))):
        catalog.has_counts = True
        for one in (one for one in ranked.open if one.name in catalog.entries):
            catalog.entries[one.name].critical += one.count * (one.severity == SEVERITY_CRITICAL)
            catalog.entries[one.name].warnings += one.count * (one.severity != SEVERITY_CRITICAL)
    return catalog


def lag_of(detector: GetDetectorStatusResponse | None) -> int | None:
    """None if the detector is down, or has judged nothing."""
    return max(time.time_ns() - detector.arrival_time.ToNanoseconds(), 0) if detector and detector.offset else None


def _infos() -> list[MonitorInfo | RuleInfo]:
    own = link()
    monitors = own.pages("modeler", own.modeler.ListMonitors, ListMonitorsRequest())
    rules = own.pages("modeler", own.modeler.ListRules, ListRulesRequest())
    return [*(one for page in monitors for one in page.monitors), *(one for page in rules for one in page.rules)]

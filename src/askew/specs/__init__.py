"""askew.yml as protobuf messages, checked in one place for the command line and the servers."""

from askew.specs.monitors import complete_monitor, complete_monitors
from askew.specs.problems import SpecError
from askew.specs.routing import complete_routing
from askew.specs.rules import complete_rules

__all__ = ["SpecError", "complete_monitor", "complete_monitors", "complete_routing", "complete_rules"]

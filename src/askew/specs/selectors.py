"""Picking findings by name, label, severity and cause."""

from collections.abc import Mapping

from askew.data.enums import word
from askew.data.patterns import compile_pattern
from askew.specs.problems import require, require_known_enums
from askew.v1.finding_pb2 import Cause, Finding
from askew.v1.routing_pb2 import Selector
from askew.v1.spec_pb2 import Severity

_LONGEST_PATTERN, _MOST_PATTERNS = 2100, 100


def check_selector(selector: Selector) -> None:
    require_known_enums(selector)
    require(all(selector.names), "names", "has an empty name.")
    for key, patterns in (("names", list(selector.names)), ("labels", list(selector.labels.values()))):
        require(len(patterns) <= _MOST_PATTERNS, key, f"may have at most {_MOST_PATTERNS} patterns.")
        longest = max(map(len, patterns), default=0)
        require(longest <= _LONGEST_PATTERN, key, f"has a pattern of over {_LONGEST_PATTERN:,} characters.")


def describe(selector: Selector) -> str:
    parts = [
        "|".join(selector.names),
        *(f"{name}={pattern}" for name, pattern in sorted(selector.labels.items())),
        "|".join(word(Severity, severity) for severity in selector.severities),
        "|".join(word(Cause, cause) for cause in selector.causes),
    ]
    return " ".join(filter(None, parts)) or "everything"


class Matcher:
    def __init__(self, selector: Selector) -> None:
        self._names = [compile_pattern(pattern) for pattern in selector.names]
        self._labels = [(name, compile_pattern(pattern)) for name, pattern in selector.labels.items()]
        self._severities, self._causes = set(selector.severities), set(selector.causes)

    def __call__(self, finding: Finding) -> bool:
        return self.takes_kind(finding) and self.takes_labels(finding.labels)

    def takes_kind(self, finding: Finding) -> bool:
        """Judge all but the labels."""
        return (
            (not self._severities or finding.severity in self._severities)
            and (not self._causes or finding.cause in self._causes)
            and (not self._names or any(fits(finding.name) for fits in self._names))
        )

    def takes_labels(self, labels: Mapping[str, str]) -> bool:
        return all(fits(labels.get(name, "")) for name, fits in self._labels)

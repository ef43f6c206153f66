"""Findings as the events that a rule reads."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from askew.data.enums import word
from askew.data.events import Events
from askew.data.fields import check_field_name
from askew.errors import InvalidInput
from askew.rules.matches import Matches
from askew.v1.finding_pb2 import CAUSE_RULE, FINDING_KIND_MATCH, Cause, Finding, FindingKind
from askew.v1.spec_pb2 import Severity


def as_events(findings: Sequence[Finding], blocks: Sequence[Matches] = ()) -> Events:
    """A finding's labels are fields too, unless one has the name of a field that every finding has."""
    parts = []
    if findings:
        rows = [_usable(finding.labels) | _fields_of(finding) for finding in findings]
        times = np.array([finding.time.ToNanoseconds() for finding in findings])
        parts.append(Events.of(times, pl.DataFrame(rows, infer_schema_length=None).get_columns()))
    for matches in blocks:
        spec = matches.deployment.spec
        labels = pl.DataFrame(matches.actors(), schema=list(spec.by), orient="row") if spec.by else pl.DataFrame()
        shared = _fields_of(Finding(name=spec.name, severity=spec.severity, kind=FINDING_KIND_MATCH, cause=CAUSE_RULE))
        columns = {column.name: column for column in labels}
        columns |= {name: pl.repeat(value, len(matches), eager=True).alias(name) for name, value in shared.items()}
        parts.append(Events.of(matches.times, list(columns.values())))
    return Events.join(parts).in_order()


def _usable(labels: Mapping[str, str]) -> dict[str, str | float]:
    usable: dict[str, str | float] = {}
    for name, value in labels.items():
        with suppress(InvalidInput):
            check_field_name(name)
            usable[name] = value
    return usable


def _fields_of(finding: Finding) -> dict[str, str | float]:
    judged = finding.HasField("judgement")
    return {
        "kind": word(FindingKind, finding.kind),
        "name": finding.name,
        "severity": word(Severity, finding.severity),
        "cause": word(Cause, finding.cause),
        "metric": finding.metric,
        **{name: getattr(finding.judgement, name) if judged else np.nan for name in ("value", "expected", "score")},
    }

"""A misspelt `by` label puts all series in one group, which would otherwise come to light at the first training."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from askew.client import deadline
from askew.client.connection import Connection
from askew.data.selector import NAME_LABEL
from askew.data.spellings import labels_in, series_in
from askew.errors import AskewError, suggest
from askew.v1.ingest_pb2 import ListSeriesRequest
from askew.v1.spec_pb2 import MonitorSpec

# A metric may have very many series, and the commands that ask do not need ingest.
_LOOKING_SECONDS = 2


def absent_labels(link: Connection, specs: Iterable[MonitorSpec]) -> list[str]:
    """Give a line for each `by` label that no stored series has, so far as ingest tells in time."""
    lines = []
    with suppress(AskewError), deadline(_LOOKING_SECONDS):
        # For events and formulas, `metric` is only a title.
        for spec in (spec for spec in specs if not (spec.events or spec.inputs)):
            wanted = [name for name in spec.by if name != NAME_LABEL]
            if wanted and (labels := _labels_if_lacking(link, spec.metric, wanted)) is not None:
                lines += [
                    f"{spec.name}: no series of {spec.metric} has the `by` label {name!r} yet. {suggest(name, labels)}"
                    for name in wanted
                    if name not in labels
                ]
    return lines


def _labels_if_lacking(link: Connection, metric: str, wanted: Collection[str]) -> list[str] | None:
    """Give None if there are no series, or as soon as all that are wanted have been seen."""
    request, seen, is_stored = ListSeriesRequest(metric=metric, as_spellings=True), set[str](), False
    for _, spelling in series_in(link.stream("ingest", link.ingest.ListSeries, request)):
        seen.update(labels_in(spelling))
        if seen.issuperset(wanted):
            return None
        is_stored = True
    return sorted(seen) if is_stored else None

"""Copies the past from Prometheus, as the series and samples that its remote-write would have sent."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from askew.client import Client, RefusedRowsWarning
from askew.data.samples import Labels, with_free_names
from askew.data.selector import NAME_LABEL, SeriesSelector
from askew.data.tables import label_table, time_column
from askew.data.time import MILLISECOND, format_time
from askew.errors import InvalidInput
from askew.sources.bookmarks import Bookmarks
from askew.sources.prometheus import Prometheus, TooMuch, name_matchers, promql
from askew.specs.monitors import is_trained
from askew.training.history import metrics_of
from askew.v1.ingest_pb2 import WriteSamplesRequest
from askew.v1.spec_pb2 import MonitorSpec

PAGE_BYTES = 4 << 20
# In milliseconds. Nothing is known of a metric's size before its first page.
_FIRST_PAGE, _SHORTEST_PAGE = 300_000, 1000
_GROWTH = 8
_ONLY_FILTERS = ("keep", "drop", "keepequal", "dropequal")


@dataclass
class Tally:
    metrics: set[str] = field(default_factory=set)  # those that had samples
    stored: int = 0
    repeated: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # what cannot be a sample, by what it is
    refused: Counter[str] = field(default_factory=Counter)  # by ingest's message
    unmatched: list[str] = field(default_factory=list)  # selectors


def history_needed(monitors: Iterable[MonitorSpec]) -> dict[str, int]:
    """Say how far back training reads each selector."""
    needed: dict[str, int] = {}
    for spec in filter(is_trained, monitors):
        for selector in metrics_of(spec):
            needed[selector] = max(needed.get(selector, 0), spec.history.ToNanoseconds() + spec.window.ToNanoseconds())
    return needed


class Backfill:
    def __init__(self, client: Client, prometheus: Prometheus, labels: Labels) -> None:
        """`labels` are added to the series that lack them, as Prometheus's external labels are."""
        self._client, self._prometheus, self.tally = client, prometheus, Tally()
        link = client.connection
        store_id = link.call("ingest", link.ingest.WriteSamples, WriteSamplesRequest(backfill=True)).store_id
        settings = prometheus.settings()
        self.added_labels = {**settings.get("global", {}).get("external_labels", {}), **labels}
        self.may_relabel = any(
            rule.get("action", "replace") not in _ONLY_FILTERS
            for target in settings.get("remote_write", ())
            for rule in target.get("write_relabel_configs", ())
        )
        self._bookmarks = Bookmarks(store_id, prometheus.url, prometheus.tenant, sorted(self.added_labels.items()))
        self.resumes = bool(self._bookmarks)

    def run(self, starts: Mapping[str, int], until: int) -> Iterator[float]:
        """Copy each selector's samples after its start and up to `until`. Report the share that is done."""
        end, work = until // MILLISECOND, []
        for text, start in starts.items():
            selector = SeriesSelector.parse(text)
            names = self._prometheus.names(
                [*name_matchers(selector), *self._matchers(selector)], start // MILLISECOND, end
            )
            # Some servers that share the API pass over the matchers here.
            names = list(filter(selector.takes_name, names))
            work += [(selector, name, start // MILLISECOND) for name in names]
            self.tally.unmatched += [] if names else [text]
        for done, (selector, name, start) in enumerate(work):
            for after, through in self._bookmarks.missing(str(selector), name, start, end):
                for reached in self._copy(selector, name, after, through):
                    # A gap after an earlier run's part is noted only once it is closed, so as not to lose that part.
                    if after in (start, reached):
                        self._bookmarks.note(str(selector), name, reached, through)
                    yield (done + (end - reached) / (end - start)) / len(work)
        self._bookmarks.clear()

    def _matchers(self, selector: SeriesSelector) -> list[str]:
        """Prometheus cannot test a label that is added or renamed on the way."""
        return [
            promql(one)
            for one in selector.matchers
            if re.fullmatch(r"(?a)(?!exported_)[^\W\d]\w*", one.label)
            and one.label not in (NAME_LABEL, *self.added_labels)
        ]

    def _copy(self, selector: SeriesSelector, name: str, start: int, end: int) -> Iterator[int]:
        """Go from new to old, so that pages grow long only where Prometheus has nothing left. Give the time reached."""
        length, longest = _FIRST_PAGE, end - start
        while end > start:
            length = min(length, longest, end - start)
            try:
                series, size = self._prometheus.samples(name, self._matchers(selector), end - length, end)
            except TooMuch as error:
                if length <= _SHORTEST_PAGE:
                    raise InvalidInput(
                        f"Prometheus cannot give even one second of {name}, at {format_time(end * MILLISECOND)}: "
                        f"{error}. Narrow it with labels."
                    ) from None
                longest = max(length // 2, _SHORTEST_PAGE)
                continue
            self._store(selector, series, end - length, end)
            end -= length
            length = max(min(length * _GROWTH, length * PAGE_BYTES // size), _SHORTEST_PAGE)
            yield end

    def _store(self, selector: SeriesSelector, page: Sequence[Mapping[str, Any]], start: int, end: int) -> None:
        names, labels, points, tally = [], [], [], self.tally
        try:
            for series in page:
                own = {**self.added_labels, **series["metric"]}
                name, own = own.pop("__name__"), with_free_names(own)
                if selector.takes_labels(own):
                    tally.left_out["native histogram"] += len(series.get("histograms", ()))
                    names.append(name)
                    labels.append(own)
                    points.append(np.array(series.get("values", ()), np.float64).reshape(-1, 2))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InvalidInput(f"{self._prometheus.url} gave series in another form than the query API's.") from None
        if not points:
            return
        (seconds, values), owners = np.concatenate(points).T, np.arange(len(points)).repeat(list(map(len, points)))
        times = np.rint(seconds * 1000).astype(np.int64)
        inside = (times > start) & (times <= end)
        tally.left_out["NaN or infinite value"] += int(np.count_nonzero(inside & ~np.isfinite(values)))
        if not (kept := inside & np.isfinite(values)).any():
            return
        ids = pl.DataFrame([pl.Series("metric", names), *label_table(sorted(set().union(*labels)), labels)])
        frame = ids[owners[kept]].with_columns(time_column(times[kept] * MILLISECOND), pl.Series("value", values[kept]))
        with warnings.catch_warnings(action="ignore", category=RefusedRowsWarning):
            result = self._client.write_samples(frame, backfill=True)
        tally.metrics.update(names)
        tally.stored += result.stored
        tally.repeated += result.repeated
        tally.refused.update({refusal.message: len(refusal.rows) for refusal in result.refusals})

"""Series by handle, and the selections among them."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.label_lists import LabelList
from askew.data.samples import Labels, MetricSamples, Samples
from askew.data.selector import NAME_LABEL, SeriesSelector, is_selector, sole_name
from askew.data.spellings import metric_in, spelling_of
from askew.data.state import Growing

# Callers may send any selector, so those that are kept for them are bounded by their number and by their handles.
_SELECTIONS_KEPT, _HANDLES_KEPT = 4096, 1 << 24


class Catalog:
    """Series by handle. Within its metric, each has a position that follows the order of the handles.

    Its handles count from 1 without a gap. So one that holds only some of ingest's series has handles of its own.
    """

    def __init__(self) -> None:
        self.labels: dict[str, LabelList] = {}
        self.metrics: list[str] = []
        self.metric_numbers: dict[str, int] = {}
        self._numbers, self._positions = Growing(np.int32, [0]), Growing(np.int64, [0])
        # By handle, and by metric and position.
        self.ids, self._ids_in = Growing(np.int32, [0]), defaultdict[str, Growing](lambda: Growing(np.int32))
        self._asked_for: dict[str, Selection] = {}
        self._handles_kept = 0
        self._wanted: Collection[str] = ()
        self._selections: dict[str | None, dict[str, Selection]] = {}
        # Readers that want different selectors may take turns.
        self._in_use = WeakValueDictionary[str, Selection]()

    @property
    def last_handle(self) -> int:
        return len(self._numbers) - 1

    def extend(self, series: Iterable[tuple[str, Labels]]) -> None:
        """Give the next handles to these metrics and labels."""
        self.extend_spelt([spelling_of(*one) for one in series])

    def extend_spelt(self, spellings: Sequence[bytes], ids: Sequence[int] = ()) -> None:
        """Give `ids` for all series of a catalog, or for none. `split` passes them on."""
        metrics = list(map(metric_in, spellings))
        for metric in dict.fromkeys(metrics):
            if metric not in self.labels:
                self.labels[metric] = LabelList()
                self.metric_numbers[metric] = len(self.metrics)
                self.metrics.append(metric)
        numbers = list(map(self.metric_numbers.__getitem__, metrics))
        positions = list(map(LabelList.append, map(self.labels.__getitem__, metrics), spellings))
        by_metric = defaultdict(list)
        for metric, id in zip(metrics, ids, strict=False):
            by_metric[metric].append(id)
        for metric, own in by_metric.items():
            self._ids_in[metric].extend(own)
        self.ids.extend(ids)
        # Readers take no lock, so what tells them of the new handles comes last.
        self._positions.extend(positions)
        self._numbers.extend(numbers)

    def places(self, handles: Ints) -> tuple[Array, Array]:
        """Return each handle's metric, as a position in `metrics`, and its position within that metric."""
        return self._numbers.values.take(handles), self._positions.values.take(handles)

    def spellings(self, handles: Ints) -> Iterator[bytes]:
        numbers, positions = (column.tolist() for column in self.places(handles))
        return map(LabelList.spelling_at, [self.labels[self.metrics[number]] for number in numbers], positions)

    @property
    def metric_by_handle(self) -> Array:
        return self._numbers.values

    def handles_of(self, selector: str | None, after: int = 0) -> Ints:
        """List the handles above `after` of a metric or selector, or of all."""
        if selector is not None and is_selector(selector):
            handles = self._selected(selector)
            return handles[handles > after]
        first = max(after, 0) + 1
        numbers = self._numbers.values[first:]
        return first + np.flatnonzero(
            numbers >= 0 if selector is None else numbers == self.metric_numbers.get(selector, -1)
        )

    def split(self, samples: Samples, wanted: Collection[str]) -> dict[str, MetricSamples]:
        """Sort samples with handles into the wanted metrics and selectors, keeping their order.

        `wanted` is searched for selectors only when it is another object than last time, so do not change one.
        """
        selections, found = self._selections_among(wanted), {}
        numbers, positions = self.places(samples.series)
        placed, handles = Samples(positions, samples.times, samples.values), samples.series
        if (numbers[1:] < numbers[:-1]).any():
            # NumPy sorts narrow integers by radix.
            order = np.argsort(numbers.astype(np.min_scalar_type(len(self.metrics))), kind="stable")
            numbers, placed, handles = numbers.take(order), placed[order], handles[order] if selections else handles
        edges = [0, *((numbers[1:] != numbers[:-1]).nonzero()[0] + 1).tolist(), len(numbers)] if len(numbers) else []
        for first, end in pairwise(edges):
            if (metric := self.metrics[numbers[first]]) in wanted or metric in selections:
                own = slice(first, end)
                if metric in wanted and not (selections and is_selector(metric)):
                    ids = self._ids_in[metric].values if self._ids_in else None
                    found[metric] = MetricSamples(self.labels[metric], placed[own], ids)
                if metric in selections:
                    found |= _picked(selections[metric], replace(placed[own], series=handles[own]))
        return found | _picked(selections[None], samples) if None in selections else found

    def names_under(self, names: Collection[str], wanted: Collection[str]) -> dict[str, list[str]]:
        """Give each wanted selector those of the names that it takes, if there are any."""
        selections = self._selections_among(wanted) if names else {}
        under = {
            text: [name for name in (names if sole is None else [sole]) if selection.selector.takes_name(name)]
            for sole, own in selections.items()
            if sole is None or sole in names
            for text, selection in own.items()
        }
        return {text: own for text, own in under.items() if own}

    def forget_selections(self) -> None:
        """They refer back to it, which would keep its memory from being freed."""
        self._asked_for, self._handles_kept, self._wanted, self._selections = {}, 0, (), {}

    def _selected(self, text: str) -> Ints:
        if len(self._asked_for) >= _SELECTIONS_KEPT or self._handles_kept >= _HANDLES_KEPT:
            self._asked_for, self._handles_kept = {}, 0
        if (selection := self._asked_for.get(text)) is None:
            selection = self._asked_for[text] = Selection(self, text)
        before, handles = len(selection), selection.refresh()
        self._handles_kept += len(handles) - before
        return handles

    def _selections_among(self, wanted: Collection[str]) -> Mapping[str | None, Mapping[str, "Selection"]]:
        """Give them by the name that they are confined to, and then by their text."""
        if wanted is not self._wanted:
            selections: dict[str | None, dict[str, Selection]] = {}
            for text in filter(is_selector, wanted):
                if (selection := self._in_use.get(text)) is None:
                    selection = self._in_use[text] = Selection(self, text)
                selections.setdefault(sole_name(text), {})[text] = selection
            self._wanted, self._selections = wanted, selections
        return self._selections


class Selection(Sequence[Labels]):
    """The labels of a catalog's series that a selector takes. Their positions follow the order of the handles."""

    def __init__(self, catalog: Catalog, text: str) -> None:
        self.selector = SeriesSelector.parse(text)
        self._catalog, self._names_them, self._lock = catalog, sole_name(text) is None, threading.Lock()
        self._handles, self._ids = Growing(np.int64), Growing(np.int32)
        self._last_handle = 0

    def __len__(self) -> int:
        return len(self._handles)

    def __getitem__(self, position: Any) -> Any:
        number, place = self._catalog.places(self._handles.values[position])
        name = self._catalog.metrics[number]
        labels = self._catalog.labels[name][place]
        return {**labels, NAME_LABEL: name} if self._names_them else labels

    @property
    def ids(self) -> Array | None:
        return self._ids.values if len(self._ids) else None

    def refresh(self) -> Ints:
        """Look at the series that are new since last time, and return all handles."""
        with self._lock:
            if self._last_handle < (last := self._catalog.last_handle):
                self._handles.extend(taken := self._taken(np.arange(self._last_handle + 1, last + 1)))
                if len(ids := self._catalog.ids.values) > 1:
                    self._ids.extend(ids[taken])
                self._last_handle = last
            return self._handles.values

    def pick(self, samples: Samples) -> Samples:
        """Keep the rows of these series, with positions in place of handles."""
        if not len(handles := self.refresh()):
            return samples[:0]
        positions = np.searchsorted(handles, samples.series)
        return replace(samples, series=positions)[handles.take(positions, mode="clip") == samples.series]

    def _taken(self, handles: Ints) -> Ints:
        names, labels, selector = self._catalog.metrics, self._catalog.labels, self.selector
        numbers = self._catalog.metric_by_handle[handles]
        fitting = [one for one in np.flatnonzero(np.bincount(numbers)).tolist() if selector.takes_name(names[one])]
        handles = handles[np.isin(numbers, fitting)]
        if not selector.tests_labels:
            return handles
        places = zip(*(column.tolist() for column in self._catalog.places(handles)), strict=True)
        return handles[np.array([selector.takes_labels(labels[names[one]][place]) for one, place in places], np.bool_)]


def _picked(selections: Mapping[str, Selection], samples: Samples) -> dict[str, MetricSamples]:
    return {
        text: MetricSamples(one, rows, one.ids) for text, one in selections.items() if len(rows := one.pick(samples))
    }


def select_samples(metrics: Mapping[str, MetricSamples], wanted: Collection[str]) -> dict[str, MetricSamples]:
    """Give what a catalog would of the wanted metrics and selectors, for whole metrics that are in order of time."""
    found = {name: metrics[name] for name in wanted if name in metrics and not is_selector(name)}
    for text in filter(is_selector, wanted):
        catalog, parts = Catalog(), []
        for name in filter(SeriesSelector.parse(text).takes_name, metrics):
            rows = metrics[name].samples
            parts.append(replace(rows, series=rows.series + catalog.last_handle + 1))
            catalog.extend((name, labels) for labels in metrics[name].labels)
        samples = Samples.join(parts)
        found |= catalog.split(samples[samples.time_order()], [text])
    return found

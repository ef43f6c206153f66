"""A history in standard units, and the terms that can be read from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.models import robust
from askew.models.base import History
from askew.models.regression.controls import Controls
from askew.models.regression.pieces import TERM
from askew.models.regression.search import ROWS_PER_INPUT

_MOST_ROWS, _MOST_CELLS = 8192, 4_000_000
_FARTHEST = 1e15  # keeps squares of products finite, and readings within 32 bits


@dataclass(frozen=True)
class Standard:
    """Series along the last axis, less their medians and in units of their usual ranges."""

    values: Floats
    centres: Floats
    units: Floats

    @classmethod
    def of(cls, raw: Floats) -> Self:
        raw = np.where(np.isfinite(raw), raw, np.nan)
        ordered, last = np.sort(raw, axis=-1), np.count_nonzero(~np.isnan(raw), axis=-1) - 1
        least, low, centres, high, most = (
            robust.pick(ordered, np.rint(last * share).astype(np.int64)) for share in (0, 0.02, 0.5, 0.98, 1)
        )
        units = np.where(high > low, high - low, np.where(most > least, most - least, 1))
        return cls(np.clip((raw - centres[..., None]) / units[..., None], -_FARTHEST, _FARTHEST), centres, units)


@dataclass(frozen=True)
class Layout:
    """All that depends only on which windows are known, and so is shared by most groups."""

    rows: Ints  # the windows that are learned from
    folds: Ints  # by window
    controls: Controls
    terms: Records
    rolling: Flags  # by term
    present: Ints  # the terms that read a driver's own window

    @classmethod
    def of(cls, history: History, known: Flags, fold_count: int) -> Self:
        rows = np.flatnonzero(known)
        # A short history cannot tell many lags apart.
        lags = min(history.lags, 1 + len(rows) // ROWS_PER_INPUT)
        reaches = [(lag, 1) for lag in range(lags)] + [(0, span) for span in range(2, lags + 1)]
        terms = np.array([(driver, *reach, 0) for driver in range(history.drivers.shape[1]) for reach in reaches], TERM)
        most = min(_MOST_ROWS, _MOST_CELLS // len(terms))
        if len(rows) > most:
            # Chosen by chance, since even steps could keep time with a season.
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        edges = rows[np.arange(1, fold_count) * len(rows) // fold_count]
        folds = np.searchsorted(edges, np.arange(len(known)), side="right")
        controls = Controls.of(history.local_starts[rows], history.width)
        return cls(rows, folds, controls, terms, terms["span"] > 1, np.arange(0, len(terms), len(reaches)))


class Reader:
    def __init__(self, history: History) -> None:
        # Gaps are closed up to the longest lag, so that an earlier window is found by subtraction.
        self._places = np.cumsum(
            np.minimum(np.diff(history.windows, prepend=history.windows[0] - history.lags), history.lags)
        )
        self._spread = np.full((history.drivers.shape[1], self._places[-1] + 1), np.nan)

    def turn_to(self, drivers: Floats) -> None:
        self._spread[:, self._places] = drivers

    def read(self, terms: Records, windows: Ints | slice) -> Floats:
        places = self._places[windows]
        readings = np.empty((len(places), len(terms)))
        _read(self._spread, places, terms, readings)
        return readings


@kernel
def _read(drivers: Floats, places: Ints, terms: Records, readings: Floats) -> None:
    for row in range(len(places)):
        driver, lag, summed, total = -1, 0, 0, 0.0
        for column in range(len(terms)):
            term = terms[column]
            # A longer mean goes on from the sum of the shorter one before it.
            if term.driver != driver or term.lag != lag or term.span < summed:
                driver, lag, summed, total = term.driver, term.lag, 0, 0.0
            while summed < term.span:
                total += drivers[driver, places[row] - lag - summed]
                summed += 1
            readings[row, column] = total / summed

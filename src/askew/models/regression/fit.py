"""Fits each group's response to its drivers, then a season to what they leave."""

import numpy as np

from askew.data.arrays import Flags, Floats
from askew.data.wire import fill
from askew.models.base import Fitted, History
from askew.models.regression.bisquare import FOLDS
from askew.models.regression.export import NO_RESPONSE, StoredResponse, describe, store
from askew.models.regression.readings import Layout, Reader, Standard
from askew.models.regression.response import find_response
from askew.models.regression.search import Search
from askew.models.regression.seasons import add_seasons
from askew.specs.monitors import FEWEST_WINDOWS
from askew.v1.model_pb2 import Fit


def fit(history: History) -> Fitted:
    held_out = np.full(history.values.shape, np.nan)
    # Numbers that overflow end in a model that cannot be stored, which fails that group alone.
    with np.errstate(all="ignore"):
        models = _fit_responses(history, held_out)
    seasons = add_seasons(history, held_out)

    def export(chosen: Flags) -> Fit:
        exported = Fit()
        store([models[group] for group in np.flatnonzero(chosen)], exported.regression)
        seasons.export(chosen, fill(exported.regression, has_season=seasons.kept[chosen]))
        return exported

    descriptions = [describe(model, history, kept) for model, kept in zip(models, seasons.kept.tolist(), strict=True)]
    return Fitted(held_out, export, descriptions)


def _fit_responses(history: History, held_out: Floats) -> list[StoredResponse]:
    values, drivers, reader = Standard.of(history.values), Standard.of(history.drivers), Reader(history)
    known = ~np.isnan(values.values) & ~np.isnan(drivers.values).all(axis=1)
    models = [NO_RESPONSE] * len(known)
    layout, laid_out = None, b""
    for group in np.flatnonzero(np.count_nonzero(known, axis=1) >= FEWEST_WINDOWS).tolist():
        if layout is None or known[group].tobytes() != laid_out:
            layout, laid_out = Layout.of(history, known[group], FOLDS), known[group].tobytes()
        reader.turn_to(drivers.values[group])
        candidates = reader.read(layout.terms, layout.rows)
        search = Search(candidates, layout.rolling, values.values[group][layout.rows], layout.controls)
        response = find_response(search, layout.terms, layout.present)
        if response is None:
            continue
        model = StoredResponse.of(response, values.units[group], drivers.centres[group], drivers.units[group])
        if model.can_be_stored():
            outputs = response.held_out(reader.read(response.terms, slice(None)), layout.folds)
            models[group], held_out[group] = model, outputs * values.units[group] + model.offset
    return models

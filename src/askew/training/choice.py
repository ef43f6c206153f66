"""Which model kinds a monitor tries, and which of them each group gets."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from askew import models
from askew.data.arrays import Array, Flags
from askew.models import robust
from askew.models.base import Fitted, History
from askew.models.seasonal.course import course_of
from askew.training.calibrate import Calibrated, calibrate
from askew.training.feedback import at_accepted_levels
from askew.training.growth import growth_of
from askew.v1 import spec_pb2 as pb
from askew.v1.spec_pb2 import MonitorSpec

# Drivers explain what has never been seen, such as a record surge, so they are kept unless they do clearly worse.
_DRIVER_ALLOWANCE = 1.25
# Nearest neighbours cost more to keep and to run, so they must find this share of trial faults beyond what PCA does.
_NEIGHBOUR_GAIN = 0.08


@dataclass
class Candidate:
    kind: str
    fitted: Fitted
    calibrated: Calibrated
    chosen: Flags
    # By group: what was found and why it was chosen, in words that many groups can share.
    descriptions: Sequence[str]


def kinds_for(spec: MonitorSpec) -> list[str]:
    """The kinds to fit, in the order in which they get to judge."""
    if spec.metrics:
        named = [kind for kind, number in models.KINDS.items() if number == spec.model]
        return named or ["knn", "pca"]
    driven = "external" if spec.model == pb.MODEL_KIND_EXTERNAL else "regression"
    # The seasonal fit covers every group, and stands by for when a driver is missing.
    return [driven, "seasonal"] if spec.drivers else ["seasonal"]


def choose(history: History, marks: Array, *, hindsight: bool) -> list[Candidate]:
    spec = history.spec
    if not spec.metrics:
        history = replace(history, course=course_of(history))
        history = replace(history, growth=growth_of(history))

    def attempt(kind: str) -> Candidate:
        fitted = models.fitter(kind)(history)
        # Of several metrics, what is judged is their distance.
        values, outputs = (fitted.held_out, 0 * fitted.held_out) if spec.metrics else (history.values, fitted.held_out)
        judged = replace(history, values=at_accepted_levels(values, outputs, marks))
        # In hindsight a kept point is its own nearest neighbour, so distances jump as they never did on held-out time.
        driven = kind in ("regression", "external") or (hindsight and kind == "knn")
        calibrated = calibrate(judged, outputs, marks, driven=driven, hindsight=hindsight)
        return Candidate(
            kind, fitted, calibrated, np.asarray(~np.isnan(calibrated.errors).all(axis=1)), fitted.descriptions
        )

    *richer, simplest = kinds_for(spec)
    if not richer:
        return [attempt(simplest)]
    # In hindsight the history is all that will be judged, so it shows whether anything need stand by.
    if hindsight and richer == ["external"] and np.isfinite(history.drivers[:, 0][~np.isnan(history.values)]).all():
        return [attempt("external")]
    with ThreadPoolExecutor() as threads:
        rich, simple = threads.map(attempt, [*richer, simplest])
    if spec.model == pb.MODEL_KIND_MULTIVARIATE:
        _weigh_neighbours(rich, simple)
    elif spec.model == pb.MODEL_KIND_AUTO:
        _weigh_drivers(rich, simple)
    return [rich, simple]


def _weigh_drivers(regression: Candidate, seasonal: Candidate) -> None:
    errors = np.abs(regression.calibrated.errors)
    with np.errstate(all="ignore"):
        ratios = robust.mean(errors) / robust.mean(np.abs(seasonal.calibrated.errors) + 0 * errors)
    found, regression.chosen = regression.chosen, regression.chosen & ~(ratios > _DRIVER_ALLOWANCE)
    kept = np.where(ratios < 0.9, "better than", "about as good as")
    regression.descriptions = [
        f"{description} ({comparison} seasonal on held-out time)"
        for description, comparison in zip(regression.descriptions, kept, strict=True)
    ]
    dropped = np.where(found, "the drivers did clearly worse on held-out time", "the drivers explain nothing so far")
    seasonal.descriptions = [f"{one} ({why})" for one, why in zip(seasonal.descriptions, dropped, strict=True)]


def _weigh_neighbours(neighbours: Candidate, components: Candidate) -> None:
    neighbours.chosen &= components.fitted.misses - neighbours.fitted.misses > _NEIGHBOUR_GAIN
    components.chosen &= ~neighbours.chosen
    neighbours.descriptions = [f"{one} (found clearly more trial faults than PCA)" for one in neighbours.descriptions]
    components.descriptions = [f"{one} (nearest neighbours did no better)" for one in components.descriptions]

"""Model kinds, named as their fields in `Fit`. A kind's folder has a heavy `fit.py` and a light `score.py`."""

from collections.abc import Callable
from importlib import import_module

from askew.errors import InvalidInput
from askew.models.base import Fitted, History, Scorer
from askew.v1 import spec_pb2
from askew.v1.model_pb2 import Fit

KINDS = {
    "seasonal": spec_pb2.MODEL_KIND_SEASONAL,
    "regression": spec_pb2.MODEL_KIND_REGRESSION,
    "external": spec_pb2.MODEL_KIND_EXTERNAL,
    "pca": spec_pb2.MODEL_KIND_PCA,
    "knn": spec_pb2.MODEL_KIND_KNN,
    "isolation_forest": spec_pb2.MODEL_KIND_ISOLATION_FOREST,
}
# Kinds that share a folder: its name, and those of their `fit` and their `Scorer`.
_SHARED = {
    "pca": ("multivariate", "fit_pca", "Scorer"),
    "knn": ("multivariate", "fit_knn", "NeighbourScorer"),
    "isolation_forest": ("multivariate", "fit_isolation_forest", "ForestScorer"),
}
VERSION_FORMAT = 1


def kind_of(fit: Fit) -> str:
    kind = fit.WhichOneof("parameters")
    if kind is None:
        raise InvalidInput("The version holds a model kind that this release cannot run. Upgrade the detector.")
    return kind


def fitter(kind: str) -> Callable[[History], Fitted]:
    folder, name, _ = _home_of(kind)
    fit: Callable[[History], Fitted] = getattr(import_module(f"askew.models.{folder}.fit"), name)
    return fit


def scorer(fit: Fit, spec: spec_pb2.MonitorSpec) -> Scorer:
    kind = kind_of(fit)
    folder, _, name = _home_of(kind)
    built: Scorer = getattr(import_module(f"askew.models.{folder}.score"), name)(
        getattr(fit, kind), len(fit.groups), spec
    )
    return built


def _home_of(kind: str) -> tuple[str, str, str]:
    return _SHARED.get(kind, (kind, "fit", "Scorer"))

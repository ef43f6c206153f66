"""Model kinds. Each is a folder with a heavy `fit.py` and a light `score.py`, named as its field in `Fit`."""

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
}
VERSION_FORMAT = 1


def kind_of(fit: Fit) -> str:
    kind = fit.WhichOneof("parameters")
    if kind is None:
        raise InvalidInput("The version holds a model kind that this release cannot run. Upgrade the detector.")
    return kind


def fitter(kind: str) -> Callable[[History], Fitted]:
    fit: Callable[[History], Fitted] = import_module(f"askew.models.{kind}.fit").fit
    return fit


def scorer(fit: Fit, spec: spec_pb2.MonitorSpec) -> Scorer:
    kind = kind_of(fit)
    built: Scorer = import_module(f"askew.models.{kind}.score").Scorer(getattr(fit, kind), len(fit.groups), spec)
    return built

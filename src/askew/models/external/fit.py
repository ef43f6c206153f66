"""There is nothing to fit: only the band around the driver is learned."""

from askew.models.base import Fitted, History
from askew.v1.model_pb2 import ExternalParameters, Fit


def fit(history: History) -> Fitted:
    descriptions = [f"following {history.spec.drivers[0].metric}"] * len(history.values)
    return Fitted(history.drivers[:, 0].copy(), lambda _: Fit(external=ExternalParameters()), descriptions)

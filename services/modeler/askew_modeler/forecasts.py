"""Forecasts of a monitor's groups, from their stored history."""

from collections.abc import Iterator, Sequence

import numpy as np

from askew.data.wire import fill
from askew.errors import InvalidInput, NotFound
from askew.runtime.rpc import Peer
from askew.training import forecast as forecasting
from askew.training.feedback import Marks
from askew.training.versions import histories
from askew.v1.feedback_pb2 import Feedback
from askew.v1.modeler_pb2 import ForecastRequest, ForecastResponse
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import labels_of
from askew_modeler.shares import Span, plan_shares, read_share

MOST_GROUPS = 1000


def forecast(
    request: ForecastRequest, monitor: MonitorSpec, span: Span, feedback: Sequence[Feedback], ingest: Peer
) -> Iterator[ForecastResponse]:
    if monitor.metrics:
        raise InvalidInput(f"{monitor.name} watches a combination of metrics, which has no forecast.")
    spec, grid = MonitorSpec(), Grid(monitor)
    spec.CopyFrom(monitor)
    spec.ClearField("drivers")
    first = grid.window_at(span.complete)
    probability = request.probability if request.HasField("probability") else forecasting.USUAL_PROBABILITY
    forecasting.check_request(grid, first, request.horizon, probability)
    shares = plan_shares(ingest, spec, span, {}, (), dict(request.labels))
    if not shares:
        raise NotFound(
            f"No group of {spec.name} has the labels {dict(request.labels)}. It is grouped by {list(spec.by)}."
        )
    if sum(len(share.keys) for share in shares) > MOST_GROUPS:
        raise InvalidInput(f"A forecast covers at most {MOST_GROUPS:,} groups. Narrow it with labels.")
    for share in shares:
        keys, rows = read_share(share)
        rows = Marks(spec, keys, feedback).strike(rows, {})
        for groups, history in histories(spec, rows, np.bincount(rows.groups, minlength=len(keys)) > 0):
            made = forecasting.forecast(history, request.horizon, probability, first_window=first)
            for member, group in enumerate(groups.tolist()):
                reply = ForecastResponse(
                    labels=labels_of(spec.by, keys[group]), reason=made.reasons[member], timezone=spec.timezone
                )
                band = {name: getattr(made, name)[member] for name in ("expected", "lower_bound", "upper_bound")}
                yield fill(reply, start_unix_nano=grid.starts(made.windows), **band)

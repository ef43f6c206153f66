"""A group's recent windows as the paths of a small picture."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Floats, runs
from askew.v1.detector_pb2 import ReadScoresResponse
from askew_console.figures import columns_of

WIDTH, HEIGHT, _MARGIN = 160, 36, 3


@dataclass(frozen=True)
class Spark:
    band: str
    line: str
    anomalies: str


def spark_of(windows: ReadScoresResponse) -> Spark | None:
    columns = columns_of(windows)
    values, starts = columns["value"], columns["start_unix_nano"]
    if not np.isfinite(values).any():
        return None
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    bounds, reach = np.concatenate([columns["lower_bound"], columns["upper_bound"]]), high - low or abs(high) / 10 or 1
    # As much of the band as does not flatten the values.
    low = max(bounds[np.isfinite(bounds)].min(initial=low), low - reach)
    high = min(bounds[np.isfinite(bounds)].max(initial=high), high + reach)
    x = _MARGIN + (starts - starts[0]) / max(starts[-1] - starts[0], 1) * (WIDTH - 2 * _MARGIN)

    def heights(numbers: Floats) -> Floats:
        shares = (numbers - low) / (high - low) if high > low else numbers * 0 + 0.5
        return np.asarray((HEIGHT - _MARGIN - shares * (HEIGHT - 2 * _MARGIN)).clip(0, HEIGHT))

    y, bottom, top = heights(values), heights(columns["lower_bound"]), heights(columns["upper_bound"])
    outlines = (
        _path(np.append(x[first:end], x[first:end][::-1]), np.append(top[first:end], bottom[first:end][::-1]))
        for first, end in runs(np.isfinite(top + bottom))
    )
    strange = np.flatnonzero(columns["is_anomaly"] & np.isfinite(y))
    return Spark(
        band="".join(outlines),
        line="".join(_path(x[first:end], y[first:end]) for first, end in runs(np.isfinite(y))),
        anomalies="".join(_path(x[row : row + 1], y[row : row + 1]) for row in strange),
    )


def _path(x: Floats, y: Floats) -> str:
    """It ends with a step of no length, which shows a lone point as a dot."""
    return f"M{' '.join(f'{across:.1f},{down:.1f}' for across, down in zip(x.tolist(), y.tolist(), strict=True))}h0"

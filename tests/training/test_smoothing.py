import numpy as np
import pytest

from askew.training.arima import autoregression
from askew.training.smoothing import smooth


def stepped(series, setting, origin, length):
    """Smooth the whole series, go back to the origin, and visit every window after it."""
    level_gain, slope_gain, season_gain, period = *setting[:3], int(setting[3])

    def run(end, lags):
        level, slope, seasons, errors, predictions, seen = series[0], 0.0, [0.0], [0.0], [], 1
        for window in range(1, end + 1 + length * (lags is not None)):
            slope *= 0.95
            level += slope
            season = seasons[window - period] if window >= period else 0.0
            if window <= end:
                seen += not np.isnan(series[window])
                error, gain = np.nan_to_num(series[window] - level - season), max(level_gain, 1 / seen)
            else:
                error, gain = sum(weight * past for weight, past in zip(lags, errors[::-1], strict=False)), level_gain
                predictions.append(level + season + error)
            level, slope = level + gain * error, slope + slope_gain * error
            seasons.append(season + season_gain * error)
            errors.append(error)
        return np.array(errors), seen, predictions

    errors, seen, _ = run(len(series) - 1, None)
    order = autoregression(errors, seen, scratch := np.empty((3, 9)))
    assert order
    return run(origin, scratch[0, 1 : order + 1])[2]


@pytest.mark.parametrize("setting", [(0, 0, 0, 1), (0.1, 0.012, 0.27, 7), (0.25, 0, 0.3, 24)])
def test_predictions_equal_those_of_visiting_every_window(setting):
    random = np.random.default_rng(3)
    series = 50 + np.convolve(random.normal(size=303), [1, 0.9, 0.7, 0.4], "valid")
    series[100:104] = np.nan
    origins, steps = np.array([1, 20, 105, 250]), np.array([1, 2, 7, 8, 30])
    paths, _, trials = smooth(series, np.array([setting], float), origins, steps, 40)
    assert paths[0] == pytest.approx(stepped(series, setting, len(series) - 1, 40))
    for origin, found in zip(origins, trials[0].T, strict=True):
        assert found == pytest.approx(np.array(stepped(series, setting, origin, 30))[steps - 1])

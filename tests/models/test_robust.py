"""Quantiles by selection, against NumPy's."""

import numpy as np
import pytest

from askew.models import robust


@pytest.mark.parametrize("length", [1, 2, 5, 370])
@pytest.mark.parametrize("share", [0, 0.05, 0.5, 0.99, 1])
def test_quantiles_agree_with_numpy_whatever_the_order_and_the_ties(length, share):
    random, steps = np.random.default_rng(length), np.arange(length, dtype=np.float64)
    shapes = [random.normal(size=length), random.integers(3, size=length), steps, -steps, 0 * steps, np.sin(steps / 60)]
    rows = np.array([shapes, shapes])
    rows[1, :, 1:][random.random((len(shapes), length - 1)) < 0.4] = np.nan
    before = rows.copy()
    assert robust.quantile(rows, share) == pytest.approx(np.nanquantile(rows, share, axis=-1), abs=1e-12)
    np.testing.assert_array_equal(rows, before)


@pytest.mark.parametrize(("length", "half"), [(1, 7), (5, 7), (300, 1), (300, 24)])
def test_the_moving_median_is_that_of_each_window_taken_alone(length, half):
    random = np.random.default_rng(length)
    values = random.normal(size=length).round(1)
    values[random.random(length) < 0.3], values[100:160] = np.nan, np.nan
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, half, constant_values=np.nan), 2 * half + 1)
    np.testing.assert_array_equal(robust.moving_median(values, half), robust.median(windows))

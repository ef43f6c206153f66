import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askew.scoring.tail import LEAST_SHAPE, TAIL, distance_at, surprise_at


@given(st.floats(0.5, 10), st.floats(0.7, 10), st.floats(0.05, 5), st.floats(LEAST_SHAPE, 0.5), st.floats(0, 25))
def test_the_band_ends_where_the_surprise_reaches_its_threshold(start, start_surprise, scale, shape, surprise):
    tails = np.array([(start, start_surprise, scale, shape, 0)], TAIL)
    assert surprise_at(tails[0], distance_at(tails, surprise)[0]) == pytest.approx(surprise, abs=1e-6)


def test_surprise_keeps_rising_and_stays_finite():
    tail = np.array([(2, 3, 0.4, LEAST_SHAPE, 0)], TAIL)[0]
    surprises = [surprise_at(tail, distance) for distance in (0.0, 1.0, 2.0, 10.0, 1e6, 1e50, np.inf)]
    assert surprises == sorted(set(surprises))
    assert np.isfinite(surprises).all()

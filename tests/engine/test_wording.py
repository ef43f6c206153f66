"""A judged window in words."""

import pytest

from askew.engine.wording import comparison
from askew.v1.finding_pb2 import Judgement, Part


@pytest.mark.parametrize(
    ("expected", "lower", "words"),
    [
        (500, 300, "2,000, expected 500 (normal is 300 to 900)."),
        (300, 300, "2,000 (normal is 300 to 900)."),
        (0, 0, "2,000, expected 0 (normal is 0 to 900)."),
    ],
)
def test_an_expected_value_that_was_held_to_the_band_is_not_named_twice(expected, lower, words):
    judgement = Judgement(value=2000, expected=expected, lower_bound=lower, upper_bound=900, parts=[Part(name="level")])
    assert comparison(judgement) == words

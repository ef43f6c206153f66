from itertools import pairwise

import numpy as np
import pytest

from askew.data.state import Table
from askew.scoring.checks import CHECK_STATE, NAMES, describe, step_checks

EVERY = (1 << len(NAMES)) - 1


def play(values, z, enabled=EVERY, state=None):
    state = np.zeros(1, CHECK_STATE)[0] if state is None else state
    return np.array([step_checks(state, enabled, float(a), float(b)) for a, b in zip(values, z, strict=True)])


def holds(name, values, z=None):
    return play(values, values if z is None else z, 1 << NAMES.index(name)) > 0


def onsets(flags):
    return int(np.count_nonzero(np.diff(flags.astype(int), prepend=0) == 1))


def noise(count, seed=0, memory=0.0):
    values = np.random.default_rng(seed).normal(size=count)
    for at in range(1, count):
        values[at] = memory * values[at - 1] + (1 - memory**2) ** 0.5 * values[at]
    return values


def slow_nelson(past):
    def last(count, test):
        return len(past) >= count and test(past[-count:])

    def zigzag(run):
        return all(a * b < 0 for a, b in pairwise(np.diff(run)))

    return [
        abs(past[-1]) > 3,
        last(9, lambda run: all(run > 0) or all(run < 0)),
        last(6, lambda run: all(np.diff(run) > 0) or all(np.diff(run) < 0)),
        last(14, zigzag),
        sum(past[-3:] > 2) >= 2 or sum(past[-3:] < -2) >= 2,
        sum(past[-5:] > 1) >= 4 or sum(past[-5:] < -1) >= 4,
        last(15, lambda run: all(abs(run) <= 1)),
        last(8, lambda run: all(abs(run) > 1) and any(run > 0) and any(run < 0)),
    ]


def test_nelson_rules_match_their_slow_twin():
    # Rounding makes ties, and values that lie exactly on a limit.
    z = np.concatenate([noise(900), 2.5 * noise(900, 1), noise(900, 2, 0.9), noise(900, 3, -0.9) / 2]).round(1)
    expected = np.array([slow_nelson(z[: end + 1]) for end in range(len(z))])
    assert expected.any(axis=0).all()
    np.testing.assert_array_equal(play(z, z)[:, None] >> np.arange(8) & 1, expected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("name", "z"),
    [
        ("nelson_1", [3.0, 3.1]),
        ("nelson_2", [0.1, 0.2, 0.3] * 3),
        ("nelson_3", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        ("nelson_4", [0.1, 0.2] * 7),
        ("nelson_5", [2.1, -2.1, 2.1]),
        ("nelson_6", [1.1, 1.2, -1.1, 1.3, 1.1]),
        ("nelson_7", [0.5, -0.5, 0.1] * 5),
        ("nelson_8", [1.1, 1.2] * 5 + [-1.1]),
    ],
)
def test_a_nelson_rule_holds_once_its_pattern_is_complete(name, z, sign):
    assert np.flatnonzero(holds(name, sign * np.array(z))).tolist() == [len(z) - 1]


@pytest.mark.parametrize("z", [0.0, 1e-12, 1.5, np.nan])
def test_a_constant_series_fires_nothing(z):
    assert not play([7.0] * 3000, [z] * 3000).any()


def test_a_flat_series_with_one_blip_fires_nothing_later():
    z = np.zeros(500)
    z[20] = 5
    assert not play(z, z)[40:].any()


@pytest.mark.parametrize("history", [30, 3000])
def test_a_stuck_value_is_found_and_held_until_it_moves(history):
    values = np.concatenate([50 + 5 * noise(history), [50.0] * 5000, [51.0]])
    stuck = holds("stuck", values, (values - 50) / 5)
    assert history < stuck.argmax() < history + 20
    assert stuck[stuck.argmax() : -1].all()
    assert not stuck[-1]


@pytest.mark.parametrize("rate", [0.002, 0.05, 0.5, 5])
def test_counts_are_not_stuck(rate):
    assert not holds("stuck", np.random.default_rng(0).poisson(rate, 20_000)).any()


def test_a_nightly_pause_is_stuck_only_the_first_time():
    values = noise(288 * 10)
    values[np.arange(len(values)) % 288 >= 240] = 0
    stuck = holds("stuck", values)
    assert stuck[:288].any()
    assert not stuck[288:].any()


@pytest.mark.parametrize("change", ["halved", "doubled", "bimodal", "skewed"])
def test_a_change_of_shape_is_one_finding_and_then_normal(change):
    z = noise(6000, 1)
    after = {
        "halved": z / 2,
        "doubled": z * 2,
        "bimodal": 0.95 * np.sign(noise(6000, 2)) + 0.3 * z,
        "skewed": (z**2 + noise(6000, 2) ** 2) / 2 - 1,
    }[change]
    changed = holds("shape", np.concatenate([noise(2000), after]))
    assert 2000 < changed.argmax() < 2200
    assert onsets(changed) == 1
    assert not changed[-1]


@pytest.mark.parametrize("kind", ["gaussian", "t3", "autocorrelated"])
def test_steady_noise_seldom_changes_shape(kind):
    count = 60_000
    z = np.random.default_rng(0).standard_t(3, count) if kind == "t3" else noise(count, 0, 0.8 * (kind != "gaussian"))
    assert onsets(holds("shape", z)) <= count / 20_000


def test_each_check_is_the_same_alone_and_across_a_restart():
    z = np.concatenate([noise(600), 3 * noise(300, 1), [0.5] * 50, [np.inf, -np.inf, np.nan], noise(50, 2)])
    whole = play(z, z)
    for bit in range(len(NAMES)):
        np.testing.assert_array_equal(play(z, z, 1 << bit), whole & 1 << bit)
    before, after = Table(CHECK_STATE, 1), Table(CHECK_STATE)
    play(z[:903], z[:903], state=before.rows[0])
    after.load("checks", before.save("checks"))
    np.testing.assert_array_equal(play(z[903:], z[903:], state=after.rows[0]), whole[903:])


def test_each_check_has_its_own_phrase():
    assert (*(f"nelson_{rule}" for rule in range(1, 9)), "stuck", "shape") == NAMES
    assert len({describe(1 << bit) for bit in range(len(NAMES))} - {describe(0)}) == len(NAMES)

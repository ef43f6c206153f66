import numpy as np
import pytest
from ddsketch import DDSketch
from hypothesis import given, settings
from hypothesis import strategies as st

from askew.data.samples import MetricSamples, Samples
from askew.data.time import MINUTE
from askew.data.wire import pack_columns, unpack_columns
from askew.training.history import at_rest, completion, stored_windows, tabulate
from askew.windows import Batch, Windower
from askew.windows.distinct import EXACT_UP_TO
from askew.windows.percentiles import MOST_BUCKETS, RELATIVE_ERROR
from tests.support.timeline import MONDAY, Log, Windowing, at, make_spec

SHARES = {"p01": 0.01, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p999": 0.999}
SHAPES = {
    "latency": lambda random, size: random.lognormal(5, 1.5, size),
    "both signs": lambda random, size: random.standard_t(2, size),
    "two modes": lambda random, size: random.choice([1e-6, 1e9], size) * random.uniform(1, 3, size),
    "few values": lambda random, size: random.poisson(3, size).astype(float),
}


def batch_of(values, minute=0):
    rows = Samples(np.zeros(len(values), np.int64), np.full(len(values), MONDAY + minute * MINUTE), np.array(values))
    return Batch(0, {"cpu": MetricSamples([{}], rows)})


def one_window(aggregate, *parts):
    """Return the value of a window that comes in parts, with a restart after each; and the bytes of its state."""
    spec = at_rest(make_spec(aggregate=aggregate))
    windower = Windower(spec)
    for part in parts:
        windower.step(batch_of(part))
        saved, windower = windower.save(), Windower(spec)
        windower.load(unpack_columns(pack_columns(saved)))
    windower.step(completion(spec, at(60)))
    (closed,) = windower.closed()
    return closed.values.item(), sum(column.nbytes for column in saved.values())


@pytest.mark.parametrize("shape", SHAPES)
def test_percentiles_are_within_the_stated_error_and_agree_with_ddsketch(shape):
    # With this many, each percentile is one of the values, so interpolation makes no difference.
    values = SHAPES[shape](np.random.default_rng(1), 10_001)
    peer = DDSketch(relative_accuracy=0.001)
    for value in values:
        peer.add(value)
    for aggregate, share in SHARES.items():
        found, _ = one_window(aggregate, values)
        assert found == pytest.approx(np.quantile(values, share), rel=RELATIVE_ERROR)
        assert found == pytest.approx(peer.get_quantile_value(share), rel=RELATIVE_ERROR + 0.001)


@pytest.mark.parametrize(
    "values", [[7.0], [5.0] * 9, [1.0, 2.0], [-3.0, -0.0, 0.0, 10.0], [-1.7e308, 1.7e308], [100.0, 100.1]]
)
def test_a_percentile_of_a_few_values_is_exact(values):
    expected = 2 * np.quantile(np.array(values) / 4, 0.75) * 2
    assert one_window("p75", values)[0] == pytest.approx(expected, rel=1e-12)


def test_a_percentile_moves_smoothly_within_one_bucket():
    values = 1000 + np.random.default_rng(2).uniform(0, 1, 500)
    assert one_window("p50", values + 0.5)[0] - one_window("p50", values)[0] == pytest.approx(0.5)


@pytest.mark.parametrize(("aggregate", "size"), [("p95", 3000), ("p95", 60_000), ("distinct", 60_000)])
def test_order_batch_size_and_restarts_change_nothing_even_once_a_sketch_has_coarsened(aggregate, size):
    random = np.random.default_rng(3)
    values = random.choice([-1, 1], size) * np.exp(random.uniform(-20, 20, size))
    cuts = np.sort(random.integers(0, size, 6))
    results = {
        one_window(aggregate, *parts)[0]
        for parts in ([values], [np.sort(values)], np.split(random.permutation(values), cuts))
    }
    assert len(results) == 1


def test_values_of_every_size_take_bounded_memory():
    values = np.exp(np.random.default_rng(4).uniform(-700, 700, 200_000))
    found, size = one_window("p50", values)
    assert size < 50 * MOST_BUCKETS
    assert 0.5 < found / np.median(values) < 2


def test_a_distinct_count_is_exact_up_to_its_limit_and_then_close_in_bounded_memory():
    assert one_window("distinct", [0.0, -0.0, 1.0, 1.0])[0] == 2
    assert one_window("distinct", np.arange(EXACT_UP_TO).repeat(2) * 1.0)[0] == EXACT_UP_TO
    errors = []
    for count in np.geomspace(EXACT_UP_TO + 1, 400_000, 20).astype(int):
        found, size = one_window("distinct", count * 100.0 + np.arange(count))
        errors.append(found / count - 1)
        assert size < 25 * EXACT_UP_TO
    assert np.sqrt(np.mean(np.square(errors))) < 0.013


def test_closed_windows_give_their_memory_back():
    spec, random = at_rest(make_spec(aggregate="p99")), np.random.default_rng(5)
    windower, sizes = Windower(spec), []
    for minute in range(50):
        windower.step(batch_of(random.uniform(1, 4, 5000), minute))
        windower.step(completion(spec, at(60 * (minute + 1))))
        assert next(windower.closed()).values.item() == pytest.approx(3.97, abs=0.02)
        sizes.append(sum(column.nbytes for column in windower.save().values()))
    assert sizes[-1] == sizes[1]


readings = st.lists(
    st.tuples(
        st.sampled_from([f"cpu host={host} core={core}" for host in "ab" for core in "01"]),
        st.integers(0, 299),
        st.integers(0, 20),
    ),
    max_size=80,
)


@pytest.mark.parametrize("aggregate", ["p50", "p95", "distinct"])
@settings(max_examples=25)
@given(readings=readings, random=st.randoms())
def test_a_group_is_taken_over_all_its_samples_live_and_in_training(aggregate, readings, random):
    rows = [("cpu host=a core=0", 0, 1), ("cpu host=b core=0", 0, 1), *readings]
    windowing = Windowing(by=["host"], aggregate=aggregate, lateness="30s")
    windowing.write_unevenly(sorted(rows, key=lambda row: row[1] + random.uniform(0, 30)), random, now=300)
    windowing.write(complete=300)

    expected = {}
    for host in "ab":
        for start in range(0, 300, 60):
            inside = [value for series, second, value in rows if f"={host}" in series and 0 <= second - start < 60]
            if aggregate == "distinct":
                expected[host, start] = len(set(inside))
            else:
                expected[host, start] = np.quantile(inside, SHARES[aggregate]) if inside else None
                assert windowing.counts[host, start] == (len(inside) or None)
    assert windowing.values == pytest.approx(expected)

    keys, stored = stored_windows(windowing.spec, [Log().batch(rows)], at(300))
    history = tabulate(windowing.spec, stored, [0, 1])
    for table, live in ((history.values, windowing.values), (history.counts, windowing.counts)):
        if live:
            own = [[live[host, start] for start in range(0, 300, 60)] for (host,) in keys]
            np.testing.assert_array_equal(table, np.array(own, float))
    assert (history.counts is None) == (aggregate == "distinct")


def test_a_late_sample_is_in_no_sketch():
    windowing = Windowing(aggregate="p50")
    windowing.write([("cpu", 0, 1), ("cpu", 70, 2)])
    windowing.write([("cpu", 1, 100), ("cpu", 71, 4)], complete=120)
    assert (windowing.rows, windowing.late) == ([("", 0, 1), ("", 60, 3)], 1)

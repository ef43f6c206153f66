import re

import pytest

from askew.errors import InvalidInput
from askew.specs import complete_monitors
from askew.specs.inputs import all_inputs, is_bucketed
from askew.specs.load import load_config


@pytest.fixture
def monitor(tmp_path):
    def load(keys):
        (tmp_path / "askew.yml").write_text(f"monitors: [{{name: watch, window: 1m, {keys}}}]")
        return load_config(tmp_path / "askew.yml").monitors[0]

    return load


@pytest.mark.parametrize(
    ("keys", "selectors", "by"),
    [
        ("metric: cpu, labels: {host: '!db-*', env: prod}", ['cpu{env="prod",host!="db-*"}'], []),
        ("metric: 'cpu{host!=db-*}', labels: {env: prod}", ['cpu{env="prod",host!="db-*"}'], []),
        ("metric: 'node_*', by: host, labels: {env: ''}, drivers: [x]", ['node_*{env=""}', "x"], ["metric", "host"]),
        ("metric: a|b, by: [host, metric]", ["a|b"], ["host", "metric"]),
        ("metric: cpu, drivers: [{metric: 'in_*', labels: {code: 007}}]", ["cpu", 'in_*{code="007"}'], []),
        (
            "inputs: {a: {metric: r, labels: {code: 5*}}, b: r, c: {events: e}}, value: a / b + c, labels: {env: x}",
            ['r{code="5*",env="x"}', 'r{env="x"}', "count(e)"],
            [],
        ),
        ("metrics: [a*, b], labels: {env: x}", ['a*{env="x"}', 'b{env="x"}'], []),
        ("events: e, where: a * b > 1", ["count(e where a * b > 1)"], []),
    ],
)
def test_labels_become_part_of_a_selector_once_and_for_all(monitor, keys, selectors, by):
    spec = monitor(keys)
    assert ([one.metric for one in all_inputs(spec)], list(spec.by)) == (selectors, by)
    assert complete_monitors([spec]) == [spec]


def test_a_selector_of_histograms_gives_their_percentiles(monitor):
    found = {
        text: is_bucketed(monitor(f"metric: '{text}', aggregate: p95")) for text in ("*_bucket{a=b}", "a_bucket|b")
    }
    assert found == {"*_bucket{a=b}": True, "a_bucket|b": False}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("metric: 'cpu{a=~\"b\"}'", "monitors[0].metric: A selector takes patterns"),
        ("metric: cpu, drivers: ['x{']", "drivers[0].metric: Cannot read the selector"),
        ("events: e, labels: {a: b}", "labels: picks series of a metric"),
        ("metric: cpu, by: metric", "'metric' cannot be the name of a label"),
        ("metric: a*, drivers: [b*]", "must have one name"),
        ("metric: a*, drivers: [ab]", 'labels: {metric: "!ab"}'),
        ("metric: a, drivers: [b*], close: writer", "how many writers"),
    ],
)
def test_mistakes_are_placed_and_explained(monitor, keys, cause):
    with pytest.raises(InvalidInput, match=re.escape(cause)):
        monitor(keys)

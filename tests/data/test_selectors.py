import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askew.data.catalog import Catalog, select_samples
from askew.data.patterns import literal
from askew.data.samples import MetricSamples, Samples
from askew.data.selector import LabelMatcher, SeriesSelector, is_selector, names_end_with, selector_for, sole_name
from askew.errors import InvalidInput

AWKWARD = st.text("ab*|!\\{}\"',=~ \n", min_size=1, max_size=6)
SERIES = [
    ("cpu", {"host": "web-a", "env": "prod"}),
    ("disk", {"host": "web-a"}),
    ("cpu", {"host": "db-1", "env": "prod"}),
    ("cpu_temp", {"host": "web-b", "env": "dev"}),
    ("cpu*", {}),
    ("cpu", {"host": "web-b", "env": "dev"}),
]


def catalog_of(series):
    catalog = Catalog()
    catalog.extend(series)
    return catalog


@pytest.mark.parametrize(
    ("text", "handles", "name"),
    [
        ("cpu", [1, 3, 6], "cpu"),
        ('cpu{env="prod"}', [1, 3], "cpu"),
        ("cpu{env!=prod}", [6], "cpu"),
        ('cpu{host="web-*", host!="*-b",}', [1], "cpu"),
        ('cpu{host="!web-*"}', [3], "cpu"),
        ('cpu{host!="!web-*"}', [1, 6], "cpu"),
        ("cpu*", [1, 3, 4, 5, 6], None),
        (r"cpu\*", [5], "cpu*"),
        ("disk|cpu_temp", [2, 4], None),
        ("!cpu*", [2], None),
        ('{env=""}', [2, 5], None),
        ('cpu*{metric!="cpu", env!=""}', [4], None),
        ('{__name__="disk"}', [2], None),
        ("nothing{a=b}", [], "nothing"),
    ],
)
def test_what_a_selector_takes(text, handles, name):
    canonical = str(SeriesSelector.parse(text))
    for spelling in (text, canonical):
        assert (catalog_of(SERIES).handles_of(spelling).tolist(), sole_name(spelling)) == (handles, name)


@given(AWKWARD, AWKWARD, AWKWARD, AWKWARD)
def test_any_name_label_and_value_can_be_selected_exactly(name, label, value, other):
    selector = SeriesSelector.parse(selector_for(name))
    assert (str(selector), sole_name(selector_for(name))) == (selector_for(name), name)
    text = str(selector.having([LabelMatcher.of(label, literal(value))]))
    series = [(name, {label: value}), (other, {label: value}), (name, {label: other})]
    expected = [handle for handle, one in enumerate(series, 1) if one == series[0]]
    assert catalog_of(series).handles_of(text).tolist() == expected
    assert str(SeriesSelector.parse(text)) == text


@given(st.text("ab*|!\\{}\"',=~ ", max_size=12))
def test_any_text_is_read_into_one_spelling_or_refused(text):
    name = sole_name(text)
    names_end_with(text, "_bucket")
    try:
        canonical = str(SeriesSelector.parse(text))
    except InvalidInput:
        assert is_selector(text)
    else:
        assert (str(SeriesSelector.parse(canonical)), sole_name(canonical)) == (canonical, name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('cpu{host=~"web.*"}', 'no regular expressions. Write host="a|b*"'),
        ('cpu{host="a"', "from character 5"),
        ('cpu{host="a"} + 1', "from character 13"),
        ("cpu{host}", "from character 5"),
        ("*" * 5000, "at most 4,096"),
    ],
)
def test_a_broken_selector_is_explained(text, cause):
    with pytest.raises(InvalidInput, match=re.escape(cause)):
        SeriesSelector.parse(text)


def test_many_stars_do_not_backtrack():
    selector = SeriesSelector.parse(f'cpu{{host="{"*a" * 1000}b"}}')
    assert not selector.takes_labels({"host": "a" * 1024})


def rows_of(part):
    samples = part.samples
    return [(part.labels[series], time) for series, time in zip(samples.series, samples.times.tolist(), strict=True)]


def test_a_selection_grows_with_the_catalog_and_gives_the_positions_of_one_made_at_once():
    wanted, growing = ['cpu{host="web-*"}', "cpu*{env=dev}", r"cpu\*", "cpu*", "disk"], Catalog()
    whole = catalog_of(SERIES)
    for count, series in enumerate(SERIES, 1):
        growing.extend([series])
        handles = np.arange(count, 0, -1)
        samples = Samples(handles, np.arange(count), np.zeros(count))
        found, at_once = growing.split(samples, wanted), whole.split(samples, wanted)
        assert {text: part.samples.series.tolist() for text, part in found.items()} == {
            text: part.samples.series.tolist() for text, part in at_once.items()
        }
    assert rows_of(found['cpu{host="web-*"}']) == [(SERIES[5][1], 0), (SERIES[0][1], 5)]
    assert [(labels["metric"], time) for labels, time in rows_of(found["cpu*{env=dev}"])] == [
        ("cpu", 0),
        ("cpu_temp", 2),
    ]
    assert (rows_of(found[r"cpu\*"]), len(found["cpu*"].samples), len(found["disk"].samples)) == ([({}, 1)], 5, 1)
    assert growing.names_under(["cpu_temp", "disk"], wanted) == {"cpu*{env=dev}": ["cpu_temp"], "cpu*": ["cpu_temp"]}
    assert growing.names_under(["cpu"], wanted)['cpu{host="web-*"}'] == ["cpu"]


def test_a_file_is_selected_from_in_order_of_time():
    def metric(labels, series, times):
        return MetricSamples(labels, Samples(np.array(series), np.array(times), np.zeros(len(times))))

    metrics = {"a": metric([{"x": "1"}, {"x": "2"}], [0, 1, 0], [1, 2, 5]), "b": metric([{"x": "1"}], [0], [3])}
    found = select_samples(metrics, ["*{x=1}", "b", "c*", "d"])
    assert found.keys() == {"*{x=1}", "b"}
    assert [(labels["metric"], time) for labels, time in rows_of(found["*{x=1}"])] == [("a", 1), ("b", 3), ("a", 5)]

import pytest

from askew.errors import InvalidInput
from askew.specs import complete_monitor
from askew.specs.load import load_config

HEAD = "monitors:\n  - name: watch\n    window: 1m\n"
SHARE = ["inputs:", "  errors: {metric: errors_total}", "  requests: {events: requests}"]


@pytest.fixture
def load(tmp_path):
    def load(*lines):
        (tmp_path / "askew.yml").write_text(HEAD + "".join(f"    {line}\n" for line in lines))
        return load_config(tmp_path / "askew.yml").monitors[0]

    return load


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (["events: payments", "by: [metric]"], "count(payments)"),
        (["events: beacons", "field: load", "aggregate: P75"], "p75(beacons.load)"),
        (["events: payments", "field: amount", "where: status = 'ok'"], "mean(payments.amount where status = 'ok')"),
        ([*SHARE, "value: errors / requests", "across: max", "drivers: [{events: deploys}]"], "watch"),
        (["events: beacons", "field: load", "aggregate: p99.9"], "p999(beacons.load)"),
        (["inputs: {used: disk_used, size: disk_size}", "value: used / size"], "watch"),
        (["metrics: [{events: beacons, field: dns, aggregate: p50}, cpu]"], "p50(beacons.dns)"),
    ],
)
def test_what_is_watched_gets_a_name_and_its_defaults_once_and_for_all(load, lines, name):
    spec = load(*lines)
    assert (spec.metric, complete_monitor(spec)) == (name, spec)


def test_long_conditions_give_short_names_that_differ(load):
    drivers = [f'  - {{events: e, where: "code in ({", ".join(map(str, range(end)))})"}}' for end in (200, 201)]
    assert [len(one.metric) < 130 for one in load("metric: cpu", "drivers:", *drivers).drivers] == [True, True]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["events: e", "where: status ="], r":5: monitors\[0\].where: This is not a whole SQL"),
        (["events: e", "where: amount + 1"], ":5: .*condition"),
        (["events: e", "field: lower(name)"], ":5: .*field: .*number"),
        (["events: e", "field: read_csv('x')"], ":5: .*field: "),
        (["events: e", "aggregate: p95"], "field: is missing. Say what to take the p95 of"),
        (["events: e", "field: n", "aggregate: rate"], ":6: .*use count or sum"),
        (["events: e", "metric: cpu"], ":5: .*cannot stand beside `events`"),
        (["metric: cpu", "where: a = 1"], ":5: .*applies to `events`"),
        (["metric: cpu", "aggregate: p95", "across: mean"], ":6: .*all rows of a group"),
        (["metric: cpu", "aggregate: last", "min_samples: 3"], ":6: .*means nothing"),
        (["metric: cpu", "drivers:", "  - events: e", "    where: a in"], r":7: .*drivers\[0\].where"),
        (["events: e", "drivers: [{events: e}]"], "cannot explain itself"),
        (SHARE, "value: is missing"),
        (["value: a / b"], "inputs: is missing"),
        ([*SHARE, "value: errors /"], ":7: .*value: This is not a whole SQL"),
        ([*SHARE, "value: errors / request"], ":7: .*no input 'request'. Did you mean 'requests'"),
        ([*SHARE, "value: errors"], ":6: .*inputs.requests: is not used"),
        ([*SHARE, "value: errors / requests", "events: e"], ":8: .*Set it on an input"),
        ([*SHARE, "  slow: {events: e, where: time >}", "value: errors + slow / requests"], ":7: .*inputs.slow.where"),
        (["inputs: {a: {metric: a, missing: zero}}", "value: a"], ":4: .*must send steadily"),
    ],
)
def test_a_mistake_is_reported_with_its_line(load, lines, message):
    with pytest.raises(InvalidInput, match=message):
        load(*lines)

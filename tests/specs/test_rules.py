import re

import pytest

from askew.errors import InvalidInput
from askew.specs import complete_rules
from askew.specs.load import load_config


def load(tmp_path, text, **options):
    (tmp_path / "askew.yml").write_text(text)
    return load_config(tmp_path / "askew.yml", **options)


def test_a_bad_expression_is_found_by_its_line(tmp_path):
    text = """rules:
  - name: r
    events: s
    sequence:
      - where: a = 1
      - times: 2
        where: lowr(a) = 'b'
"""
    with pytest.raises(InvalidInput, match=r"askew.yml:7: rules\[0\].sequence\[1\].where: .* Did you mean 'lower'"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("by: u", "when: is missing"),
        ("when: a, sequence: [a]", "cannot stand beside"),
        ("when: a + 1", "when: One part is a number where a condition is needed"),
        ("when: a, where: read_csv('x')", "where: There is no function read_csv"),
        ("when: a, fields: {b: a +}", "fields.b: This is not a whole SQL expression"),
        ("when: a, fields: {b: a, c: b}", "only stored ones"),
        ("when: first.a > 1", "'first' is no earlier step"),
        ("sequence: [a, later.x > 1, {name: later, where: a}]", "'later' is no earlier step"),
        ("sequence: [a, frist.x > 1]", "Did you mean 'first'"),
        ("sequence: [a, \"a || first.a = 'x'\"]", "only as numbers or in a test of equal text"),
        ("sequence: [{name: first, where: a}]", "'first' is taken"),
        ("sequence: [{absent: a}, b]", "cannot come first"),
        ("sequence: [a, {absent: b}]", "needs an end"),
        ("within: 1m, sequence: [a, {absent: b, for: 1m}, c]", "leaves no time"),
        ("sequence: [a, {where: b, for: 1m}]", "for: has no meaning here"),
        ("sequence: [a, {absent: b, for: 1m}, {absent: c, for: 2m}]", "must be the same"),
        ("sequence: [a, {where: b, times: 0}]", "times: must be at least 1"),
        ("stat: {of: x, over: 1h}, where: zscore > 3, when: count > 1", "where: It picks events before statistics"),
        ("stat: {of: x, over: 1h, where: zscore < 3}, when: zscore > 3", "stat[0].where: It picks events before"),
        ("sequence: [{times: 2}]", "where: is missing"),
        ("sequence: [{all_of: [a]}]", "from 2 to 8"),
        ("sequence: [{all_of: [a, {absent: b}]}]", "absent: has no meaning here"),
        ("sequence: [{where: a, times: 201}]", "at most 200 events"),
        ("sequence: [{findings: nobody}]", "'nobody' is no monitor or rule"),
        ("sequence: [{findings: r}]", "in a circle: r feeds r"),
        ("when: zscore > 3, stat: {of: x}", "over: is missing"),
        ("when: zscore > 3, stat: {over: 1d}", "of: is missing"),
        ("when: zscore > 3, stat: {of: lower(x), over: 1d}", "text where a number is needed"),
        ("when: z_score > 3, stat: {of: x, over: 1d}", "no condition uses this statistic"),
        ("when: s.z_score > 3, stat: {name: s, of: x, over: 1d}", "Did you mean 'zscore'"),
        ("when: zscore > 3", "`zscore` needs a `stat`"),
        ("when: time_share = 0, stat: {over: 1d, near: 20m}", "multiple of 15m"),
        ("when: a, by: timestamp", "by: A field's name"),
        ("when: a, timezone: Factory", "time zone 'Factory'"),
        ("when: a, timezone: Berlin", "no time zone"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_with_its_cause(tmp_path, keys, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        load(tmp_path, f"rules: [{{name: r, events: s, {keys}}}]")


def test_a_rule_cannot_have_a_monitors_name(tmp_path):
    with pytest.raises(InvalidInput, match="is a monitor's name"):
        load(tmp_path, "monitors: [{name: r, metric: m, window: 1m}]\nrules: [{name: r, events: s, when: a}]")


def test_a_complete_rule_passes_again_unchanged(tmp_path):
    steps = "[{where: a, times: 2}, {all_of: [b, count > 1]}, {absent: d, for: 1m}]"
    config = load(tmp_path, f"rules: [{{name: r, events: s, sequence: {steps}, cancel: e, stat: {{over: 1d}}}}]")
    assert complete_rules(config.rules, []) == list(config.rules)


def test_rules_can_be_read_without_the_receivers_secrets(tmp_path):
    text = "rules: [{name: r, events: s, when: a}]\nreceivers: [{name: c, slack: {webhook_url: '${NOT_SET_HERE}'}}]"
    assert load(tmp_path, text, routing=False).rules[0].name == "r"

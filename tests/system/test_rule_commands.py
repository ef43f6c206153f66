"""Events and rules from the command line."""

import json
import time

import polars as pl
import pytest

from askew.data.time import DAY, SECOND, format_time
from askew.specs.load import load_config
from tests.support.processes import ROOT, askew, environment
from tests.support.stack import eventually

EXAMPLES = ROOT / "examples/rules"
NO_B = """
rules:
  - {name: r, events: s, by: user, sequence: ["k = 'a' and n > 0", {absent: "k = 'b'", for: 1m}]}
receivers: [{name: chat, slack: {webhook_url: "${NOT_SET_HERE}"}}]
"""


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_example_rule_has_a_case_and_passes_it():
    done = askew("test", "tests.yml", cwd=EXAMPLES)
    assert "FAIL" not in done.stdout
    for rule in load_config(EXAMPLES / "askew.yml").rules:
        assert f"rule: {rule.name}\n" in (EXAMPLES / "tests.yml").read_text()


def test_a_case_that_fails_says_how(tmp_path):
    (tmp_path / "askew.yml").write_text(NO_B)
    case = "{name: NAME, rule: r, fields: {user: u1, n: 1}, timeline: [{at: 5s, fields: {k: a}}], REST}"
    rests = {
        "right": "expect: [{at: 65s}]",
        "too soon": "until: 64s",
        "wrong": "expect: [{at: 1m, labels: {user: u1}}]",
    }
    cases = [case.replace("NAME", name).replace("REST", rest) for name, rest in rests.items()]
    (tmp_path / "tests.yml").write_text(f"tests: [{', '.join(cases)}]")
    shown = [line.strip() for line in askew("test", "tests.yml", cwd=tmp_path, status=1).stdout.splitlines()]
    assert shown[:4] == ["ok   right", "ok   too soon", "FAIL wrong", "no match at 1m for user=u1"]
    assert shown[4].startswith("unexpected match at 1m5s: r matched for user=u1")
    (tmp_path / "tests.yml").write_text("tests:\n  - name: x\n    rule: r\n    timeline:\n      - {events: t}")
    assert "tests.yml:5: " in askew("test", "tests.yml", cwd=tmp_path, status=2).stderr


def test_null_in_a_case_means_that_the_event_lacks_the_field(tmp_path):
    (tmp_path / "askew.yml").write_text("rules: [{name: r, events: s, when: k is null}]")
    timeline = "[{fields: {k: 'null'}}, {at: 1s, fields: {k: null}}]"
    (tmp_path / "tests.yml").write_text(f"tests: [{{name: n, rule: r, timeline: {timeline}, expect: [{{at: 1s}}]}}]")
    assert askew("test", "tests.yml", cwd=tmp_path).stdout == "ok   n\n"


def test_a_replay_has_the_option_that_its_error_suggests(tmp_path):
    (tmp_path / "askew.yml").write_text("rules: [{name: r, events: s, when: n > 0}]")
    (tmp_path / "s.csv").write_text("timestamp,paid,n\n2026-03-02,2026-03-05,1\n")
    command = ("replay", "--events", "s=s.csv", "--time", "paid")
    assert "--ignore timestamp" in askew(*command, cwd=tmp_path, status=2).stderr
    [match] = lines(askew(*command, "--ignore", "timestamp", cwd=tmp_path))
    assert match["time"] == "2026-03-05T00:00:00Z"


def test_a_replay_feeds_a_monitors_findings_to_a_rule():
    done = askew("replay", "--samples", "errors.csv", "--events", "releases=releases.csv", cwd=EXAMPLES)
    assert [(one["kind"], one["name"], one["time"]) for one in lines(done)] == [
        ("opened", "errors", "2026-03-02T09:04:00Z"),
        ("match", "bad_deploy", "2026-03-02T09:14:00Z"),
    ]
    assert "NaN" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to replay"),
        (("--events", "x.csv"), "needs a stream"),
        (("--events", "release=releases.csv"), "Did you mean"),
    ],
)
def test_a_replay_says_what_it_lacks(arguments, message):
    assert message in askew("replay", *arguments, cwd=EXAMPLES, status=2).stderr


def test_a_file_gives_the_same_findings_replayed_and_live_and_counts_once(stack, tmp_path):
    start = time.time_ns() // SECOND - 3600
    rows = [(100, "007", "a", "1"), (0, "7", "a", "1"), (5, "u3", "a", "x"), (160, "u4", "a", "2"), (6, "", "a", "1")]
    text = "".join(f"{format_time((start + second) * SECOND)},{','.join(rest)}\n" for second, *rest in rows)
    (tmp_path / "s.csv").write_text(f"time,user,k,n\n{text}")
    (tmp_path / "askew.yml").write_text(NO_B)
    replayed = askew("replay", "--events", "s=s.csv", cwd=tmp_path)
    # The file ends at the second deadline, and before the third.
    assert [one["labels"] for one in lines(replayed)] == [{"user": "7"}, {"user": "007"}]
    assert "r: 5 events; 2 matches; 1 with no actor; mistyped: n 1" in replayed.stderr

    stack.start().apply(NO_B.partition("receivers")[0])
    options = {"cwd": tmp_path, "env": environment(ASKEW_ADDRESS=stack.address)}
    load = ("import", "s.csv", "--events", "s", "--live", "--complete-until", format_time((start + 161) * SECOND))
    assert "Stored 5 events; 0 stored before" in askew(*load, **options).stderr
    assert "Stored 0 events; 5 stored before" in askew(*load, **options).stderr
    eventually(lambda: len(list(stack.client.findings())) == 2)
    assert lines(askew("findings", "--json", **options)) == lines(replayed)
    assert "r (rule, version 1): 5 events; 2 matches" in askew("status", **options).stdout
    askew("export", "--events", "s", "--out", "out.csv", **options)
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False)["user"].to_list() == ["7", "u3", None, "007", "u4"]


def test_a_replay_trains_monitors_over_events(tmp_path):
    rows = [(day, 40 + day % 5 - 35 * (day == 59)) for day in range(60)]
    text = "".join(f"{format_time((19_000 + day) * DAY)},paid\n" * count for day, count in rows)
    (tmp_path / "p.csv").write_text(f"timestamp,status\n{text}")
    (tmp_path / "askew.yml").write_text(
        "monitors: [{name: daily, events: p, aggregate: count, window: 1d, retrain: 1w}]"
    )
    [finding] = lines(askew("replay", "--events", "p=p.csv", cwd=tmp_path))
    assert (finding["kind"], finding["judgement"]["value"], finding["version"] > 0) == ("opened", 9, True)

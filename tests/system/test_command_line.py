import json
import subprocess
import sys
from importlib.metadata import version

import polars as pl
import pytest
from typer.testing import CliRunner

from askew.cli import app
from askew.data.saving import write_table
from tests.support.processes import askew, environment
from tests.support.stack import Story, eventually


@pytest.fixture
def run(stack, tmp_path):
    return lambda words, status=0: askew(
        *words.split(), status=status, cwd=tmp_path, env=environment(ASKEW_ADDRESS=stack.address)
    )


def test_the_story_from_files_to_slack_and_email(stack, run, slack, mail, tmp_path):
    story = Story()
    stack.start()
    (tmp_path / "askew.yml").write_text(f"""
        monitors: [{story.MONITOR}]
        receivers:
          - {{name: chat, slack: {{webhook_url: "{slack.url}"}}}}
          - name: mail
            email: {{to: ops@example.com, from: a@example.com, host: 127.0.0.1, port: {mail.port}, tls: none}}
        routes: [{{to: [chat, mail], group_wait: 0s}}]
    """)
    write_table([story.rows(0, 400)], tmp_path / "past.csv")
    write_table([story.rows(400, 470)], tmp_path / "live.parquet")
    assert "1 monitor, 2 receivers, 1 route" in run("check askew.yml").stderr
    applied = run("apply askew.yml").stderr
    assert "added cpu" in applied
    assert "cpu: expect one false alarm every 30d in each group" in applied
    assert "Stored 1,200 samples" in run("import past.csv").stderr
    assert "Stored 0 samples; 1,200 stored before" in run("import past.csv").stderr
    assert "Version 1 of cpu is live" in run("train cpu").stderr
    assert json.loads(run("models list cpu --json").stdout)["state"] == "live"
    stack.stop("alerter")
    run(f"import live.parquet --live --complete-until {story.time(470).isoformat()}")
    assert "alerter service" in run("status", 3).stderr
    stack.start("alerter")

    eventually(lambda: slack.messages and mail.messages)
    finding = json.loads(run("findings --json").stdout)
    assert (finding["kind"], finding["name"], finding["labels"], finding["version"]) == (
        "opened",
        "cpu",
        {"host": "web-b"},
        1,
    )
    assert finding["summary"] in slack.messages[0]["text"]
    assert finding["summary"] in mail.messages[0].get_content()
    status = run("status").stdout
    assert "cpu: 2 groups; windows: 140 scored; 1 open incident" in status
    assert "chat: 1 sent" in status
    assert slack.url not in status
    run("export --scores cpu --out scores.jsonl")
    assert pl.read_ndjson(tmp_path / "scores.jsonl", infer_schema_length=None).filter("alert")["host"].to_list() == [
        "web-b"
    ]


def test_feedback_on_an_incident_trains_the_monitor_again(stack, run):
    story = Story()
    story.train(stack.start())
    story.play(stack, 400, 470)
    (finding,) = eventually(lambda: list(stack.client.findings()))
    assert f"[{finding.incident[:8]}]" in run("findings").stdout
    assert "No incident's id starts" in run("feedback real zzz", 2).stderr
    assert "Did you mean 'host'" in run("feedback strike cpu --since 2026-01-01 --until today --label hots=a", 2).stderr
    run(f"feedback real {finding.incident[:8]}")
    run(f"feedback accept {finding.incident[:8]} --note resized")
    # Jobs run in order, so those of the feedback are done once this one is.
    assert stack.client.train("cpu").state == "candidate"
    eventually(lambda: not stack.client.rollout("cpu").pending)
    story.play(stack, 470, 472)
    eventually(lambda: "now counts as normal" in list(stack.client.findings())[-1].summary)
    stored = json.loads(run("feedback list cpu --json").stdout)
    assert (stored["kind"], stored["labels"], stored["note"]) == ("accept", {"host": "web-b"}, "resized")
    run(f"feedback remove cpu {stored['id']}")
    assert stack.client.feedback("cpu") == []


def test_apply_warns_of_a_label_that_no_series_has(stack, run, tmp_path):
    stack.start().client.write_samples({"timestamp": "2026-03-02", "metric": "cpu", "value": 1, "host": "a"})
    (tmp_path / "askew.yml").write_text("""
        monitors:
          - {name: misspelt, metric: cpu, by: [hostname], window: 1m}
          - {name: fixed, metric: disk, by: [host], window: 1m, model: online}
          - {name: sound, metric: "cp*", by: [host], window: 1m}
          - {name: early, metric: disk, by: [host], window: 1m}
          - {name: errors, events: requests, where: "status ~ '^5[0-9]{2}$'", by: [route], window: 1m}
          - {name: cpu, inputs: {used: {metric: disk}}, value: used * 2, by: [volume], window: 1m}
    """)
    assert [line for line in run("apply").stderr.splitlines() if "label" in line] == [
        "  misspelt: no series of cpu has the `by` label 'hostname' yet. Did you mean 'host'?"
    ]
    stack.client.write_samples({"timestamp": "2026-03-02", "metric": "disk", "value": 1, "volume": "a"})
    assert [line for line in run("status").stdout.splitlines() if "label" in line] == [
        "  early: no series of disk has the `by` label 'host' yet. Choose from: volume.",
        "  misspelt: no series of cpu has the `by` label 'hostname' yet. Did you mean 'host'?",
    ]
    assert "label" not in run("status --only modeler").stdout


def test_apply_succeeds_though_the_modeler_stops_straight_after(stack, run, tmp_path, monkeypatch):
    stack.start()
    (tmp_path / "askew.yml").write_text("monitors: [{name: cpu, metric: cpu, window: 1m}]")
    monkeypatch.setattr("askew.client.Client._await_monitors", lambda *_: stack.stop("modeler"))
    assert "Applied askew.yml. Monitors and rules: added cpu." in run("apply").stderr


def test_export_then_import_changes_nothing(stack, run, tmp_path):
    stack.start("ingest")
    hosts = ["=1+1", "007", 'a,"b"\nc', None, "é"]
    stack.client.write_samples(
        {"timestamp": "2026-03-02T09:00:00.123456789Z", "metric": "cpu", "value": 0.1 + 0.2, "host": hosts}
    )
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        run(f"export cpu --out {name}")
        assert "Stored 0 samples; 5 stored before; 0 refused" in run(f"import {name}").stderr


def test_a_wide_file_gives_a_metric_for_each_column(stack, run, tmp_path):
    stack.start("ingest")
    (tmp_path / "wide.csv").write_text("Time;Shop;sales;visits\n2026-03-02 09:00;a;1,5;\n2026-03-02 10:00;a;2,25;7\n")
    assert "Choose with --value: sales, visits" in run("import wide.csv", 2).stderr
    run("import wide.csv --value sales --value visits --timezone Europe/Berlin")
    assert stack.samples("sales").select(pl.col("timestamp").dt.hour(), "value", "Shop").rows() == [
        (8, 1.5, "a"),
        (9, 2.25, "a"),
    ]
    assert len(stack.samples("visits")) == 1


def test_a_measurement_is_not_imported_as_a_label(run, tmp_path):
    rows = "".join(f"2026-03-02T09:00:{second:02}Z,1,{second}.5\n" for second in range(60))
    (tmp_path / "wide.csv").write_text("timestamp,cpu,memory\n" + rows)
    assert "--value memory or --ignore memory" in run("import wide.csv --value cpu", 2).stderr


def test_an_import_with_bad_rows_keeps_the_rest_and_says_which(stack, run, tmp_path):
    stack.start("ingest")
    (tmp_path / "a.csv").write_text("timestamp,value\n2026-03-02,1\n2026-03-03,inf\n2026-03-02,5\n")
    assert "--metric NAME" in run("import a.csv", 2).stderr
    message = run("import a.csv --metric cpu", 2).stderr
    assert "Refused row 2: The value" in message
    assert "Refused row 3: The series already has another value" in message
    assert len(stack.samples("cpu")) == 1


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("status", 3, "Start it with `askew serve`"),
        ("train cpu --address nonsense", 2, "HOST:PORT"),
        ("findings --jsno", 2, "--json"),
        ("check absent.yml", 2, "No such file"),
        ("detect absent.csv", 2, "There is no file"),
        ("export cpu --out cpu.txt", 2, ".csv, .parquet or .jsonl"),
        ("feedback strike cpu --since today --until today --label host=a --label host=b", 2, "'host' twice"),
        ("feedback strike cpu --since today --until today --label =a", 2, "such as host=web-a"),
        ("train cpu --set history=1d --set history=2d", 2, "'history' twice"),
        ("serve --only ingets", 2, "Did you mean 'ingest'"),
    ],
)
def test_bad_input_gets_a_message_and_the_right_status(run, words, status, message):
    assert message in run(words, status).stderr


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("askew.cli", {"numpy", "grpc", "polars"}),
        ("askew.client", {"polars", "numba"}),
        ("askew_detector.server", {"sklearn", "statsmodels"}),
    ],
)
def test_modules_load_only_what_they_need(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_rollout_from_the_command_line(stack, run):
    story = Story()
    story.train(stack.start())
    assert "Version 2 of cpu is a candidate" in run("train cpu").stderr
    assert "is its canary, for 50% of the groups" in run("rollout canary cpu 2 --share 0.5").stderr
    story.play(stack, 400, 500)
    stack.catch_up()
    assert "version 1 is live. Version 2 is its canary." in run("status").stdout
    assert "0 gained, 0 lost, 1 the same" in run("rollout compare cpu").stdout
    assert (
        "Running: version 1. Incidents a week: 604.8"
        in run(f"backtest cpu 2 --since {story.time(400).isoformat()}").stdout
    )
    assert "A rollback brings back version 1" in run("rollout promote cpu 2 --hold 2h").stderr
    assert "state: retired -> live" in run("models diff cpu 1 2").stdout
    assert "spec.window: 10s" in run("models show cpu 2").stdout
    assert "Version 1 of cpu is live" in run("rollout rollback cpu").stderr
    assert "in place of version 1, held for 2h" in run("models history cpu").stdout


def test_the_help_cuts_no_line_short_and_the_version_is_known():
    assert "..." not in CliRunner().invoke(app, ["--help"]).stdout.partition("Commands:")[2]
    assert CliRunner().invoke(app, ["--version"]).stdout == f"askew {version('askew')}\n"


def test_a_folders_own_file_column_is_kept(tmp_path):
    (tmp_path / "in").mkdir()
    rows = "".join(f"2026-03-{day:02},{name},1\n" for day in range(1, 4) for name in "xy")
    (tmp_path / "in" / "a.csv").write_text("date,file,value\n" + rows)
    CliRunner().invoke(app, ["detect", str(tmp_path / "in"), "--out", str(tmp_path / "out.csv")])
    assert set(pl.read_csv(tmp_path / "out.csv").select("file", "label_file").rows()) == {
        ("a.csv", "x"),
        ("a.csv", "y"),
    }

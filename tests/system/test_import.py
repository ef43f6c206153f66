"""`askew import` on files of many pieces and requests, and the other commands on each kind of source."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from askew.cli import app
from askew.client import events, writing
from askew.client.connection import Connection
from askew.data import lines
from askew.data.saving import write_table
from askew.data.tables import time_column
from askew.data.time import HOUR, MINUTE, to_datetime
from askew.errors import InvalidInput, NotFound, Unavailable
from tests.support.stack import Stack, eventually
from tests.support.timeline import MONDAY


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("services")) as stack:
        yield stack.start()


@pytest.fixture
def run(services, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASKEW_ADDRESS", services.address)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(writing, "_ROWS_PER_WRITE", 100)
    monkeypatch.setattr(events, "_BYTES_PER_WRITE", 20_000)
    monkeypatch.setattr(events, "_ROWS_PER_WRITE", 120)
    return lambda *words, **options: CliRunner().invoke(app, words, **options)


def by_series(metric, hosts=12, minutes=80):
    times = np.tile(MONDAY + np.arange(minutes) * MINUTE, hosts)
    names = np.repeat([f"web-{number:02}" for number in range(hosts)], minutes)
    return pl.DataFrame(
        {"timestamp": time_column(times), "metric": metric, "value": np.arange(len(times)) / 4, "host": names}
    )


@pytest.mark.parametrize("order", ["by_series", "newest_first"])
def test_every_row_of_a_gzipped_pipe_is_stored_once(run, services, order):
    rows = by_series(order)
    content = gzip.compress((rows if order == "by_series" else rows.reverse()).write_csv().encode())
    assert run("import", "-", input=content).stderr.splitlines() == [
        "Read 12 series from 2026-03-02T00:00:00Z to 2026-03-02T01:19:00Z "
        "(time: timestamp; metric: metric; values: value; labels: host).",
        "Stored 960 samples; 0 stored before; 0 refused.",
    ]
    assert "Stored 0 samples; 960 stored before; 0 refused" in run("import", "-", input=content).stderr
    assert services.samples(order).sort("value").equals(rows)


@pytest.mark.parametrize("kind", [(), ("--events", "faulty")])
def test_a_fault_in_the_last_row_stores_nothing(run, services, kind):
    error = run("import", "-", *kind, input=by_series("faulty").write_csv() + "soon,faulty,1,a\n").exception
    assert isinstance(error, InvalidInput)
    assert "row 961: 'soon' is not a time" in str(error)
    assert str(error).endswith("Nothing was stored.")
    with pytest.raises(NotFound):
        next(services.client.read_events("faulty") if kind else services.client.read_samples("faulty"))


def test_refused_rows_are_named_by_their_place_in_the_file(run):
    rows = by_series("odd").with_columns(value=pl.when(pl.row_index() % 100 == 99).then(np.inf).otherwise(1))
    done = run("import", "-", input=rows.write_csv())
    assert done.exit_code == 2
    assert "Stored 951 samples; 0 stored before; 9 refused" in done.stderr
    assert " and 4 more: The value" in done.stderr
    assert "Refused rows 100, 200, 300, 400, 500 and" in done.stderr


def test_an_import_that_was_cut_off_says_so_and_is_finished_by_another(run, services, tmp_path, monkeypatch):
    write_table([by_series("a")], tmp_path / "a.csv")
    call, calls = Connection.call, []

    def losing_the_third_reply(*arguments):
        calls.append(reply := call(*arguments))
        if len(calls) == 3:
            raise Unavailable("gone")
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", losing_the_third_reply)
        cut = run("import", "a.csv", "--events", "cut")
    sent = sum(reply.stored for reply in calls)
    assert f"Stopped after {sent - calls[-1].stored} of 960 events" in cut.stderr
    assert f"Stored {960 - sent} events; {sent} stored before" in run("import", "a.csv", "--events", "cut").stderr
    resaved = gzip.compress((tmp_path / "a.csv").read_bytes().replace(b"\n", b"\r\n"))
    assert "Stored 0 events" in run("import", "-", "--events", "cut", "--ignore", "host", input=resaved).stderr
    assert (
        sorted(pl.concat(services.client.read_events("cut"))["value"].cast(float)) == by_series("a")["value"].to_list()
    )


def test_live_rows_come_in_order_of_time_and_scores_leave_in_the_monitors_zone(run, services, tmp_path):
    services.apply(
        "monitors: [{name: live, metric: live, window: 1m, above: 1e9, timezone: Asia/Kolkata, close: writer}]"
    )
    eventually(lambda: services.detector_status().monitors)
    end = to_datetime(MONDAY + 80 * MINUTE).isoformat()
    assert run("import", "-", "--live", "--complete-until", end, input=by_series("live").write_csv()).exit_code == 0
    services.catch_up()
    assert services.detector_status().monitors[0].late_samples == 0
    eventually(lambda: len(pl.concat(services.client.read_scores("live"))) == 80)
    run("export", "--scores", "live", "--out", "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv").row(0)[:2] == ("2026-03-02T05:30:00+05:30", 110)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_exported_events_import_to_the_same(run, services, name):
    fields = {"size": ["1,5", "1.234"], "note": ["=1", " a;-b\n"], "code": ["007", "1.10"], "n": [1.5, None]}
    services.client.write_events(name, {"timestamp": ["2026-03-02", "2026-03-03"], **fields}, backfill=True)
    run("export", "--events", name, "--out", name)
    assert "Stored 2 events" in run("import", name, "--events", f"{name}.copy").stderr
    assert pl.concat(services.client.read_events(f"{name}.copy")).equals(pl.concat(services.client.read_events(name)))


def test_every_command_reads_a_wide_workbook_a_query_and_a_pipe_alike(run, services, tmp_path, monkeypatch):
    sales = [0 if hour == 70 else 100 + hour % 3 for hour in range(96)]
    rows = pl.DataFrame({"time": time_column(MONDAY + np.arange(96) * HOUR), "sales": sales, "visits": 5})
    rows = rows.with_columns(pl.col("time").dt.replace_time_zone(None))
    rows.write_excel(tmp_path / "a.xlsx", position="B3")
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("CREATE TABLE shop (time, sales, visits)")
        connection.executemany("INSERT INTO shop VALUES (?, ?, ?)", rows.cast({"time": str}).rows())
    monkeypatch.setenv("ASKEW_SOURCE_DATABASE", "sqlite:///a.db")
    (tmp_path / "askew.yml").write_text("monitors: [{name: sales, metric: sales, window: 1h, below: 50}]")

    def results(source):
        def output(*words):
            done = run(*words, "--wide", input=rows.write_ndjson(), catch_exceptions=False)
            return (tmp_path / "out.csv").read_text() if "--out" in words else done.stdout

        output("import", source)
        judged = output("detect", source, "--out", "out.csv")
        return (
            judged,
            output("forecast", source, "--horizon", "2", "--out", "out.csv"),
            output("replay", "--samples", source),
        )

    first, *others = map(results, ["a.xlsx", "sql:SELECT * FROM shop", "-"])
    assert others == [first, first]
    assert '"start": "2026-03-04T22:00:00Z"' in first[2]
    assert services.samples("sales")["value"].to_list() == sales

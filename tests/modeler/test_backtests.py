import polars as pl
import pytest

from askew.errors import InvalidInput, NotReady
from askew.training.executor import LocalExecutor
from askew_modeler import backtests, shares
from tests.support.stack import Story


@pytest.fixture
def story(stack):
    story = Story()
    story.train(stack.start())
    story.play(stack, 400, 500)
    stack.catch_up()
    return story


def test_a_backtest_finds_what_the_detector_did_and_uses_no_version_that_saw_the_span(stack, story):
    opened, resolved = stack.client.findings()
    found = stack.client.backtest("cpu", stack.client.train("cpu").version, since=story.time(400))
    assert (found.tried, found.baseline) == ("version 2's spec, trained on the history before", "version 1")
    assert [(one.start, one.end, one.summary) for one in found.same] == [(opened.start, resolved.time, opened.summary)]
    assert (found.gained, found.lost, found.until) == ([], [], story.time(500))
    assert found.weekly == found.baseline_weekly == pytest.approx(7 * 86400 / 1000)
    with pytest.raises(InvalidInput, match="must start within its history"):
        stack.client.backtest("cpu", since=story.time(500))
    with pytest.raises(NotReady, match="too little history"):
        stack.client.backtest("cpu", since=story.time(3))


def test_shares_are_dealt_out_among_the_workers_and_find_what_the_whole_does(stack, story, monkeypatch):
    whole = stack.client.backtest("cpu", since=story.time(400))
    monkeypatch.setattr(shares, "_MOST_GROUPS_PER_SHARE", 1)
    monkeypatch.setattr(backtests, "_TASKS_PER_WORKER", 1)
    real_map, task_counts = LocalExecutor.map, []

    def counting(executor, work, tasks):
        task_counts.append(len(tasks))
        return real_map(executor, work, tasks)

    monkeypatch.setattr(LocalExecutor, "map", counting)
    assert whole.gained
    for workers in (1, 2):
        monkeypatch.setattr(LocalExecutor, "workers", workers)
        assert stack.client.backtest("cpu", since=story.time(400)) == whole
    assert task_counts == [1, 2]


def test_a_dry_run_shows_what_a_change_gains_and_loses_and_changes_nothing(stack, story, tmp_path):
    before = (stack.client.history("cpu"), stack.timeline())
    (tmp_path / "new.yml").write_text("""
        monitors:
          - {name: cpu, metric: cpu_usage, by: [host], window: 10s, model: threshold, above: 1000}
          - {name: busy, metric: openCount, window: 10s, model: threshold, above: 400}
          - {name: disk, metric: disk_usage, window: 10s}
    """)
    preview = stack.client.preview(tmp_path / "new.yml")
    assert (preview.changes["changed"], preview.changes["added"]) == (["cpu"], ["busy", "disk"])
    cpu, busy = preview.backtests
    assert ([one.start for one in cpu.lost], cpu.gained, cpu.weekly) == ([story.time(460)], [], 0)
    assert ([one.start for one in busy.gained], busy.baseline) == ([story.time(420)], None)
    assert "No samples of 'disk_usage'" in preview.untested["disk"]
    assert (stack.client.history("cpu"), stack.timeline()) == before
    assert stack.monitor().live_version == 1


def test_a_mark_of_a_group_that_lacks_a_label_is_of_that_group_alone(stack):
    story, client = Story(), stack.client
    stack.start().apply(f"monitors: [{story.MONITOR}]")
    rows = story.rows(0, 500).with_columns(pl.col("host").replace("web-b", None))
    client.write_samples(rows.filter(pl.col("timestamp") < story.time(400)), backfill=True)
    client.train("cpu")
    client.write_samples(rows.filter(pl.col("timestamp") >= story.time(400)), complete_until=story.time(500))
    stack.catch_up()
    assert client.mark(next(client.findings()).incident, "real").labels == {"host": ""}
    assert client.backtest("cpu", since=story.time(400)).accuracy.recall == 1


def test_a_group_whose_driver_never_came_is_backtested_too(stack):
    story = Story()
    stack.start().apply(f"monitors: [{story.MONITOR.replace('close: writer', 'idle: 5m, driver_wait: 1m')}]")
    rows = story.rows(0, 500).with_columns(pl.col("host").fill_null("web-a"))
    # Only web-a has orders, and the surge that they would explain is left out.
    stack.client.write_samples(rows.filter((pl.col("metric") == "openCount") | (pl.col("value") < 45)), backfill=True)
    found = stack.client.backtest("cpu", since=story.time(450))
    assert {one.labels["host"] for one in found.gained} == {"web-b"}

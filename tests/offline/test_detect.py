from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import askew
from askew.data.tables import time_column
from askew.data.time import HOUR, MINUTE, parse_time
from askew.offline import Options, run_detection
from askew.offline.playback import play_config, split_metrics
from askew.specs.load import load_config
from tests.support.processes import askew as command
from tests.support.timeline import MONDAY

BAND = ["expected", "lower_bound", "upper_bound", "anomaly_probability", "score"]


def frame(values, step=HOUR, start=MONDAY, **columns):
    return pl.DataFrame({"timestamp": time_column(start + np.arange(len(values)) * step), "value": values, **columns})


def daily_wave(days, seed=0):
    hours = np.arange(24 * days)
    return 100 + 40 * np.sin(hours * 2 * np.pi / 24) + np.random.default_rng(seed).normal(size=len(hours))


def alerts(result):
    return result["alert"].arg_true().to_list()


def test_hindsight_finds_a_value_that_is_wrong_only_for_its_hour():
    values = daily_wave(21)
    values[42] = 110
    result = askew.detect(frame(values), false_alarm_every="1y")
    assert result.columns == ["timestamp", "value", *BAND, "is_anomaly", "alert", "severity", "status"]
    assert alerts(result) == [42]
    row = result.row(42, named=True)
    assert row["expected"] == pytest.approx(60, abs=2)
    assert (row["severity"], row["status"], row["anomaly_probability"] > 0.999) == ("critical", "scored", True)
    outside = (pl.col("value") < pl.col("lower_bound")) | (pl.col("value") > pl.col("upper_bound"))
    assert result.select((outside == pl.col("is_anomaly")).all()).item()


def test_online_scores_depend_on_earlier_rows_alone():
    rows = frame(daily_wave(14))
    whole, cut = askew.detect(rows, online=True), askew.detect(rows.head(201), online=True)
    assert whole.head(201).equals(cut)
    assert whole["status"].to_list() == ["warming_up"] * 30 + ["scored"] * (14 * 24 - 30)
    assert whole.head(30).select("expected", "score", "anomaly_probability").null_count().row(0) == (30, 30, 30)


def test_last_weeks_incident_neither_hides_its_repeat_nor_widens_the_band():
    clean = 100 + 2 * np.random.default_rng(1).normal(size=28 * 288)
    values = clean.copy()
    values[20 * 288 : 20 * 288 + 24] = values[27 * 288 : 27 * 288 + 24] = 500
    result, calm = (askew.detect(frame(one, 5 * MINUTE), online=True) for one in (values, clean))
    assert [row for row in alerts(result) if row >= 19 * 288] == [20 * 288, 27 * 288]
    widths = [(one["upper_bound"] - one["lower_bound"])[27 * 288] for one in (result, calm)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


def test_seasons_follow_the_local_clock_across_a_change_of_clocks():
    rows = frame(np.zeros(24 * 35), start=parse_time("2026-02-09"))
    hour = rows["timestamp"].dt.convert_time_zone("America/New_York").dt.hour().to_numpy()
    rows = rows.with_columns(
        value=np.where((hour >= 9) & (hour < 16), 900, 200) + np.random.default_rng(0).normal(size=len(hour))
    )
    assert alerts(askew.detect(rows, train_until="2026-03-07", timezone="America/New_York")) == []
    assert alerts(askew.detect(rows, train_until="2026-03-07")) != []


def test_a_series_that_begins_after_the_training_is_judged_by_the_online_baseline():
    late = 100 + np.random.default_rng(2).normal(size=96)
    late[80] = 500
    rows = pl.concat([frame(daily_wave(14), id="old"), frame(late, start=MONDAY + 240 * HOUR, id="new")])
    old, new = (askew.detect(rows, train_until="2026-03-09").filter(id=name) for name in ("old", "new"))
    assert old["status"].to_list() == ["warming_up"] * 168 + ["scored"] * 168
    assert new["status"].to_list() == ["warming_up"] * 30 + ["scored"] * 66
    assert alerts(new) == [80]
    online = askew.detect(frame(late), model="online", train_until="2026-03-04")
    assert online["status"].to_list() == ["warming_up"] * 48 + ["scored"] * 48


def test_detect_and_replay_give_a_lead_from_one_metric_to_another_once(tmp_path):
    cause, effect = daily_wave(21), daily_wave(21, 1)
    cause[400:404], effect[402:404] = 900, 900
    rows = frame(effect, cause=cause).rename({"value": "effect"})
    (tmp_path / "askew.yml").write_text(
        "monitors: [{name: a, metric: effect, window: 1h}, {name: b, metric: cause, window: 1h}]"
    )
    metrics = split_metrics(rows.unpivot(index="timestamp", variable_name="metric"))
    replayed = play_config(load_config(tmp_path / "askew.yml"), metrics, {}).found
    for found in (run_detection(rows, Options(wide=True)).findings, replayed):
        led = next(one for one in found if one.metric == "effect" and one.related)
        assert [one.metric for one in led.related] == ["cause"]
        assert led.summary.count("unusual first: cause, 2h earlier") == 1


def test_a_wide_table_with_the_date_and_the_time_apart():
    rows = frame(daily_wave(3), other=daily_wave(3, 1))
    written = rows.select(
        pl.col("value", "other").cast(pl.String).str.replace(".", ",", literal=True),
        Date=pl.col("timestamp").dt.to_string("%d.%m.%Y"),
        Time=pl.col("timestamp").dt.to_string("%H:%M"),
    )
    assert askew.detect(written, wide=True, date_order="dmy").equals(askew.detect(rows, value=["value", "other"]))


def test_a_constant_is_quiet_and_one_blip_on_it_is_flagged():
    values = np.zeros(1000)
    assert alerts(askew.detect(frame(values + 1))) == []
    values[990] = 10
    result = askew.detect(frame(values))
    assert result["is_anomaly"].arg_true().to_list() == [990]
    assert result["score"].is_finite().all()


def test_false_alarms_stay_within_the_budget_on_noise():
    random = np.random.default_rng(4)
    rows = pl.concat(frame(random.normal(size=4000), id=f"s{number}") for number in range(20))
    result = askew.detect(rows, train_until="2026-05-25", false_alarm_every="10d").filter(status="scored")
    assert 0.2 < result["alert"].sum() / (len(result) / 240) < 1.3


def test_each_series_gets_its_own_interval_and_keeps_its_id_as_it_was():
    rows = pl.concat([frame(daily_wave(3), shop=7), frame(daily_wave(3), 5 * MINUTE, shop=9)])
    result = askew.detect(rows, id="shop").filter(pl.col("value").is_not_null())
    assert result.sort("shop", "timestamp").select(rows.columns).equals(rows)


def test_pandas_comes_back_as_pandas():
    rows = pd.DataFrame({"date": pd.date_range("2026-01-01", periods=60), "sales": np.arange(60.0) % 7})
    result = askew.detect(rows)
    assert isinstance(result, pd.DataFrame)
    assert result["timestamp"][0] == datetime(2026, 1, 1, tzinfo=UTC)


def test_empty_windows_before_until_count():
    result = askew.detect(frame(daily_wave(14)), aggregate="sum", until="2026-03-16T02:00", online=True)
    assert result.tail(2).select("value", "is_anomaly").rows() == [(0, True), (0, True)]


def test_raw_events_need_an_aggregate():
    times = MONDAY + np.random.default_rng(0).exponential(10 * MINUTE, 2000).cumsum().astype(np.int64)
    events = pl.DataFrame({"timestamp": time_column(times), "amount": 5.0})
    with pytest.raises(askew.InvalidInput, match="--aggregate"):
        askew.detect(events)
    assert askew.detect(events, window="1h", aggregate="count")["value"].sum() == 2000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"onlin": True}, "Did you mean 'online'"),
        ({"value": "valu"}, "Did you mean 'value'"),
        ({"aggregate": "average"}, "--aggregate: 'average' is not known"),
        ({"window": "5"}, "--window: '5' is not a duration"),
        ({"window": 3600}, "takes text"),
        ({"model": "regression"}, "needs at least one driver"),
        ({"timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"driver": "value", "value": "value"}, "named twice"),
        ({"online": True, "train_until": "2026-03-03"}, "Choose one"),
        ({"until": "2020-01-01"}, "before --until"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(askew.InvalidInput, match=words):
        askew.detect(frame(daily_wave(3)), **options)


@pytest.mark.parametrize("stagger", [2, 30])
def test_series_that_take_turns_are_told_apart(stagger):
    hosts = [
        frame(daily_wave(3), MINUTE, MONDAY + turn * stagger * 10**9, status=name) for turn, name in enumerate("ab")
    ]
    assert askew.detect(pl.concat(hosts))["label_status"].to_list() == ["a"] * 72 + ["b"] * 72


def test_series_told_apart_by_a_number_are_not_averaged_in_silence():
    with pytest.raises(askew.InvalidInput, match="--id shop"):
        askew.detect(pl.concat(frame(daily_wave(3), shop=shop) for shop in (1, 2)))


def test_the_command_summarises_writes_and_fails_on_the_latest_window(tmp_path):
    values = daily_wave(14)
    for name, last in (("fine.csv", values[-1]), ("broken.csv", 0)):
        frame(np.append(values[:-1], last)).write_csv(tmp_path / name)
    command("detect", tmp_path / "fine.csv", "--fail-on-latest")
    assert "value is 0.0, expected" in command("detect", tmp_path / "broken.csv", "--fail-on-latest", status=1).stdout
    assert "overwrite" in command("detect", tmp_path / "fine.csv", "--out", tmp_path / "fine.csv", status=2).stderr
    command("detect", tmp_path, "--out", tmp_path / "all.parquet")
    assert pl.read_parquet(tmp_path / "all.parquet").filter("alert")["file"].to_list() == ["broken.csv"]


def test_a_series_that_is_too_short_gets_a_reason_and_no_score(tmp_path):
    frame(np.ones(5)).write_csv(tmp_path / "short.csv")
    done = command("detect", tmp_path / "short.csv", "--fail-on-latest", status=1)
    assert "5 warming up" in done.stdout
    assert "at least 14 windows" in done.stderr


def raw_rows(days=20, per_hour=40):
    random = np.random.default_rng(8)
    times = np.sort(random.integers(0, days * 24 * HOUR, days * 24 * per_hour))
    return random, times // HOUR, pl.DataFrame([time_column(MONDAY + times)])


def test_a_percentile_of_raw_rows_finds_a_slow_tail_and_can_be_forecast():
    random, hours, rows = raw_rows()
    slow = (hours == 400) & (random.random(len(rows)) < 0.5)
    rows = rows.with_columns(load=random.normal(500, 20, len(rows)) + 300 * slow)
    result = askew.detect(rows, window="1h", aggregate="p75")
    exact = rows.group_by_dynamic("timestamp", every="1h").agg(pl.col("load").quantile(0.75, "linear"))
    assert result["value"].to_list() == pytest.approx(exact["load"].to_list(), rel=0.008)
    assert alerts(result) == [400]
    ahead = askew.forecast(rows, horizon=2, window="1h", aggregate="p75")
    assert ahead["expected"].to_list() == pytest.approx([513, 513], abs=5)


def test_distinct_counts_text_as_it_was_written(tmp_path):
    users = ["007", "7", "7", "", "9007199254740993", "9007199254740992", "NA"]
    lines = [f"2026-03-02T00:00:0{second}Z,{user}" for second, user in enumerate(users)]
    (tmp_path / "visits.csv").write_text("\n".join(["time,user", *lines]))
    command("detect", "visits.csv", "--aggregate", "distinct", "--window", "1h", "--out", "out.csv", cwd=tmp_path)
    assert pl.read_csv(tmp_path / "out.csv")["value"].to_list() == [5]
    with pytest.raises(askew.InvalidInput, match="with --value"):
        askew.detect(frame([1, 2], user="a"), window="1h", aggregate="distinct")


def test_the_summary_mentions_a_long_gap(tmp_path):
    frame(daily_wave(20)).filter(~pl.int_range(pl.len()).is_between(240, 270)).write_csv(tmp_path / "gap.csv")
    summary = command("detect", "gap.csv", cwd=tmp_path).stdout
    assert "1 long gap with no data." in summary
    assert "has had no data since 2026-03-12T00:00:00" in summary

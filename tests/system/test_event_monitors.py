"""The example of monitors over events, through the services and from files."""

import json
import runpy
from contextlib import chdir
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.support.processes import ROOT, askew, environment
from tests.support.stack import eventually

EXAMPLE = ROOT / "examples" / "event_monitors"
STREAMS = ("payments", "sign_ups", "beacons", "requests")
LAST_DAY, END = datetime(2026, 3, 18, 23, tzinfo=UTC), datetime(2026, 3, 19, 23, tzinfo=UTC)
FAULTS = {
    ("daily_payments", (), "2026-03-18T23"),
    ("daily_sign_ups", (), "2026-03-18T23"),
    ("page_load", ("BR",), "2026-03-19T17"),
    ("error_share", ("checkout",), "2026-03-19T17"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("events")):
        runpy.run_path(str(EXAMPLE / "make_events.py"))
    return folder


def incidents(output):
    opened = [one for one in map(json.loads, output.splitlines()) if one["kind"] == "opened"]
    hours = [datetime.fromisoformat(one["start"]).astimezone(UTC).isoformat()[:13] for one in opened]
    return {(one["name"], tuple(one["labels"].values()), hour) for one, hour in zip(opened, hours, strict=True)}


def test_the_monitors_train_by_themselves_from_stored_events_and_find_each_fault_live(stack, folder):
    client, options = stack.start().client, {"env": environment(ASKEW_ADDRESS=stack.address)}
    frames = {
        name: pl.read_ndjson(folder / f"{name}.jsonl").with_columns(
            pl.col("timestamp").str.to_datetime(time_zone="UTC")
        )
        for name in STREAMS
    }
    for name, frame in frames.items():
        client.write_events(name, frame.filter(pl.col("timestamp") < LAST_DAY), backfill=True)
    client.apply(EXAMPLE / "askew.yml")
    eventually(lambda: [one.version for one in stack.detector_status().monitors] == [1] * 4)
    # The last day makes a training due, whose version could take over before that day is judged.
    for monitor in stack.detector_status().monitors:
        client.promote(monitor.name, 1, hold="3650d", guard=False)
    assert "p75(beacons.timers_backend)" in client.versions("page_load")[0].summary
    ahead = client.forecast("error_share", 2, {"service": "search"})
    assert ahead["expected"].to_list() == pytest.approx([0.02, 0.02], abs=0.005)

    client.write_events("beacons", {"timestamp": [LAST_DAY] * 2, "country": ["DE", None], "timers_load": ["slow", "1"]})
    for half in (LAST_DAY + (END - LAST_DAY) * 0.77, END):
        for name, frame in frames.items():
            live = frame.filter(pl.col("timestamp").is_between(LAST_DAY, half, closed="left"))
            client.write_events(name, live, complete_until=half if half == END else None)
            frames[name] = frame.filter(pl.col("timestamp") >= half)
        stack.catch_up()
        stack.servicers["detector"].pipeline.checkpoint()
        stack.restart("detector")
    stack.catch_up()

    assert incidents(askew("findings", "--json", **options).stdout) == FAULTS
    scores = pl.concat(client.read_scores("page_load"))
    assert scores.filter(country="IS")["status"].value_counts(sort=True)["status"][0] == "too_few_samples"
    status = askew("status", **options).stdout
    assert "too few samples" in status
    assert "missing: country 1, timers_backend 2; mistyped: timers_load 1" in status


def test_a_replay_of_the_files_finds_the_same_faults(folder):
    files = [word for name in STREAMS for word in ("--events", f"{name}={name}.jsonl")]
    found = incidents(askew("replay", "--config", EXAMPLE / "askew.yml", *files, cwd=folder).stdout)
    assert {one for one in found if one[2] >= "2026-03-18T23"} == FAULTS

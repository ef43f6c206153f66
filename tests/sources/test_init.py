import numpy as np
import polars as pl
import pytest

from askew.data.selector import sole_name
from askew.data.tables import time_column
from askew.data.time import DAY, MINUTE, SECOND, parse_time
from askew.errors import NotReady
from askew.sources.proposal import propose
from askew.specs.load import load_config
from askew.v1 import spec_pb2 as pb
from tests.support.processes import askew, environment
from tests.support.stack import Stack

START, COUNT = parse_time("2026-03-02"), 3000
HOSTILE = 'a*b{"\n  - name: x # ${HOME} \U0001f600\x85'


def rows(metric, values, step=15 * SECOND, **labels):
    frame = pl.DataFrame({"timestamp": time_column(START + np.arange(len(values)) * step), "value": values})
    return frame.with_columns(
        pl.col("value").cast(float), *(pl.lit(v).alias(k) for k, v in ({"metric": metric} | labels).items())
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Requests drive the CPU. Memory and sessions only share the day with them."""
    random, parts = np.random.default_rng(1), []
    day = 1.5 + np.sin(np.arange(COUNT) * 15 * SECOND * 2 * np.pi / DAY)

    def demand():
        return day * (100 + 10 * random.normal(size=COUNT // 4).repeat(4))

    for host in ("web-a", "web-b"):
        served = demand()
        parts += [
            rows("http_requests_total", served.cumsum().round(), host=host, pod=f"{host}-7f9c"),
            rows("cpu_usage", 0.2 * served + random.normal(size=COUNT), host=host),
            rows("db_cpu", 0.2 * served + random.normal(size=COUNT), host=f"db-of-{host}"),
            rows("memory_used", demand(), host=host),
            rows("errors_total", np.zeros(COUNT), host=host),
            rows("build_info", np.ones(COUNT), host=host),
            rows("up", np.ones(COUNT), job="shop", instance=host),
        ]
    waits = random.poisson(20, (2, COUNT)).cumsum(axis=1).cumsum(axis=0)
    parts += [rows("wait_bucket", counts, le=le) for le, counts in zip(("1", "+Inf"), waits, strict=True)]
    parts += [rows("wait_count", waits[1]), rows("wait_sum", waits[1] * 0.7), rows("sessions", demand())]
    parts += [rows("sales", random.normal(size=30), step=DAY)]
    parts += [rows(HOSTILE, random.normal(size=9), **{"${HOME}: \n": value}) for value in "ab"]
    signups = random.poisson(40, COUNT // 4)
    times = START + np.arange(len(signups)).repeat(signups) * MINUTE
    parts += [rows("mail_queue", np.roll(signups, 1) + random.normal(size=len(signups)), step=MINUTE)]
    with Stack(tmp_path_factory.mktemp("shop")) as stack:
        stack.start("ingest")
        stack.client.write_samples(pl.concat(parts, how="diagonal"), backfill=True)
        fields = {
            "plan": np.where(np.arange(len(times)) % 3, "free", "paid"),
            "user": np.arange(len(times)).astype(str),
        }
        stack.client.write_events("signups", pl.DataFrame({"timestamp": time_column(times), **fields}))
        yield stack


def monitors_of(text, folder):
    (folder / "proposed.yml").write_text(text, encoding="utf-8")
    monitors = load_config(folder / "proposed.yml").monitors
    return {one.events or sole_name(one.metric): one for one in monitors}


def test_each_kind_of_data_gets_its_kind_of_monitor_and_only_real_drivers(shop, tmp_path):
    text = propose(shop.client, "*", 30).text
    monitors = monitors_of(text, tmp_path)
    found = {
        name: (one.aggregate, list(one.by), one.window.seconds, [part.events or part.metric for part in one.drivers])
        for name, one in monitors.items()
    }
    assert found == {
        "signups": (pb.AGGREGATE_COUNT, ["plan"], 60, []),
        "up": (pb.AGGREGATE_MEAN, ["instance"], 60, []),
        "wait_bucket": (pb.AGGREGATE_P95, [], 300, []),
        "wait_count": (pb.AGGREGATE_RATE, [], 60, []),
        "http_requests_total": (pb.AGGREGATE_RATE, ["host"], 60, []),
        "errors_total": (pb.AGGREGATE_RATE, ["host"], 60, []),
        "cpu_usage": (pb.AGGREGATE_MEAN, ["host"], 60, ["http_requests_total"]),
        "db_cpu": (pb.AGGREGATE_MEAN, ["host"], 60, []),
        "memory_used": (pb.AGGREGATE_MEAN, ["host"], 60, []),
        "mail_queue": (pb.AGGREGATE_MEAN, [], 60, ["signups"]),
        "sessions": (pb.AGGREGATE_MEAN, [], 60, []),
        "sales": (pb.AGGREGATE_MEAN, [], 86_400, []),
        HOSTILE: (pb.AGGREGATE_MEAN, ["${HOME}: \n"], 60, []),
    }
    assert (monitors["cpu_usage"].drivers[0].aggregate, monitors["up"].below) == (pb.AGGREGATE_RATE, 1)
    assert "follows signups after 1m" in text
    assert "their `by` labels do not agree" in text


def test_a_selector_narrows_the_monitors_but_not_their_drivers(shop, tmp_path):
    (cpu,) = monitors_of(propose(shop.client, "cpu*{host=web-a}", 30).text, tmp_path).values()
    assert (cpu.metric, cpu.drivers[0].metric) == ('cpu_usage{host="web-a"}', "http_requests_total")
    for selector, cause in (("nothing", "Nothing has arrived"), ("build_info", "never change")):
        with pytest.raises(NotReady, match=cause):
            propose(shop.client, selector, 30)


def test_the_command_writes_a_valid_file_and_never_over_another(shop, tmp_path):
    options = {"cwd": tmp_path, "env": environment(ASKEW_ADDRESS=shop.address)}
    assert "2 monitors" in askew("init", "--most", 2, **options).stderr
    written = (tmp_path / "askew.yml").read_text()
    assert "Left out for brevity" in written
    assert "2 monitors" in askew("check", **options).stderr
    assert "exists" in askew("init", status=2, **options).stderr
    assert (tmp_path / "askew.yml").read_text() == written

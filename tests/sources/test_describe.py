import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from askew.data.tables import time_column
from askew.data.time import HOUR, MINUTE, parse_time, to_datetime
from askew.errors import InvalidInput, NotFound
from askew.v1.ingest_pb2 import DescribeMetricRequest
from tests.support.processes import askew, environment
from tests.support.stack import Stack

START = parse_time("2026-03-02")


def rows(metric, values, first=0, **labels):
    times = time_column(START + (first + np.arange(len(values))) * MINUTE)
    return pl.DataFrame({"timestamp": times, "metric": metric, "value": np.asarray(values, float), **labels})


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The first part is compacted, and ingest has restarted since."""
    noise = np.random.default_rng(1).uniform(1, 9, 600)
    with Stack(tmp_path_factory.mktemp("described")) as stack:
        stack.start("ingest")
        old = [
            rows("cpu", noise, host="web-a", env="prod"),
            rows("cpu", noise[:100], host="gone", env="dev"),
            rows("cpu", noise[:200], first=300, host="web-b", env="prod"),
            rows("requests", np.r_[noise[:500].cumsum(), noise[500:].cumsum()]),
            rows("errors_total", [0] * 600),
            rows("thread_count", noise.round()),
            rows("wait_bucket", noise.cumsum(), le="+Inf"),
            rows("a*b{", [7], note="\x1b[31m"),
        ]
        stack.client.write_samples(pl.concat(old, how="diagonal"), backfill=True)
        stack.servicers["ingest"].history.compact(stack.clock())
        stack.restart("ingest")
        stack.client.write_samples(rows("cpu", noise[:100], first=500, host="web-b", env="prod"))
        stack.client.write_events("logins", {"timestamp": [to_datetime(START - HOUR)], "retired": ["x"]})
        count = np.arange(12_000)
        fields = {"user": np.where(count % 4, "ann", "bo"), "took": count % 7, "mfa": count % 2 == 0}
        stack.client.write_events("logins", pl.DataFrame({"timestamp": time_column(START + count * 10**9), **fields}))
        yield stack


def test_metrics_are_listed_and_told_apart_by_their_samples(stack):
    assert [(one.name, one.type, one.varies) for one in stack.client.metrics(detailed=True)] == [
        ("a*b{", "gauge", False),
        ("cpu", "gauge", True),
        ("errors_total", "counter", False),
        ("requests", "counter", True),
        ("thread_count", "gauge", True),
        ("wait_bucket", "histogram", True),
    ]
    (plain,) = stack.client.metrics("req*")
    assert (plain.samples, plain.per_second, plain.labels) == (600, pytest.approx(1 / 60), None)


def test_a_metric_is_described_with_its_labels(stack):
    cpu = stack.client.describe_metric("cpu")
    assert (cpu.series, cpu.samples, cpu.interval) == (3, 1000, timedelta(minutes=1))
    assert [(one.name, one.count, one.distinct, one.examples[0]) for one in cpu.labels] == [
        ("env", 3, 2, "prod"),
        ("host", 3, 3, "gone"),
    ]
    assert stack.client.describe_metric("a*b{").highest == 7
    with pytest.raises(NotFound, match="Did you mean 'cpu'"):
        stack.client.describe_metric("cpus")


@pytest.mark.parametrize(
    ("selector", "series", "minutes"),
    [("cpu{host=web-b}", 1, (300, 599)), ("cpu{env=dev}", 1, (0, 99)), ("cpu|requests", 4, (0, 599))],
)
def test_a_selection_has_its_own_beginning_and_end(stack, selector, series, minutes):
    stored = stack.call("ingest", "DescribeMetric", DescribeMetricRequest(metric=selector))
    found = tuple((time.ToNanoseconds() - START) // MINUTE for time in (stored.oldest, stored.newest))
    assert (stored.series_count, found) == (series, minutes)


def test_a_selector_reads_only_its_series_and_says_why_it_has_none(stack):
    assert len(stack.samples('cpu{env="prod",host!="*-a"}')) == 300
    with pytest.raises(NotFound, match="No series of cpu has such labels"):
        stack.samples("cpu{env=test}")
    with pytest.raises(InvalidInput, match="part of a name"):
        stack.samples("a*b{")


def test_a_stream_is_described_from_its_newest_events(stack):
    logins = stack.client.describe_stream("logins")
    assert (logins.events, logins.examined) == (12_001, 10_000)
    assert [(one.name, one.type, one.count, one.distinct, one.examples[:1]) for one in logins.fields] == [
        ("retired", None, 0, 0, []),
        ("user", "text", 10_000, 2, ["ann"]),
        ("took", "number", 10_000, 7, ["0"]),
        ("mfa", "boolean", 10_000, 2, ["false"]),
    ]
    with pytest.raises(NotFound, match="Did you mean 'logins'"):
        stack.client.describe_stream("login")


def test_the_command(stack):
    def describe(*words, status=0):
        return askew("describe", *words, status=status, env=environment(ASKEW_ADDRESS=stack.address))

    listed = [json.loads(line) for line in describe("--json").stdout.splitlines()]
    assert [(one["kind"], one["name"]) for one in listed[-2:]] == [("metric", "wait_bucket"), ("stream", "logins")]
    assert "1,000 samples in 3 series" in describe().stdout
    assert "every 1m in a series" in describe("cpu{env=prod}").stdout
    assert "ann, bo" in describe("logins").stdout
    assert "\\x1b[31m" in describe("a*b{").stdout
    assert "Did you mean 'logins'" in describe("login", status=2).stderr


def test_a_metric_that_has_only_been_quiet_of_late_is_not_taken_for_a_constant(tmp_path):
    with Stack(tmp_path) as stack:
        stack.start("ingest").client.write_samples(rows("sales", np.arange(1000) == 300), backfill=True)
        assert stack.client.describe_metric("sales").varies

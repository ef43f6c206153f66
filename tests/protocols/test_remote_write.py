import math
import os
import re
import shutil
import struct
import time
from datetime import UTC, datetime

import cramjam
import httpx
import numpy as np
import pytest
from ruamel.yaml import YAML

from askew.data.wire import varint
from askew.demo.receivers import WebInbox
from askew.errors import Unavailable
from askew.runtime.settings import http_address
from askew_ingest.protocols import known_series
from tests.support.processes import ROOT
from tests.support.protocols import REMOTE_WRITE, WriteRequest, running_prometheus, series, snappy
from tests.support.stack import eventually

T = 1_772_442_000_000
(STALE,) = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))


def send(http, *timeseries, **more):
    body = WriteRequest(timeseries=timeseries, **more).SerializeToString()
    return http.post("/api/v1/write", content=snappy(body), headers=REMOTE_WRITE)


def stored(stack, metric, *labels):
    rows = stack.samples(metric).sort(*labels, "timestamp")
    return rows.select(*labels, rows["timestamp"].dt.epoch("ms") - T, "value").rows()


def test_samples_are_stored_once_whatever_is_remembered_of_their_series(stack, http, monkeypatch):
    first = [series("cpu", [(T, 0.0), (T + 1, -2.5)], host="ä"), series("cpu", [(T, 3)], host="b")]
    for _ in range(2):
        assert send(http, *first).status_code == 204
    stack.restart("ingest")
    assert send(http, *first, series("cpu", [(T + 2, 4)], host="b")).status_code == 204
    monkeypatch.setattr(known_series, "MOST_KEY_BYTES", 0)
    assert send(http, series("cpu", [(T + 3, 5)], host="b")).status_code == 204
    assert stored(stack, "cpu", "host") == [("b", 0, 3), ("b", 2, 4), ("b", 3, 5), ("ä", 0, 0), ("ä", 1, -2.5)]


def test_stale_markers_nan_and_metadata_are_no_faults(stack, http):
    assert send(http, series("cpu", [(T, 1), (T + 1, STALE), (T + 2, math.nan)], value="x")).status_code == 204
    assert send(http, metadata=[{"name": "cpu"}]).status_code == send(http).status_code == 204
    assert stored(stack, "cpu", "exported_value") == [("x", 0, 1)]
    assert dict(stack.ingest_status().rows) == {"stored": 1, "repeated": 0, "not_finite": 1}


def test_bad_samples_are_named_and_the_rest_is_kept(stack, http):
    # In nanoseconds, this time would wrap round to a sound one.
    wrapping = series("far", [(T + 2**58, 1)])
    native = series("latency", []) | {"histograms": [{}]}
    for _ in range(2):
        reply = send(http, series("cpu", [(T, 1)]), wrapping, series("wordy", [(T, 1)], note="x" * 2000), native)
        assert reply.status_code == 400
        assert re.search("'wordy'.*1024 characters.*'far'.*future.*Native histograms", reply.text)
    assert stored(stack, "cpu") == [(0, 1)]


def test_what_is_not_remote_write_1_is_refused(stack, http):
    body = WriteRequest(timeseries=[series("cpu", [(T, 1)], host="ab")]).SerializeToString()
    cases = [
        (snappy(body), {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}, 415, "1.0"),
        (snappy(body), {"Content-Encoding": "zstd"}, 415, "snappy"),
        (snappy(body), {"Content-Type": "text/plain"}, 415, "x-protobuf"),
        (bytes(cramjam.snappy.compress(body)), {}, 400, "block format"),
        (snappy(body[:-1]), {}, 400, "protobuf"),
        (snappy(body.replace(b"ab", b"\xff\xff")), {}, 400, "UTF-8"),
        (varint(1 << 30), {}, 413, "after decompression"),
        (snappy(b"\n\0" * 1_000_001), {}, 413, "1,000,000 series"),
    ]
    for content, headers, status, cause in cases:
        reply = http.post("/api/v1/write", content=content, headers=REMOTE_WRITE | headers)
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    assert stack.ingest_status().series_count == 0
    named = REMOTE_WRITE | {"Content-Type": "application/x-protobuf; proto=prometheus.WriteRequest"}
    assert http.post("/api/v1/write", content=snappy(body), headers=named).status_code == 204


def test_a_percentile_monitor_learns_a_classic_histogram_and_sees_it_slow_down(stack, http):
    stack.start("modeler", "detector", "alerter")
    stack.apply("monitors: [{name: cpu, metric: wait_bucket, aggregate: p90, by: [host], window: 1m, close: writer}]")
    waits, bounds = np.random.default_rng(1).exponential(1, (420, 200)), [0.5, 1, 2, 4, 8, 16, math.inf]
    waits[410:] *= 4
    totals = (waits[:, :, None] <= bounds).sum(axis=1).cumsum(axis=0)
    times = (int(time.time()) // 60 - 421 + np.arange(420)) * 60_000

    def scrape(part):
        columns = zip(bounds, totals.T, strict=True)
        rows = {str(le): zip(times[part].tolist(), column[part].tolist(), strict=True) for le, column in columns}
        send(http, *(series("wait_bucket", samples, host="a", le=le) for le, samples in rows.items()))

    scrape(slice(400))
    stack.client.train("cpu")
    scrape(slice(400, None))
    stack.client.complete("wait_bucket", datetime.now(UTC))
    stack.catch_up()
    assert stack.timeline()[0] == ("opened", "a", 1)
    found = stack.scores()["value"].drop_nulls().drop_nans().tail(15).to_list()
    assert found == pytest.approx(np.quantile(waits[-15:], 0.9, axis=1), rel=0.35)


class Target(WebInbox):
    """Counts its scrapes. One series ends after the second."""

    scrapes = 0

    def answer(self, request):
        self.scrapes += 1
        lines = [f"scrapes_total {self.scrapes}", 'idle{quantile="0.5"} NaN', *["brief 1"] * (self.scrapes <= 2)]
        lines += [f'wait_bucket{{le="{le}"}} {self.scrapes * count}' for le, count in (("0.5", 1), ("+Inf", 3))]
        return 200, {"Content-Type": "text/plain; version=0.0.4"}, "\n".join([*lines, ""]).encode()


def test_prometheus_loses_and_doubles_nothing_across_an_overload_and_a_restart(stack, tmp_path, monkeypatch):
    if not shutil.which("prometheus"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Debian's prometheus for this test.")
    example = re.search(r"^remote_write:.*?(?=```)", (ROOT / "docs/sources.md").read_text(), re.MULTILINE | re.DOTALL)
    config = YAML(typ="safe").load(example[0].replace("127.0.0.1:7704", http_address(stack.address)))
    target, writer, refused = Target(), stack.start("ingest").servicers["ingest"].writer, []

    def noting_refusals(rows, write=writer.write):
        try:
            write(rows)
        except Unavailable:
            refused.append(rows)
            raise

    with target.running():
        scraping = {"job_name": "shop", "static_configs": [{"targets": [target.url.split("/")[2]]}]}
        config["scrape_configs"] = [scraping | {"scrape_interval": "200ms"}]
        with running_prometheus(tmp_path, config) as (_, url):
            eventually(lambda: stack.ingest_status().rows["not_finite"])
            with monkeypatch.context() as patch:
                patch.setattr("askew_ingest.writer.MOST_WAITING_ROWS", 0)
                patch.setattr(writer, "write", noting_refusals)
                eventually(lambda: len(refused) > 1)
            stack.restart("ingest")
            answer = httpx.get(
                f"{url}/api/v1/query", params={"query": "scrapes_total[1h]"}, trust_env=False, timeout=60
            ).json()
            scraped = [float(value) for _, value in answer["data"]["result"][0]["values"]]
            eventually(lambda: stack.samples("scrapes_total")["value"].max() > scraped[-1])
    counts = stack.samples("scrapes_total").sort("timestamp")
    # Prometheus does not send what it scraped before its sender had started.
    expected = [value for value in scraped if value >= counts["value"][0]]
    assert counts["value"].head(len(expected)).to_list() == expected != []
    assert counts["job"].unique().to_list() == ["shop"]
    assert set(stack.samples("wait_bucket")["le"]) == {"0.5", "+Inf"}
    assert set(stack.ingest_status().rows) == {"stored", "repeated", "not_finite"}

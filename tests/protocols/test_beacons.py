import json
import re

import polars as pl
import pytest

from askew.data.time import MINUTE
from askew.errors import InvalidInput
from askew_ingest.protocols.beacons import beacons_by_key
from tests.support.processes import ROOT

SETTING = re.search(r"ASKEW_BEACONS='(.*?)'", (ROOT / "docs/sources.md").read_text(), re.DOTALL)[1]
OPTIONS = json.loads(SETTING)["page_loads"]
URL, PAGE = f"/v1/beacons/{OPTIONS['key']}", {"Origin": OPTIONS["origins"][0]}


@pytest.fixture(autouse=True)
def setting(monkeypatch):
    monkeypatch.setenv("ASKEW_BEACONS", json.dumps({"page_loads": OPTIONS | {"per_second": 1}}))


def send(http, rows, url=URL, headers=PAGE):
    """As `sendBeacon` sends a string."""
    return http.post(url, content=json.dumps(rows), headers=headers | {"Content-Type": "text/plain;charset=UTF-8"})


def test_an_allowed_page_appends_events_at_the_servers_time(stack, http):
    preflight, before = http.options(URL, headers=PAGE), stack.clock()
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (204, PAGE["Origin"])
    assert send(http, {"page": "/", "timers": {"load": 812}, "timestamp": "2001-01-01"}).status_code == 200
    events = pl.concat(stack.client.read_events("page_loads"))
    assert events.select("page", "timers_load").rows() == [("/", "812")]
    assert before <= events["timestamp"].dt.epoch("ns")[0] <= stack.clock()


def test_nothing_else_is_allowed(stack, http):
    row = {"page": "/"}
    assert send(http, row, headers={"Origin": PAGE["Origin"] + ".example.org"}).status_code == 403
    assert send(http, row, headers={}).status_code == 403
    assert send(http, row, URL + "x").status_code == 404
    assert send(http, row, URL + "/../../events/page_loads").status_code in (403, 404)
    assert http.get(URL, headers=PAGE).status_code == 405
    assert "'other' is not among" in send(http, row | {"other": 1}).text
    assert send(http, {"page": "x" * 70_000}).status_code == send(http, [row] * 101).status_code == 413
    assert not stack.ingest_status().events


def test_the_rate_is_limited_and_the_log_says_so(stack, http, caplog):
    burst, now = [{"page": "/"}] * 10, stack.clock()
    stack.servicers["ingest"].clock = lambda: now
    assert [send(http, burst).status_code for _ in range(2)] == [200, 429]
    assert "refused 1 request over" in caplog.text
    now += MINUTE
    assert [send(http, burst).status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(("rows", "taken"), [([], 10), ({"other": 1}, 10), ({"page": "x" * 4000}, 2)])
def test_empty_faulty_and_long_requests_are_paid_for(stack, http, rows, taken):
    now = stack.clock()
    stack.servicers["ingest"].clock = lambda: now
    assert [send(http, rows).status_code for _ in range(12)].index(429) == taken


def test_a_faulty_setting_is_explained():
    faults = {"key": "short", "origins": ["https://example.com/"], "fields": "page", "per_second": 0}
    settings = [(json.dumps({"a": OPTIONS | {name: value}}), f"`{name}` must") for name, value in faults.items()]
    settings += [(text, "JSON object") for text in ("{", "[]", '{"a": {}}')]
    for text, cause in [*settings, (json.dumps({"a": OPTIONS, "b": OPTIONS}), "key of its own")]:
        with pytest.raises(InvalidInput, match=cause):
            beacons_by_key(None, text)

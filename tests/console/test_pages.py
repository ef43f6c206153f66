"""The console over HTTP, against the real services."""

import html
import json
import os
import re
import shutil
import socket
import threading
from datetime import timedelta

import httpx
import polars as pl
import pytest
from ruamel.yaml import YAML

from askew.data.time import parse_time
from askew.runtime.ports import LOOPBACK
from askew.runtime.settings import CONSOLE, SERVICES, address_of, split_address
from askew.training.executor import LocalExecutor
from askew.v1.alerter_pb2 import ALERT_STATE_MATCH, RankAlertsRequest
from askew_console.figures import steady_zone
from tests.console.depot import SERIES
from tests.console.shop import MARKUP, text_of
from tests.support.processes import ROOT
from tests.support.protocols import running_prometheus
from tests.support.stack import eventually

CPU = "/monitors/cpu_vs_orders"


def test_every_link_leads_to_a_page_on_which_markup_is_text(shop, web):
    waiting, seen = ["/"], set()
    while waiting:
        if (url := waiting.pop()) not in seen:
            seen.add(url)
            reply = web.get(url)
            assert reply.status_code == 200, url
            if "text/html" in reply.headers["content-type"]:
                assert not re.search(r"<img src=x|<b>orders|<script(?! defer src)| style=", reply.text), url
                found = re.findall(r'(?:href|src|data-load|data-chart)="(/[^"]*)"', reply.text)
                waiting += map(html.unescape, found)
    reached = {re.sub(r"[0-9a-f]{24}", "ID", url.partition("?")[0]) for url in seen}
    assert reached > {"/incidents/ID/timers", f"{CPU}/chart", f"{CPU}/versions/trial", "/data/stream", "/metrics"}
    assert MARKUP in text_of(web.get("/"))


def test_a_messages_link_opens_its_incident(shop, web):
    incident = shop.incident(host="web-05").incident
    eventually(lambda: f"{shop.url}/incidents/" in json.dumps(shop.slack.messages))
    page = text_of(web.get(f"/incidents/{incident}"))
    assert shop.incident(host="web-05").findings[0].summary in page
    assert re.search(
        r"Base level [\d.]+ <b>orders</b> at \d+, 10s earlier \+[\d.]+ Expected [\d.]+ Unexplained \+", page
    )


def test_series_are_ranked_paged_and_filtered(shop, web):
    def listed(**parameters):
        return [
            html.unescape(one) for one in re.findall(r'<b title="host=([^"]*)"', web.get(CPU, params=parameters).text)
        ]

    latest = pl.concat(shop.client.read_scores("cpu_vs_orders")).filter(pl.col("timestamp") == pl.max("timestamp"))
    assert listed() + listed(page=2) == latest.sort("score", descending=True)["host"].to_list()
    assert (listed(q="B-05"), listed(q="<IMG"), listed(q="nobody")) == (["web-05"], [MARKUP], [])


def test_incidents_are_ranked_paged_and_filtered(shop):
    def ranked(**request):
        reply = shop.stack.call("alerter", "RankAlerts", RankAlertsRequest(**request))
        return [one.incident for one in reply.alerts], reply.more

    newest_first = [one.incident for one in reversed(shop.alerts())]
    assert (ranked(), ranked(skip=1, page_size=2)) == ((newest_first, False), (newest_first[1:3], True))
    assert ranked(labels={"host": MARKUP}) == ([shop.incident(host=MARKUP).incident], False)
    assert ranked(labels={"host": "web-0"}) == ranked(name="page_load", states=[ALERT_STATE_MATCH]) == ([], False)
    assert ranked(by_urgency=True)[0][-1] == shop.incident(host="web-02").incident


def test_a_chart_holds_the_stored_windows_in_the_readers_zone(shop, web):
    span = {"from": shop.time(550).isoformat(), "to": shop.time(600).isoformat(), "zone": "Asia/Kolkata"}
    main, driver, parts = web.get(f"{CPU}/chart", params={"l.host": "web-02"} | span).json()["figures"]
    traces = {trace["name"]: trace for trace in reversed(main["data"])}
    stored = pl.concat(shop.client.read_scores("cpu_vs_orders", start=shop.time(550), end=shop.time(600)))
    stored = stored.filter(host="web-02")
    assert traces["Value"]["y"] == stored["value"].to_list()
    assert traces["Value"]["x"][0] == f"{shop.time(550) + timedelta(hours=5.5):%Y-%m-%d %H:%M:%S}"
    assert len(traces["Anomalous"]["y"]) == stored["is_anomaly"].sum() >= 30
    assert traces["Incident"]["x"][0] == f"{shop.time(560) + timedelta(hours=5.5, seconds=-5):%Y-%m-%d %H:%M:%S}"
    assert len(driver["data"][0]["y"]) == 50
    added = [sum(column) for column in zip(*(part["y"] for part in parts["data"]), strict=True)]
    assert added == pytest.approx(stored["expected"].to_list())


@pytest.mark.parametrize("zone", ["Etc/Unknown", "+05:30", "localtime", "../x"])
def test_a_browsers_unknown_zone_gets_a_chart_in_utc(web, zone):
    assert web.get(f"{CPU}/chart", params={"l.host": "web-02", "zone": zone}).json()["zone"] == "UTC"


@pytest.mark.parametrize(
    ("first", "last", "zone"),
    [
        ("2026-11-01T04:00Z", "2026-11-01T08:00Z", "UTC"),
        ("2026-03-07", "2026-03-09", "UTC"),
        ("2026-11-01T06:00Z", "2026-11-01T08:00Z", "America/New_York"),
        ("2026-10-15", "2026-11-15", "America/New_York"),
    ],
)
def test_a_short_stretch_in_which_the_clocks_change_is_drawn_in_utc(first, last, zone):
    assert steady_zone("America/New_York", parse_time(first), parse_time(last)) == zone


def test_a_chart_shows_a_fixed_limit_and_the_warm_up(web):
    (figure,) = web.get("/monitors/page_load/chart?l.country=DE").json()["figures"]
    traces = {trace["name"]: trace for trace in figure["data"]}
    assert (set(traces["Limit"]["y"]), "Warming up" in traces, "Incident" in traces) == ({1500}, True, False)


def test_timers_are_set_beside_the_usual_ones_of_the_same_events(shop, web):
    def timers(monitor):
        page = text_of(web.get(f"/incidents/{shop.incident(monitor).incident}/timers")).replace(",", "")
        return {name: (int(seen), int(usual)) for name, seen, usual in re.findall(r"(\w+) (\d+) usually (\d+)", page)}

    found = timers("page_load")
    assert list(found) == ["dns", "connect", "backend", "download", "render", "load"]
    # The 75th percentile, of checkouts alone.
    assert (found["backend"], found["render"]) == (
        pytest.approx((1178, 278), abs=15),
        pytest.approx((406, 406), abs=20),
    )
    assert timers("frozen_page")["render"] == pytest.approx((9000, 380), abs=5)


def test_a_match_shows_its_events_and_can_be_marked(shop, web):
    url = f"/incidents/{shop.incident('takeover').incident}"
    page = text_of(web.get(url))
    assert re.findall(r"(\w+) later", page) == ["25s", "35s", "1m10s"]
    assert "The deadline passed" in page
    assert web.post(f"{url}/mark/false").status_code == 303
    assert "It is marked as a false alarm." in text_of(web.get(url))


def test_an_incident_is_acknowledged_once_and_closed(shop, web):
    url = f"/incidents/{shop.incident('page_load').incident}"
    reply = web.post(
        f"{url}/acknowledge", data={"back": "/incidents?view=open"}, headers={"Cookie": "askew_name=%C3%A9"}
    )
    assert (reply.status_code, reply.headers["location"]) == (303, "/incidents?view=open&did=acknowledge")
    assert shop.incident("page_load").acknowledgement.by == "é"
    assert "already" in text_of(web.post(f"{url}/acknowledge"), 409)
    web.post(f"{url}/close")
    assert shop.incident("page_load").state == "resolved"


def test_a_silence_picks_only_its_own_series_however_it_is_named(shop, web):
    for _ in range(2):
        web.post(f"/incidents/{shop.incident(host=MARKUP).incident}/silence", data={"lasts": "2h", "id": "a1"})
    (silence,) = shop.client.silences()
    assert round((silence.end - silence.start) / timedelta(hours=1)) == 2
    pages = [text_of(web.get(f"/incidents/{shop.incident(host=host).incident}")) for host in (MARKUP, "web-05")]
    assert ["Silenced by console" in page for page in pages] == [True, False]
    web.post("/silences", data={"lasts": "1d", "id": "a2", "labels": "host = web-*\r\n"})
    web.post("/silences/a1/remove")
    assert [(one.names, one.labels) for one in shop.client.silences()] == [([], {"host": "web-*"})]
    web.post("/silences/a2/remove")


def test_a_series_that_lacks_a_label_is_drawn_listed_and_silenced_apart_from_those_that_have_it(depot):
    web, pages = depot.web, [depot.page_of(*labels) for labels in SERIES]
    for value, page in enumerate(pages, start=91):
        (link,) = re.findall(r'href="(/monitors/full[^"]*)"', web.get(page).text)
        series = web.get(html.unescape(link)).text
        assert re.findall(r'href="(/incidents/\w+)"', series) == [page]
        for text in (series, web.get(page).text):
            (figure,) = web.get(html.unescape(re.search(r'data-chart="(.*?)"', text)[1])).json()["figures"]
            assert next(trace["y"] for trace in figure["data"] if trace["name"] == "Value") == [value] * 4
        web.post(f"{page}/silence", data={"lasts": "2h", "id": "same", "scope": "series"})
        assert [one for one in pages if "Silenced by" in web.get(one).text] == [page]


def test_a_failed_delivery_is_resent_from_its_incident(depot):
    page = depot.page_of(*SERIES[0])
    order = {"incident": page.rpartition("/")[2], "receiver": "chat"}
    assert depot.web.get(page).text.count('action="/resend"') == 2
    depot.chat.is_broken = depot.pager.is_broken = False
    assert [depot.web.post("/resend", data=order).status_code for _ in range(2)] == [303, 409]
    eventually(lambda: re.search(r"chat .* Sent pager .* Failed Resend", text_of(depot.web.get(page))))
    assert ("sda" in json.dumps(depot.chat.messages), depot.pager.messages) == (True, [])


def test_a_silence_says_when_it_has_not_begun_or_fits_no_monitor(shop, web):
    later = shop.client.silence(monitor="cpu_*", start=shop.time(shop.END) + timedelta(days=3), lasts="1h")
    mistyped = shop.client.silence(monitor="cpu", lasts="1h")
    page = text_of(web.get("/silences"))
    assert (re.findall(r"No monitor or rule fits (\S+)", page), page.count("starts in 3d")) == (["cpu."], 1)
    assert "Silenced" not in text_of(web.get(f"/incidents/{shop.incident(host='web-05').incident}"))
    for silence in (later, mistyped):
        shop.client.remove_silence(silence.id)


def test_a_backtest_shows_what_the_client_finds(shop, web):
    found, page = shop.client.backtest("cpu_vs_orders", 2), text_of(web.post(f"{CPU}/versions/2/backtest"))
    counts = [int(count) for count in re.findall(r"(?:Gained|Lost|The same) (\d+)", page)]
    assert counts == [len(found.gained), len(found.lost), len(found.same)] != [0, 0, 0]


def test_a_changed_rule_shows_what_it_gains_and_goes_from_shadow_to_canary_and_back(shop, web):
    url, changed = "/monitors/frozen_page", shop.stack.folder / "changed.yml"
    changed.write_text((shop.stack.folder / "askew.yml").read_text().replace("> 9000", "> 5000"))
    shop.client.shadow_changes(changed)
    assert re.search(r"when timers_load > 9000 .* when timers_load > 5000", text_of(web.get(f"{url}/versions")))
    for window in range(shop.NOW + 1, shop.NOW + 4):
        slow = {"timestamp": [shop.time(window)], "timers_load": [6000]}
        shop.client.write_events("beacons", slow, complete_until=shop.time(window + 1))
    eventually(lambda: re.search(r"Gained [1-3] .* Lost 0", text_of(web.get(f"{url}/versions/trial"))))

    web.post(f"{url}/versions/2/canary", data={"percent": 25})
    assert (shop.client.rollout("frozen_page").role, shop.client.rollout("frozen_page").share) == ("canary", 0.25)
    seen = re.search(r'name="seen" value="(.*?)"', web.get(f"{url}/versions").text)[1]
    assert [web.post(f"{url}/rollback", data={"seen": seen}).status_code for _ in range(2)] == [303, 409]
    assert shop.client.rollout("frozen_page").companion is None


def test_a_training_is_cancelled_from_its_notice(shop, web, monkeypatch):
    cancelled, real_map = threading.Event(), LocalExecutor.map
    monkeypatch.setattr(LocalExecutor, "map", lambda *arguments: cancelled.wait(60) and real_map(*arguments))
    web.post(f"{CPU}/train")
    eventually(lambda: "Training is running." in text_of(web.get(f"{CPU}/versions")))
    (url,) = re.findall(r'action="(/jobs/\d+/cancel)"', web.get(f"{CPU}/versions").text)
    assert web.post(url).status_code == 303
    cancelled.set()
    eventually(lambda: shop.client.jobs("cpu_vs_orders")[0].state == "cancelled")
    assert (shop.client.jobs("cpu_vs_orders")[0].cancelled_by, len(shop.client.versions("cpu_vs_orders"))) == (
        "console",
        2,
    )
    assert "Training is" not in text_of(web.get(f"{CPU}/versions"))


def test_a_training_that_fails_says_why(web):
    assert web.post("/monitors/disk_use/train").status_code == 303
    eventually(lambda: "The last training failed." in text_of(web.get("/monitors/disk_use/versions")))


@pytest.mark.parametrize(
    ("request_line", "status", "cause"),
    [
        ("GET /nowhere", 404, "no page"),
        ("GET /incidents/0000", 404, "no incident"),
        ("GET /incidents?view=x", 400, "not a view"),
        ("GET /?page=0", 400, "not the number of a page"),
        ("GET /monitors/cpu_vs_order", 404, "Did you mean 'cpu_vs_orders'"),
        (f"GET {CPU}/versions?with=x", 404, "no version 'x'"),
        (f"GET {CPU}/chart?l.hots=a", 400, "not grouped by 'hots'"),
        (f"GET {CPU}/chart?from=2026-01-01&read_in=Mars", 400, "no time zone"),
        (f"GET {CPU}/chart?from=soon", 400, "not a time"),
        ("GET /data/metric?name=cpu*", 404, "no metric"),
        ("GET /assets/0/admission.py", 404, "no page"),
        (f"GET {CPU}/train", 405, "not allowed"),
        ("POST /silences lasts=2h&id=a", 400, "Say what to silence"),
        ("POST /silences lasts=long&id=a&monitor=x", 400, "not a duration"),
        ("POST /silences lasts=2h&id=a&labels=web", 400, "not a label"),
        ("POST /silences lasts=2h&id=a&labels=host%3Da%0Ahost%3Db", 400, "given twice"),
        ("POST /resend", 409, "Nothing of that has failed"),
        (f"POST {CPU}/versions/99/promote", 404, "no version 99"),
        (f"POST {CPU}/versions/2/canary percent=half", 400, "share"),
        (f"POST {CPU}/rollback seen=7+0+0", 409, "have changed"),
    ],
)
def test_bad_input_gets_a_page_that_names_the_cause(web, request_line, status, cause):
    method, url, *form = request_line.split()
    reply = web.request(
        method, url, content="".join(form), headers={"Content-Type": "application/x-www-form-urlencoded"}
    )
    assert cause in text_of(reply, status)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": ""},
        {"Origin": "null"},
        {"Origin": "http://other.test"},
        {"Origin": f"http://{LOOPBACK}:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_an_action_from_another_origin_changes_nothing(shop, web, headers):
    reply = web.post(f"/incidents/{shop.incident(host='web-05').incident}/acknowledge", headers=headers)
    assert (reply.status_code, shop.incident(host="web-05").state) == (403, "firing")


@pytest.mark.parametrize("back", ["//other.test", "/\\other.test", "http://other.test", "/\t/other.test", "/?\r\nX: y"])
def test_an_action_leads_back_only_into_the_console(shop, web, back):
    silence = shop.client.silence(monitor="nothing", lasts="1m")
    assert web.post(f"/silences/{silence.id}/remove", data={"back": back}).headers["location"] == "/?did=unsilence"


def test_only_its_own_host_names_are_served(shop, web):
    def statuses(*hosts):
        return [web.get("/health", headers={"Host": host}).status_code for host in hosts]

    assert statuses("localhost:1", "[::1]:1", "10.1.2.3") == [200] * 3
    assert statuses("askew.test", "localhost.other.test", f"{LOOPBACK}.other.test") == [421] * 3
    shop.stack.stop(CONSOLE)
    shop.stack.start(CONSOLE, console_hosts="console, Askew.test")
    assert statuses("askew.test:443", "other.test") == [200, 421]


def test_scripts_are_compressed_and_cached_and_pages_are_neither_kept_nor_framed(web):
    page = web.get(CPU, headers={"X-Forwarded-Prefix": "/askew"})
    assert (page.headers["cache-control"], page.headers["x-frame-options"]) == ("no-store", "DENY")
    assert "unsafe" not in page.headers["content-security-policy"]
    assert set(re.findall(r'(?:href|src|action|data-chart)="(/[^/"]*)', page.text)) == {"/askew"}
    script = web.get(re.search(r"/assets/\w+/plotly\.js", page.text)[0])
    assert (script.headers["content-encoding"], "immutable" in script.headers["cache-control"]) == ("gzip", True)
    assert script.num_bytes_downloaded < len(script.content) / 3


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_that_is_down_shows_as_such_while_the_rest_works(shop, web, service):
    incident = f"/incidents/{shop.incident(host='web-05').incident}"
    needs = {incident: "alerter", f"{CPU}/versions": "modeler", f"{CPU}/chart?l.host=web-05": "detector"}
    shop.stack.stop(service)
    try:
        eventually(lambda: f"The {service} service is down." in text_of(web.get("/")))
        for url in ("/", "/incidents", "/monitors", CPU, "/monitors/takeover", "/silences", "/data", "/health", *needs):
            assert web.get(url).status_code == (503 if needs.get(url) == service else 200), url
        page = text_of(web.get(CPU, params={"l.host": "web-05"}))
        assert ("web-09" in page, "for host=web-05 is" in page) == (service != "detector", service != "alerter")
        assert f'askew_service_ready{{service="{service}"}} 0' in web.get("/metrics").text
    finally:
        shop.stack.start(service)
    eventually(lambda: "service is" not in text_of(web.get("/")))
    shop.stack.catch_up()


def test_a_fresh_install_says_how_to_begin_even_while_a_service_hangs(stack, console_limits, monkeypatch):
    for name, seconds in console_limits.items():
        monkeypatch.setattr(f"askew_console.link.{name}", seconds)
    stack.start("ingest", "modeler", "detector", CONSOLE)
    url = f"http://{address_of(CONSOLE, stack.address)}"
    # It takes connections, and never answers.
    with (
        socket.create_server(split_address(address_of("alerter", stack.address))),
        httpx.Client(trust_env=False) as web,
    ):
        eventually(lambda: "The alerter service is down." in text_of(web.get(url, timeout=30)))
        empty = {"/": "askew init", "/monitors": "No monitors yet", "/data": "Nothing has arrived yet"}
        for path, words in empty.items():
            eventually(lambda path=path, words=words: words in text_of(web.get(url + path, timeout=30)))


def test_prometheus_scrapes_the_latest_windows_and_answers_the_dashboards_queries(shop, tmp_path):
    if not shutil.which("prometheus"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Debian's prometheus for this test.")
    example = re.search(r"^scrape_configs:.*?(?=```)", (ROOT / "docs/console.md").read_text(), re.MULTILINE | re.DOTALL)
    config = YAML(typ="safe").load(example[0].replace("127.0.0.1:7705", shop.url.removeprefix("http://")))
    awkward = 'a\\n "b"\nü'
    rows = {"timestamp": [shop.time(0)], "metric": ["disk_used"], "value": [1e-7], "host": [awkward]}
    shop.client.write_samples(rows, complete_until=shop.time(60))
    shop.stack.catch_up()
    latest = pl.concat(shop.client.read_scores("cpu_vs_orders")).filter(pl.col("timestamp") == pl.max("timestamp"))
    with running_prometheus(tmp_path, config | {"global": {"scrape_interval": "1s"}}) as (_, url):

        def ask(**parameters):
            reply = httpx.get(f"{url}/api/v1/query", params=parameters, trust_env=False, timeout=60)
            return reply.json()["data"]["result"]

        # A later scrape that takes over a second would make every series stale.
        moment = eventually(lambda: ask(query="timestamp(askew_value)"))[0]["value"][1]

        def query(expression):
            return {one["metric"].get("host"): float(one["value"][1]) for one in ask(query=expression, time=moment)}

        for name in ("value", "expected", "lower_bound", "upper_bound", "score"):
            stored = dict(latest.select("host", name).iter_rows())
            assert query(f'askew_{name}{{monitor="cpu_vs_orders"}}') == pytest.approx(stored, rel=1e-6)
        assert query('askew_incident_severity{monitor="cpu_vs_orders"} > 0') == {"web-05": 2, "web-09": 2, MARKUP: 2}
        assert list(query('askew_incident_severity{monitor="disk_use"}')) == [awkward]
        assert query('askew_expected{monitor="disk_use"}') == {}
        dashboard = json.loads((ROOT / "examples/grafana/askew.json").read_text())
        expressions = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
        assert len(expressions) >= 8
        for expression in expressions:
            chosen = (
                expression.replace("$monitor", "cpu_vs_orders").replace("$label", "host").replace("$series", "web-05")
            )
            assert query(chosen), expression
        # No incidents are a zero only while the alerter can say so.
        counts = [one.replace("$monitor", "disk_use") for one in expressions if "askew_open_incidents" in one]
        assert [query(one) for one in counts] == [{None: 0}] * 2
        assert [query(one.replace('"alerter"', '"absent"')) for one in counts] == [{}] * 2

"""The console in Debian's chromium, against the real services."""

import json
import re
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect

from askew.runtime.settings import CONSOLE, http_address
from tests.console.shop import MARKUP
from tests.support.browser import OtherSite, running_browser
from tests.support.processes import ROOT
from tests.support.stack import eventually

CPU = "/monitors/cpu_vs_orders"
VALUES = "() => document.querySelector('.plot')?.data?.find((trace) => trace.name === 'Value').y"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with running_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, shop):
    """No script on it may fail, break the policy or load anything from elsewhere."""
    # The whole context is closed, since Chromium can ignore the closing of one tab that is navigating.
    with browser.new_context(base_url=shop.url, timezone_id="Asia/Kolkata") as context:
        page = context.new_page()
        faults = []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(shop.url) or faults.append(request.url))
        yield page
        assert faults == []


def updated(page):
    """Run the page's update now, where waiting for it would take seconds."""
    page.evaluate("refresh()")


def drawn(page, count):
    return eventually(lambda: len(values := page.evaluate(VALUES) or ()) == count and values)


@pytest.fixture
def elsewhere(browser):
    site = OtherSite()
    with site.running(), browser.new_context() as context:
        page = context.new_page()
        page.goto(re.sub(r"//[\d.]+", "//shop.test", site.url))
        yield page


def test_a_series_is_zoomed_and_follows_new_windows(shop, page):
    page.goto(f"{CPU}?l.host=web-02")
    drawn(page, shop.played - shop.HISTORY)
    expect(page.locator(".spark .band")).to_have_count(12)
    box = page.locator(".plot").first.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 100, steps=3)
    page.mouse.up()
    zoomed = eventually(lambda: len(values := page.evaluate(VALUES)) < 100 and values)
    assert len(zoomed) > 50
    # The address means the same to a reader in any zone.
    start, end = (datetime.fromisoformat(dict(parse_qsl(urlsplit(page.url).query))[key]) for key in ("from", "to"))
    stored = shop.stack.scores("cpu_vs_orders").filter(pl.col("timestamp").is_between(start, end, closed="left"))
    assert stored.filter(host="web-02")["value"].to_list() == zoomed
    page.get_by_role("link", name="web-09").click()
    page.wait_for_url("**web-09**")
    assert drawn(page, len(zoomed)) == stored.filter(host="web-09")["value"].to_list()

    page.get_by_role("button", name="15m").click()
    before = drawn(page, 91)
    shop.play(shop.played + 5)
    assert eventually(lambda: (values := page.evaluate(VALUES)) != before and values)[:-5] == before[5:]
    latest = shop.stack.scores("cpu_vs_orders").filter(host="web-05")["value"][-1]
    expect(page.get_by_role("link", name="web-05")).to_contain_text(f"{latest:.1f}, expected")


def test_a_series_is_sketched_where_plotly_will_draw_it(shop, page):
    held = []
    page.route("**/plotly.js", lambda route: held.append(route))
    page.goto(f"{CPU}?l.host=web-02", wait_until="domcontentloaded")
    pixels = """(canvas) => {
      const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const red = data.findIndex((one, at) => at % 4 === 0 && one > 200 && data[at + 1] < 60 && data[at + 3] > 250) / 4;
      const {x, y} = canvas.getBoundingClientRect();
      return [x + red % canvas.width, y + Math.floor(red / canvas.width)];
    }"""
    sketched_peak = page.locator(".plot canvas").evaluate(pixels)
    eventually(lambda: page.evaluate("true") and held)[0].continue_()
    expect(page.locator(".figures")).not_to_have_attribute("aria-busy", "true")
    tops = "(all) => all.map((one) => one.getBoundingClientRect()).map(({x, y, width}) => [x + width / 2, y])"
    drawn_peak = min(page.locator(".plot .point").evaluate_all(tops), key=lambda point: point[1])
    assert (sketched_peak, page.locator("canvas").count()) == (pytest.approx(drawn_peak, abs=3), 0)


def test_an_update_waits_for_a_pointer_only_while_it_moves(shop, page):
    page.goto("/silences")
    first = shop.client.silence(monitor="first", lasts="1h")
    updated(page)
    page.get_by_role("button", name="End now").hover()
    second = shop.client.silence(monitor="second", lasts="1h")
    updated(page)
    assert page.get_by_role("button", name="End now").count() == 1
    page.evaluate("lastInput -= ATTENTION_MS")
    updated(page)
    assert page.get_by_role("button", name="End now").count() == 2
    for silence in (first, second):
        shop.client.remove_silence(silence.id)


def test_markup_stays_text_in_the_page_and_in_the_chart(shop, page):
    page.goto("/")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(page.locator("figcaption").nth(1)).to_have_text(f"Driver: {shop.driver}")
    expect(page.locator(".figures")).not_to_have_attribute("aria-busy", "true")
    page.locator(".plot").last.hover()
    expect(page.locator(".hoverlayer").last).to_contain_text(shop.driver)
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, a[href^='//']").count() == 0


def test_an_incident_is_handled_by_keyboard_alone(shop, page):
    def tab_to(name):
        for _ in range(60):
            if page.evaluate("() => document.activeElement.textContent.trim()") == name:
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {name}.")

    page.goto("/health")
    tab_to("Preferences")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type("on call")
    page.keyboard.press("Escape")
    with page.expect_navigation():
        page.keyboard.type("gi")
    page.keyboard.type("jjk")
    incident = page.evaluate("() => document.activeElement.href").rpartition("/")[2]
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to("Acknowledge")
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_contain_text("Acknowledged.")
    assert shop.client.alert(incident).acknowledgement.by == "on call"

    page.wait_for_load_state()
    tab_to("Silence…")
    page.keyboard.press("Enter")
    expect(page.get_by_role("combobox", name="What")).to_be_focused()
    # Five stops lead round the dialog, and never into the page beneath it.
    for key in ("Tab",) * 5 + ("Tab", "Tab", "x", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".toast")).to_have_text("Silenced.")
    assert [(one.by, one.note) for one in shop.client.silences()] == [("on call", "x")]


def test_a_version_is_compared_promoted_and_rolled_back(shop, page):
    page.goto(f"{CPU}/versions")
    found = shop.client.compare("cpu_vs_orders")
    counts = [str(len(one)) for one in (found.gained, found.lost, found.same)]
    expect(page.locator(".stat dd:not(.note)")).to_have_text(counts)
    assert len(found.same) == 3
    for opener, confirmation, live in (("Promote…", "Promote", 2), ("Roll back to 1…", "Roll back", 1)):
        page.get_by_role("button", name=opener).click()
        page.get_by_role("button", name=confirmation, exact=True).click()
        expect(page.locator("#pair h2").first).to_have_text(f"Version {live} Live")
        assert shop.client.version("cpu_vs_orders", live).state == "live"

    page.goto(f"/incidents/{shop.incident(host='web-02').incident}")
    page.get_by_role("button", name="Real", exact=True).click()
    expect(page.get_by_text("It is marked as a real incident.")).to_be_visible()
    (mark,) = shop.client.feedback("cpu_vs_orders")
    assert (mark.kind, mark.labels, mark.start) == ("real", {"host": "web-02"}, shop.time(560))
    page.get_by_role("button", name="Take it back").click()
    expect(page.get_by_role("button", name="Real", exact=True)).to_be_visible()
    assert not shop.client.feedback("cpu_vs_orders")


def test_an_open_page_shows_a_service_going_and_coming(shop, page):
    page.goto("/")
    for service, news in (("alerter", "The alerter service is down."), (CONSOLE, "The console does not answer.")):
        shop.stack.stop(service)
        try:
            updated(page)
            expect(page.get_by_text(news)).to_be_visible()
        finally:
            shop.stack.start(service)
    eventually(lambda: updated(page) or not page.locator(".notice:visible").count())
    expect(page.get_by_role("link", name="web-09")).to_be_visible()


def test_no_page_is_wider_than_a_phone_and_the_theme_can_be_chosen(shop, page):
    incidents = [shop.incident(host=MARKUP), shop.incident("takeover"), shop.incident("frozen_page")]
    paths = ["/", "/monitors", CPU, f"{CPU}/versions", "/monitors/takeover", "/silences", "/data/stream?name=logins"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for path in (*paths, *(f"/incidents/{one.incident}" for one in incidents), "/health"):
        page.goto(path)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        # A card clips what does not fit, so the page's own width would not tell.
        edges = "(all) => all.filter((one) => one.getBoundingClientRect().right > 360).map((one) => one.outerHTML)"
        assert page.locator("main :not(.plot *, svg *)").evaluate_all(edges) == [], path
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 23)")
    page.get_by_role("button", name="Preferences").click()
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_another_site_can_neither_act_nor_frame_nor_rebind(shop, elsewhere):
    alert = shop.incident(host="web-05")
    with elsewhere.expect_event(
        "framenavigated", lambda frame: frame.parent_frame and frame.url != "about:blank"
    ) as shown:
        elsewhere.evaluate(
            "(src) => document.body.append(Object.assign(document.createElement('iframe'), {src}))", shop.url
        )
    assert not shown.value.url.startswith(shop.url)
    submit = (
        "(action) => document.body.appendChild(Object.assign(document.createElement('form'), {action, method: 'post'}))"
    )
    with elsewhere.expect_navigation() as sent:
        elsewhere.evaluate(f"{submit}.submit()", f"{shop.url}/incidents/{alert.incident}/close")
    assert (sent.value.status, shop.incident(host="web-05").state) == (403, alert.state)
    assert elsewhere.goto(re.sub(r"//[\d.]+", "//rebound.test", shop.url)).status == 421


def test_focus_stays_on_its_own_resend_button_which_resends_only_that(browser, depot):
    with browser.new_page(base_url=depot.url) as page:
        eventually(lambda: page.goto("/health") and page.get_by_role("button", name="Resend").count() == 2)
        page.get_by_role("button", name="Resend").last.focus()
        depot.write(1)
        updated(page)
        depot.chat.is_broken = depot.pager.is_broken = False
        page.keyboard.press("Enter")
        expect(page.locator(".toast")).to_have_text("Queued to be sent again.")
        eventually(lambda: depot.pager.messages)
        expect(page.get_by_role("button", name="Resend")).to_have_count(1)
        assert depot.chat.messages == []


def test_a_real_beacon_arrives_from_an_allowed_origin(stack, elsewhere):
    manual = (ROOT / "docs/sources.md").read_text()
    setting = json.loads(re.search(r"ASKEW_BEACONS='(.*?)'", manual, re.DOTALL)[1])
    setting["page_loads"]["origins"] = [elsewhere.evaluate("location.origin")]
    stack.start("ingest", beacons=json.dumps(setting))
    url = f"http://{http_address(stack.address)}/v1/beacons/{setting['page_loads']['key']}"
    assert elsewhere.evaluate("(url) => " + re.search(r"`(navigator\.sendBeacon\(.*?)`", manual)[1], url)
    # With a type, the browser asks for leave first, and sends credentials.
    typed = "(url) => navigator.sendBeacon(url, new Blob(['{\"page\": \"/typed\"}'], {type: 'application/json'}))"
    assert elsewhere.evaluate(typed, url)
    eventually(lambda: stack.ingest_status().events["page_loads"] == 2)
    events = pl.concat(stack.client.read_events("page_loads")).sort("page")
    assert events.select("page", "timers_load").rows() == [("/", "812"), ("/typed", None)]

"""The console's sign-in, and what another site's page can do in a real browser."""

import re
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from askew.runtime.settings import CONSOLE, PORT_COUNT, PROCESSES, address_of
from askew.runtime.tokens import digest
from askew_console.sign_in import _signer
from tests.support.browser import OtherSite, running_browser
from tests.support.security import NAME, bearer, only_settings
from tests.support.stack import Stack

OPEN = {"/assets/<digest>/<name>", "/sign-in", "/sign-out"}


@pytest.fixture(scope="module")
def browser():
    with running_browser() as browser:
        yield browser


def sign_in(https, locked, token, **form):
    url = locked.console_url
    return https.post(f"{url}/sign-in", data={"token": token, **form}, headers={"Origin": url})


def test_another_site_may_link_to_a_page_and_not_load_it(locked, keys, https):
    def status(site, destination, **more):
        headers = bearer(keys.tokens["read"]) | {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination} | more
        return https.get(f"{locked.console_url}/metrics", headers=headers).status_code

    assert {status("cross-site", "document"), status("none", "document"), status("same-origin", "empty")} == {200}
    assert {status(site, kind) for site in ("cross-site", "same-site") for kind in ("image", "iframe")} == {403}
    assert status("cross-site", "document", **{"Sec-Purpose": "prefetch"}) == 403


def test_every_page_needs_read_and_every_action_needs_admin(locked, keys, https):
    rules = [rule for rule in locked.servicers[CONSOLE].url_map.iter_rules() if rule.rule not in OPEN]
    assert {"/metrics", "/resend"} < {rule.rule for rule in rules}
    for role, token in (keys.tokens | {"none": ""}).items():
        for by_cookie in (False, True):
            https.cookies.clear()
            if by_cookie:
                sign_in(https, locked, token)
            headers = {"Origin": locked.console_url} | ({} if by_cookie else bearer(token))
            for rule in rules:
                path = re.sub(r"<.*?>", "1", re.sub(r"<any\((\w+).*?>", r"\1", rule.rule))
                method = "POST" if "POST" in rule.methods else "GET"
                status = https.request(method, locked.console_url + path, headers=headers).status_code
                if role in ("admin", "service") or (role, method) == ("read", "GET"):
                    assert status not in (401, 403, 500), (role, path)
                else:
                    assert status == (401 if role == "none" or (role, by_cookie) == ("write", True) else 403), path
    https.cookies.clear()
    assert https.get(f"{locked.console_url}/ready").status_code == 204


def test_the_cookie_is_guarded_holds_no_token_and_ends(locked, keys, https, monkeypatch):
    def status_with(value):
        https.cookies.clear()
        return https.get(f"{locked.console_url}/health", headers={"Cookie": f"{name}={value}"}).status_code

    reply = sign_in(https, locked, keys.tokens["admin"], back="//other.test")
    pair, *attributes = reply.headers["Set-Cookie"].split("; ")
    name, value = pair.split("=")
    assert {"HttpOnly", "Secure", "SameSite=Lax"} < set(attributes)
    assert (reply.headers["Location"], keys.tokens["admin"][-20:] in value, status_with(value)) == ("/", False, 200)
    unfit = [_signer(digest(token)).sign("session").decode() for token in (keys.tokens["write"], "withdrawn")]
    assert {status_with(one) for one in (*unfit, value[:-5], "session", "", keys.tokens["admin"])} == {401}
    monkeypatch.setattr("itsdangerous.timed.time", SimpleNamespace(time=lambda: time.time() + 8 * 24 * 3600))
    assert status_with(value) == 401
    foreign = {"data": {"token": keys.tokens["admin"]}, "headers": {"Origin": "https://other.test"}}
    assert https.post(f"{locked.console_url}/sign-in", **foreign).status_code == 403


def test_a_person_signs_in_sees_acts_and_signs_out(browser, keys, tmp_path):
    with only_settings(**keys.token_settings, **keys.tls_settings), Stack(tmp_path) as stack:
        stack.start("alerter", CONSOLE)
        url = f"https://{NAME}:{address_of(CONSOLE, stack.address).rpartition(':')[2]}/silences"
        # The test's authority is not among the browser's.
        with browser.new_context(ignore_https_errors=True) as context:
            page = context.new_page()

            def enter(token):
                page.get_by_label("Token").fill(token)
                page.get_by_role("button", name="Sign in").click()

            page.goto(url)
            enter("wrong")
            expect(page.get_by_role("alert")).to_contain_text("not known")
            enter(keys.tokens["read"])
            expect(page.locator("main [id^=open-]").first).to_be_disabled()
            assert (page.url, page.evaluate("document.cookie")) == (url, "")
            page.get_by_role("button", name="Preferences").click()
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_label("Token")).to_be_visible()
            page.goto(url)
            enter(keys.tokens["admin"])
            page.locator("main [id^=open-]").first.click()
            page.locator("[name=monitor]").fill("cpu")
            page.locator("form:popover-open .primary").click()
            expect(page.locator(".toast")).to_contain_text("Silenced")
            context.clear_cookies()
            expect(page.get_by_label("Token")).to_be_visible()


# Gives what the page could read. Each request would store a row or a silence if it came from a program.
SEND = """async ([base, requests]) => {
  const read = [];
  for (const [path, type, body] of requests) {
    for (const mode of ["cors", "no-cors"]) {
      const options = body ? {method: "POST", headers: {"Content-Type": type}, body} : {};
      const reply = await fetch(base + path, {mode, ...options}).catch(() => null);
      if (reply?.ok) read.push(base + path);
    }
  }
  return read;
}"""
FORM = """([action, name, value, enctype]) => new Promise((done) => {
  const make = (tag, properties, parent) => parent.appendChild(Object.assign(document.createElement(tag), properties));
  const frame = make("iframe", {name: `frame${window.length}`}, document.body);
  const form = make("form", {action, enctype, method: "post", target: frame.name}, document.body);
  make("input", {name, value}, form);
  const others = enctype === "text/plain" ? [] : [["lasts", "1h"], ["id", "a2"]];
  for (const [name, value] of others) make("input", {name, value}, form);
  frame.onload = done;
  form.submit();
})"""
URLENCODED = "application/x-www-form-urlencoded"
REQUESTS = [
    ("/v1/samples", "application/json", '{"metric": "planted", "value": 1}'),
    ("/v1/events/planted", "application/json", '{"user": "u1"}'),
    ("/silences", URLENCODED, "monitor=*&lasts=1h&id=a1"),
    ("/askew.v1.IngestService/GetIngestStatus", "application/grpc", "\0" * 5),
    ("/metrics", "", ""),
    ("/", "", ""),
]


def test_a_web_page_can_neither_drive_nor_read_an_install_that_has_no_settings(browser, tmp_path, https):
    site = OtherSite()
    with only_settings(), Stack(tmp_path) as stack, site.running(), browser.new_context() as context:
        stack.start(*PROCESSES)
        host, first = stack.address.split(":")
        ports, page = range(int(first), int(first) + PORT_COUNT), context.new_page()
        # From another site, and from another port of this machine, which browsers count as the same site.
        for home in (site.url.replace(host, "other.test"), site.url):
            page.goto(home)
            for base in (f"http://{host}:{port}" for port in ports):
                assert page.evaluate(SEND, [base, REQUESTS]) == []
                page.evaluate(FORM, [f"{base}/silences", "monitor", "*", URLENCODED])
                page.evaluate(
                    FORM, [f"{base}/v1/samples", '{"metric": "planted", "value": 1, "a": "', '"}', "text/plain"]
                )
        # After DNS rebinding, the page's own origin leads to the install. Only the HTTP ports give a page to run in.
        for port in ports[-2:]:
            page.goto(f"http://rebound.test:{port}/page")
            assert page.evaluate(SEND, ["", REQUESTS]) == []
        status = stack.ingest_status()
        assert (status.series_count, dict(status.events), stack.client.silences()) == (0, {}, [])

        console = f"http://{host}:{ports[-1]}"
        page.goto(console)
        assert "/silences" in page.evaluate(SEND, ["", REQUESTS])
        for path, kind, body in REQUESTS[:2]:
            assert https.post(
                f"http://{host}:{ports[-2]}{path}", headers={"Content-Type": kind}, content=body
            ).is_success

"""Whatever a reader asks of running services, and whatever a browser sends to the console."""

import html
import re
from importlib import import_module
from urllib.parse import parse_qsl, urlsplit

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from askew.runtime.roles import NEEDED
from askew.runtime.settings import CONSOLE, PROCESSES, SERVICES
from askew.runtime.tokens import Role
from tests.support.fuzzing import CHANCE, TEXTS, altered, fuzz
from tests.support.stack import Stack, Story, eventually

WORDS = [*TEXTS, "-1", "0", "1", "9" * 30, "2147483648", "1e999", "nan", "²", "100y", "1ms", "a=b", "../..", "%ff"]
WORDS += ["0001-01-01T00:00Z", "9999-12-31T23:59Z", "Pacific/Apia", "cpu", "web-a"]
PARAMETERS = [
    "page",
    "q",
    "with",
    "view",
    "monitor",
    "name",
    "did",
    "live",
    "l.host",
    "l.",
    "zone",
    "last",
    "read_in",
    "from",
    "to",
]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("readers")) as stack:
        story = stack.story = Story()
        story.train(stack.start(*PROCESSES))
        story.play(stack, 400, 470)
        stack.client.write_events("logins", {"timestamp": story.time(400), "user": "a"})
        stack.incident = eventually(lambda: list(stack.client.alerts("all")))[0].incident
        yield stack


@pytest.fixture(scope="module")
def calls(stack):
    """Each method that a read token may call and that ends by itself, with a request that it can answer."""
    labels, start, end = {"host": "web-b"}, stack.story.time(400), stack.story.time(470)
    sound = {"monitor": "cpu", "metric": "cpu_usage", "stream": "logins", "labels": labels, "start": start, "end": end}
    own = {
        "Score": {"time": end, "drivers": {"openCount": {"values": [1, 2]}}, "value": 1},
        "DrawGroups": {"groups": [{"labels": labels}], "stretches": 9, "explain": True},
        "ListAlerts": {"match": {"names": ["cpu"], "labels": labels}},
        "RankGroups": {"most": 2},
        "Forecast": {"horizon": 3, "probability": 0.9},
        "FetchVersion": {"version": 1},
        "GetJob": {"id": 1},
        "GetAlert": {"id": stack.incident},
    }
    found = []
    for name in SERVICES:
        (service,) = import_module(f"askew.v1.{name}_pb2").DESCRIPTOR.services_by_name.values()
        for method in service.methods:
            if NEEDED.get(path := f"/{service.full_name}/{method.name}") is Role.READ and "Watch" not in path:
                given = {key: one for key, one in sound.items() if key in method.input_type.fields_by_name}
                request = GetMessageClass(method.input_type)(**given | own.get(method.name, {}))
                call = stack.link.peers[name].channel.unary_stream(path)
                list(call(request.SerializeToString(), timeout=120))
                found += [(call, request)] * len(method.input_type.fields)
    return found


@fuzz(150, chance=CHANCE)
def test_requests_that_read(calls, chance):
    call, sound = chance.choice(calls)
    try:
        list(call((request := altered(sound, chance)).SerializeToString(), timeout=120))
    except grpc.RpcError as error:
        code = error.code().name
    else:
        return
    assert code in ("INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"), (type(request), request)


@pytest.fixture(scope="module")
def browser(stack):
    client = stack.servicers[CONSOLE].test_client(use_cookies=False)
    client.environ_base["HTTP_SEC_FETCH_SITE"] = "same-origin"
    return client


@pytest.fixture(scope="module")
def targets(stack, browser):
    """The pages, and the forms on them but for those that start long work, each with the values that it sends."""
    pages = ["/", "/incidents", f"/incidents/{stack.incident}", f"/incidents/{stack.incident}/timers", "/silences"]
    pages += ["/monitors", "/monitors/cpu", "/monitors/cpu/versions", "/monitors/cpu/chart?l.host=web-b", "/metrics"]
    pages += ["/data", "/data/metric?name=cpu_usage", "/data/stream?name=logins", "/health"]
    found = [("GET", urlsplit(page).path, dict(parse_qsl(urlsplit(page).query))) for page in pages]
    text = "".join(browser.get(page).text for page in pages)
    for path, form in re.findall(r'<form[^>]* action="(/[^"]*)"(.*?)</form>', text, re.DOTALL):
        values = dict.fromkeys(re.findall(r' name="(.*?)"', form), "1h")
        values |= {key: html.unescape(value) for key, value in re.findall(r'name="([^"]*)" value="(.*?)"', form)}
        found += [("POST", html.unescape(path), values)] * ("train" not in path)
    assert {"/silences", f"/incidents/{stack.incident}/acknowledge"} <= {
        path for how, path, _ in found if how == "POST"
    }
    return [*found, ("POST", "/sign-in", {"token": "", "back": "/"})]


@fuzz(80, chance=CHANCE)
def test_the_consoles_parameters_forms_and_cookies(browser, targets, chance):
    method, path, values = chance.choice(targets)
    names = PARAMETERS if method == "GET" else [*values, "note"]
    values = values | {name: chance.choice(WORDS) for name in chance.choices(names, k=chance.randint(1, 3))}
    cookie = f"askew_name={chance.choice(['%00', '%ed%a0%80', 'a' * 999, '%', chr(255)])}; askew_session=a.b.c"
    where = "query_string" if method == "GET" else "data"
    reply = browser.open(path, method=method, headers={"Cookie": cookie}, **{where: values})
    assert reply.status_code < 500, (method, path, values)
    assert "fault of its own" not in reply.text, (method, path, values)

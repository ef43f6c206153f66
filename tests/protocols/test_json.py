"""The HTTP port's guards, and JSON."""

import gzip
import json
import random
import re
import shlex
import socket
import subprocess

import polars as pl
import pytest

from askew.errors import InvalidInput
from askew.runtime.migrations import DamagedStore
from askew.runtime.settings import http_address, split_address
from askew_ingest import writer
from askew_ingest.protocols import json_rows
from askew_ingest.protocols.json_rows import read_rows, readable_json
from tests.support.processes import ROOT

JSON = {"Content-Type": "application/json"}
ROW = {"timestamp": "2026-03-02T09:00:00Z", "metric": "cpu", "value": 1.5, "host": "a"}


def events(stack, stream):
    return pl.concat(stack.client.read_events(stream))


def test_the_manuals_curl_commands_store_their_rows(stack, http):
    commands = re.findall(r"^curl (?:.*\\\n)*.*", (ROOT / "docs/sources.md").read_text(), re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        words = shlex.split(command.replace("\\\n", "").replace("127.0.0.1:7704", http_address(stack.address)))
        done = subprocess.run([*words, "--noproxy", "*"], capture_output=True, check=True)
        assert json.loads(done.stdout) == {"stored": 1, "repeated": 0, "refusals": []}


def test_samples_are_stored_once_in_every_form_and_survive_a_restart(stack, http):
    rows = [ROW, ROW | {"host": 7.0, "value": 2, "rack": {"row": True}}]
    assert http.post("/v1/samples", json=rows).json() == {"stored": 2, "repeated": 0, "refusals": []}
    stack.restart("ingest")
    lines = "\ufeff" + "\r\n".join(json.dumps(row | {"timestamp": 1772442000}) for row in rows)
    again = http.post("/v1/samples", content=gzip.compress(lines.encode()), headers=JSON | {"Content-Encoding": "gzip"})
    assert again.json()["repeated"] == 2
    stored = stack.samples("cpu").sort("value").select("value", "host", "rack_row")
    assert stored.fill_null("").rows() == [(1.5, "a", ""), (2.0, "7", "true")]


@pytest.mark.parametrize(
    "text",
    [
        '{"a":1}\n{"a":{"b":[2]}}\n',
        '[\n{"a":1},\n{"a":{"b":[2]}}\n]',
        '[{"a":1}]\n{"a":\n{"b":[2]}}',
        '{"a":1} \n{"a_b":"[2]"}',
    ],
)
def test_lines_that_begin_with_a_brace_need_not_be_rows(text):
    assert read_rows(text.encode()) == [{"a": 1}, {"a_b": "[2]"}]


@pytest.mark.parametrize("text", ['{"a":[{}\n{}]}', '{"a":1},{"a":2}\n{"a":3}', '{"a":1}\n{"a":2}]'])
def test_lines_are_not_mended_into_json(text):
    with pytest.raises(InvalidInput, match="not JSON"):
        read_rows(text.encode())


@pytest.mark.parametrize("body", [b'{"a_b":1}', b'{"a":{"b":1}}\n', b' [{"a_b":1}]', b'\xef\xbb\xbf[{"a":{"b":1}}]'])
def test_usual_bodies_need_only_the_quick_parser(body, monkeypatch):
    monkeypatch.delattr("askew_ingest.protocols.json_rows._read_leniently")
    assert read_rows(body) == [{"a_b": 1}]


def test_both_parsers_give_the_same_rows_and_faults(monkeypatch):
    chance = random.Random(3)
    values = [b"-0", b"-0.0", b"1E2", b"1e999", b"5e-324", b"1e-999", b"0.1000000000000000055511", b"01", b"1.", b"NaN"]
    values += [b"%d" % number for number in (2**63, 2**64, -(2**63) - 1, 10**400)] + [b"9" * 5000, b"true", b"null"]
    values += [rb'"\ud800"', rb'"\ud83d\ude00"', rb'"\u0000\/"', b'"\t"', b'"\xed\xa0\x80"', b"[1.0,{}]", b'{"b":2}']
    forms = [b"%s\n%s", b"%s%s", b" [%s,%s]", b"[%s,%s,]", b"%s,%s", b"\xef\xbb\xbf%s\r\n%s", b"[%s] %s", b"%s\x0c%s 1"]

    def row():
        pairs = ((chance.choice([b"a", b"a_b", b""]), chance.choice(values)) for _ in range(chance.randrange(3)))
        return b"{%s}" % b",".join(b'"%s":%s' % pair for pair in pairs)

    def outcome(body):
        try:
            with readable_json():
                return repr(read_rows(body))
        except InvalidInput as error:
            return str(error)

    bodies = [b"", b" ", b"[]", *(chance.choice(forms) % (row(), row()) for _ in range(3000))]
    quick = list(map(outcome, bodies))
    monkeypatch.setattr(json_rows, "_MOST_OBJECTS", -1)
    assert quick == list(map(outcome, bodies))


def test_labels_that_python_holds_equal_are_told_apart(stack, http):
    rows = [ROW | {"host": host} for host in (1, True, 1.0, "1", 0, False)]
    assert http.post("/v1/samples", json=rows).json() == {"stored": 4, "repeated": 2, "refusals": []}
    assert sorted(stack.samples("cpu")["host"]) == ["0", "1", "false", "true"]


def test_a_bad_row_is_named_and_the_others_are_kept(http):
    faults = [{"value": None}, {"value": 10**400}, {"timestamp": "2149-01-01T00:00:00Z"}, {"timestamp": None}]
    reply = http.post("/v1/samples", json=[ROW, *(ROW | fault for fault in [*faults, {"metric": ""}, {"value": 9}])])
    assert (reply.status_code, reply.json()["stored"]) == (422, 1)
    assert {one["reason"]: one["rows"] for one in reply.json()["refusals"]} == {
        "not_finite": [1, 2],
        "future_time": [3],
        "invalid_time": [4],
        "invalid_series": [5],
        "conflict": [6],
    }


def test_events_get_the_fields_that_the_python_client_gives_them(stack, http):
    row = {"timestamp": ROW["timestamp"], "id": 2**60 + 1, "n": 7.0, "ok": True, "timers": {"dns": 3}, "tags": ["é"]}
    for stored in (1, 0):
        assert http.post("/v1/events/büro?key=id", json=row).json()["stored"] == stored
    stack.client.write_events("same", pl.DataFrame([row]))
    assert events(stack, "büro").to_dicts() == events(stack, "same").to_dicts()


def test_options_reach_the_write(stack, http):
    local = {"timestamp": "2026-03-02 10:00", "n": 1}
    for stored in (1, 0):
        reply = http.post("/v1/events/jobs?request_id=r1&timezone=Europe/Berlin&backfill", json=local)
        assert reply.json()["stored"] == stored
    assert events(stack, "jobs")["timestamp"].dt.hour().to_list() == [9]
    assert "closes no windows" in http.post("/v1/samples?backfill=true&complete_until=2026-03-03", json=ROW).text
    assert "Did you mean 'backfill'" in http.post("/v1/samples?backfil=true", json=ROW).text


def test_a_faulty_body_is_refused_with_its_cause(stack, http):
    cases = [
        (b'{"metric": "cpu",', 400, "line 1 column 18"),
        (b"[1]", 400, "Row 0 is not a JSON object"),
        (b'{"metric": "cpu", "value": "high"}', 400, "not a JSON number"),
        (b'{"metric": "cpu", "value": 1, "timestamp": "soon"}', 400, "'soon'"),
        (b'{"metric": "cpu", "value": 1, "timestamp": [1]}', 400, "timestamp"),
        (b'{"metric": "cpu", "value": 1, "timestamp": "03/04/2026"}', 400, "row 0, '03/04/2026' may have the day or"),
        (b'{"metric": "cpu", "value": 1, "timestamp": "03/04/2026"}', 400, "month first. Write times like"),
        (b'{"metric": "cpu", "value": 1, "time": "2026-03-02T09:00:00Z"}', 400, "'time' holds a time"),
        (b'{"metric": "cpu", "value": 1, "Timestamp": 1772442000}', 400, "'Timestamp' holds a time"),
        (b'{"metric": "cpu", "value": 1, "timestamp": {"$date": 1772442000000}}', 400, "holds a time"),
        (b'{"a_b": 1, "a": {"b": 2}}', 400, "two fields named 'a_b'"),
        (b'{"metric": "\xff"}', 400, "not UTF-8"),
        (b'{"metric": "\\ud800"}', 400, "not UTF-8"),
        (b'{"host": "\\ud800"}', 400, "not UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b"{}" * 100_001, 413, "100,000 rows"),
        (b" " * ((16 << 20) + 1), 413, "16,777,216 bytes"),
    ]
    for body, status, cause in cases:
        reply = http.post("/v1/samples", content=body, headers=JSON)
        assert (reply.status_code, cause in reply.json()["message"]) == (status, True), reply.text
    sparse = [{f"field{number}": 1} for number in range(3000)]
    assert http.post("/v1/events/wide", json=sparse).status_code == 413
    assert stack.ingest_status().series_count == 0


def test_limits_hold_after_decompression_and_before_the_body_is_read(stack, http):
    zipped = JSON | {"Content-Encoding": "gzip"}
    reply = http.post("/v1/samples", content=gzip.compress(b" " * (17 << 20), 1), headers=zipped)
    assert (reply.status_code, "after decompression" in reply.text) == (413, True)
    assert http.post("/v1/samples", content=gzip.compress(b"{}")[:-4], headers=zipped).status_code == 400
    assert http.post("/v1/samples", content=b"{}", headers=JSON | {"Content-Encoding": "br"}).status_code == 415
    with socket.create_connection(split_address(http_address(stack.address)), 10) as connection:
        connection.sendall(b"POST /v1/samples HTTP/1.1\r\nHost: askew\r\nContent-Length: 70000000\r\n\r\n")
        assert b" 413 " in connection.recv(100)


def test_a_web_page_cannot_write(stack, http):
    for origin in ("https://example.com", "null", str(http.base_url)):
        assert http.post("/v1/samples", json=ROW, headers={"Origin": origin}).status_code == 403
    preflight = http.options("/v1/samples", headers={"Origin": "https://example.com"})
    assert "access-control-allow-origin" not in preflight.headers
    # All that a form can send.
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        assert http.post("/v1/samples", content=json.dumps(ROW), headers={"Content-Type": kind}).status_code == 415
    assert (http.get("/v1/samples").status_code, http.get("/").status_code) == (405, 404)
    assert stack.ingest_status().series_count == 0


def test_overload_asks_for_a_retry(http, monkeypatch):
    monkeypatch.setattr(writer, "MOST_WAITING_ROWS", 0)
    assert http.post("/v1/samples", json=ROW).status_code == 503


def test_a_taken_port_is_named(stack):
    address = http_address(stack.address)
    with socket.create_server(split_address(address)), pytest.raises(InvalidInput, match=f"listen on {address}"):
        stack.start("ingest")


def test_an_event_whose_time_has_another_name_does_not_get_that_of_its_arrival(http):
    assert "holds a time" in http.post("/v1/events/jobs", json={"@timestamp": ROW["timestamp"]}).text
    assert http.post("/v1/events/jobs", json={"time": 0.25}).json()["stored"] == 1


@pytest.mark.parametrize("until", ["2026-03-02T11:00:00+01:00", "2026-03-02T11:00+0100", "2026-03-02 10:00"])
def test_the_plus_of_an_offset_needs_no_escape(http, until):
    assert http.post(f"/v1/samples?complete_until={until}", json=ROW).status_code == 200


def test_a_damaged_store_asks_the_sender_to_keep_its_rows(stack, http, monkeypatch):
    def damaged(write):
        raise DamagedStore("log.db", "malformed")

    monkeypatch.setattr(stack.servicers["ingest"].writer, "write", damaged)
    for path in ("/v1/samples", "/v1/events/logins"):
        reply = http.post(path, json=ROW)
        assert (reply.status_code, "log.db is damaged" in reply.text) == (503, True)

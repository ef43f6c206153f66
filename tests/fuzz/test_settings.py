"""Settings, a backup's manifest, and what a Prometheus server may answer."""

import json
import os
from unittest.mock import patch

import httpx
import pytest
from hypothesis import strategies as st

from askew.data.secrets import SECRETS_FILE
from askew.data.time import SECOND
from askew.errors import InvalidInput
from askew.runtime.backups import _manifest_of
from askew.runtime.settings import SERVICES
from askew.runtime.tokens import Tokens
from askew.sources import bookmarks
from askew.sources.backfill import Backfill
from askew.sources.prometheus import Prometheus
from askew_ingest.protocols.beacons import beacons_by_key
from tests.support.fuzzing import CHANCE, TEXTS, damaged, fuzz
from tests.support.stack import Stack

PIECES = ["null", "[]", "{}", "1", "1e999", "9" * 5000, "\\ud800", "[" * 10_000]
ODD = [None, True, 1, -1.5, 10**400, [], {}, [1, "a"], [[]], {"a": 1}, "\ud800", "[", "1e999", "NaN", *TEXTS]
BEACONS = {"s": {"key": "abcdefgh", "origins": ["https://a.test"], "fields": ["a"], "per_second": 5}}
MANIFEST = {
    "format": 1,
    "taken": "2026",
    "files": [{"name": f"{one}/a.db", "size": 1, "sha256": ""} for one in SERVICES],
}
SECONDS = 1_772_442_000
SETTINGS = {"global": {"external_labels": {"a": "b"}}, "remote_write": [{"write_relabel_configs": [{"action": "x"}]}]}
REPLIES = {
    "config": {"yaml": json.dumps(SETTINGS)},
    "values": ["cpu"],
    "query": {"result": [{"metric": {"__name__": "cpu", "host": "a"}, "values": [[SECONDS, "1"]], "histograms": []}]},
}


def reshaped(value, chance):
    """Copy some JSON, with another kind of value in one place."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
        return chance.choice(ODD)
    copy, place = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[place] = reshaped(value[place], chance)
    return copy


def nearly(sound):
    return damaged([json.dumps(sound)], PIECES) | CHANCE.map(lambda chance: json.dumps(reshaped(sound, chance)))


def success(data):
    return {"status": "success", "data": data, "warnings": ["a"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


@fuzz(100, text=nearly(BEACONS))
def test_beacons(text):
    beacons_by_key(None, text)


@fuzz(100, text=nearly(MANIFEST))
def test_manifests(folder, text):
    (folder / "manifest.json").write_text(text)
    _manifest_of(folder)


@fuzz(
    60, data=damaged([b"# a\nexport ASKEW_SERVICE_TOKENS='%s'\nASKEW_READ_TOKENS_FILE=\n" % (b"a" * 32)], [b"\0", b"="])
)
def test_the_secrets_file(folder, data):
    (folder / "secrets").write_bytes(data)
    with patch.dict(os.environ, {SECRETS_FILE: str(folder / "secrets")}):
        Tokens()


@pytest.fixture(scope="module")
def backfill(folder):
    def run(**replies):
        """The replies come from memory, and nothing is dialled."""

        def answer(request):
            path = request.url.path.rpartition("/")[2]
            return httpx.Response(200, text=replies.get(path, json.dumps(success(REPLIES[path]))))

        prometheus._http = httpx.Client(base_url=prometheus.url, transport=httpx.MockTransport(answer))
        copying = Backfill(stack.client, prometheus, {})
        list(copying.run({"*": (SECONDS - 60) * SECOND}, SECONDS * SECOND))
        return copying

    (prometheus := Prometheus("http://prometheus.test")).close()
    with Stack(folder) as stack, patch.object(bookmarks, "cache_home", lambda: folder):
        stack.start("ingest")
        copied = run()
        assert (copied.tally.stored, copied.added_labels, copied.may_relabel) == (1, {"a": "b"}, True)
        yield run


@fuzz(
    150,
    reply=st.one_of(
        *(st.tuples(st.just(path), nearly(success(data))) for path, data in REPLIES.items()),
        nearly(SETTINGS).map(lambda text: ("config", json.dumps(success({"yaml": text[:2000]})))),
    ),
)
def test_prometheus_replies(backfill, reply):
    backfill(**dict([reply]))


def test_settings_that_cannot_be_read_are_not_taken_for_none(backfill):
    with pytest.raises(InvalidInput, match="external labels are unknown"):
        backfill(config=json.dumps(success({"yaml": "["})))

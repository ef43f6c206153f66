import json
import sys

import pytest

from askew.errors import InvalidInput
from askew_ingest.kafka.settings import read_settings

SOUND = {"brokers": "127.0.0.1:1", "topics": {"t": {}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"topic": {}}, "no key 'topic'. Did you mean 'topics'"),
        ({"topics": ["t"]}, "`topics` must be an object"),
        ({"topics": {}}, "not empty"),
        ({"topics": {"^logs.*": {}}}, "patterns are not taken"),
        ({"topics": {"t": "events"}}, "topic t: it must be a JSON object"),
        ({"topics": {"t": {"key": "id"}}}, "are for events"),
        ({"topics": {"t": {"fields": [1]}}}, "must be text"),
        ({"topics": {"t": {"timezone": "Berlin"}}}, "no time zone"),
        ({"backfill_after": "soon"}, "not a duration"),
        ({"options": {"enable.auto.offset.store": True}}, "Askew sets enable.auto.offset.store itself"),
        ({"options": {"sasl.password": "${NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE is not set"),
        ({"options": {"debug": ["all"]}}, "must be text"),
    ],
)
def test_a_fault_is_named(change, message):
    with pytest.raises(InvalidInput, match=f"^ASKEW_KAFKA: .*{message}"):
        read_settings(json.dumps(SOUND | change))


def test_secrets_come_from_the_environment_and_are_never_shown(monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", 'hush"hush')
    settings = read_settings(json.dumps(SOUND | {"options": {"sasl.password": "${KAFKA_PASSWORD}"}}))
    assert settings.options["sasl.password"] == 'hush"hush'
    assert "hush" not in repr(settings) + settings.without_secrets('Bad password hush"hush')
    with pytest.raises(InvalidInput, match="must be JSON") as error:
        read_settings('{"options": {"sasl.password": "hush"')
    assert "hush" not in str(error.value)


def test_an_option_that_librdkafka_refuses_stops_the_start(stack):
    with pytest.raises(InvalidInput, match=r'librdkafka refuses .*"sasl\.pasword"') as error:
        stack.start("ingest", kafka=json.dumps(SOUND | {"options": {"sasl.pasword": "hush"}}))
    assert "hush" not in str(error.value)


def test_the_missing_extra_is_named(stack, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(InvalidInput, match=r"askew\[kafka\]"):
        stack.start("ingest", kafka=json.dumps(SOUND))

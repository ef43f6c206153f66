"""What is refused before anything listens or dials. Nothing here opens a socket."""

import stat

import pytest

from askew.data.secrets import secret
from askew.errors import InvalidInput
from askew.runtime.security import Credentials, Gate
from askew.runtime.settings import Settings
from askew.runtime.tokens import Role, Tokens
from askew.specs.variables import expand_variables
from tests.support.processes import askew
from tests.support.security import Keys, only_settings

ANYWHERE, LOCAL = "0.0.0.0:1", "127.0.0.1:1"
ONE, TWO, THREE = "a" * 32, "b" * 32, "c" * 32


def refusal(work, *arguments, **settings):
    with only_settings(**settings), pytest.raises(InvalidInput) as caught:
        work(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("listen", [ANYWHERE, "[::]:1", "127.0.0.1.test:1", "localhost.test:1"])
def test_beyond_loopback_needs_credentials_and_a_decision_on_tls(keys, listen):
    for settings in ({}, {"ASKEW_TLS": "off"}, keys.tls_settings):
        assert "askew tokens" in refusal(Gate, listen, **settings)
    assert "ASKEW_TLS=off" in refusal(Gate, listen, **keys.token_settings)
    mutual = {name: value for name, value in keys.settings.items() if "TOKENS" not in name}
    for settings in (keys.token_settings | {"ASKEW_TLS": "off"}, keys.token_settings | keys.tls_settings, mutual):
        with only_settings(**settings):
            assert Gate(listen)


@pytest.mark.parametrize("address", [LOCAL, "localhost:1", "[::1]:1"])
def test_loopback_needs_nothing(address):
    with only_settings():
        assert (bool(Gate(address).tokens), Gate(address).tls) == (False, None)
        Credentials.of_user(ONE).require_safe(address)


def test_a_client_keeps_its_token_off_an_open_network_unless_told():
    for address in ("box.test:1", f"{LOCAL},{ANYWHERE}"):
        assert "in the clear" in refusal(lambda at: Credentials.of_user(ONE).require_safe(at), address)
    for mode in ("on", "off"):
        with only_settings(ASKEW_TLS=mode):
            Credentials.of_user(ONE).require_safe("box.test:1")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ASKEW_ADMIN_TOKENS": "hunter2"}, "ASKEW_ADMIN_TOKENS: a token must be 32"),
        ({"ASKEW_ADMIN_TOKENS": f"{ONE},hunter2"}, "must be 32"),
        ({"ASKEW_ADMIN_TOKENS": " , "}, "must be 32"),
        ({"ASKEW_ADMIN_TOKENS": "hunter2é" * 5}, "must be 32"),
        ({"ASKEW_ADMIN_TOKENS": ONE}, "Set ASKEW_SERVICE_TOKENS too"),
        ({"ASKEW_READ_TOKENS": ONE, "ASKEW_SERVICE_TOKENS": ONE}, "in both ASKEW_READ_TOKENS and"),
        ({"ASKEW_ADMIN_TOKENS_FILE": "hunter2"}, "ASKEW_ADMIN_TOKENS_FILE names. No such file"),
        ({"ASKEW_ADMIN_TOKENS_FILE": "/dev/null"}, "is empty"),
        ({"ASKEW_ADMIN_TOKENS": ONE, "ASKEW_ADMIN_TOKENS_FILE": "hunter2"}, "Unset one"),
        ({"ASKEW_SECRETS_FILE": "hunter2"}, "ASKEW_SECRETS_FILE names"),
        ({"ASKEW_SECRETS_FILE": __file__}, "Line 1 of"),
        ({"ASKEW_TLS": "hunter2"}, "on or off"),
        ({"ASKEW_TLS": "on"}, "set ASKEW_TLS_CERT_FILE"),
        ({"ASKEW_TLS": "off", "ASKEW_TLS_NAME": "a"}, "and yet ASKEW_TLS_NAME"),
        ({"ASKEW_TLS_KEY_FILE": "hunter2"}, "Set both"),
        ({"ASKEW_TLS_CA_FILE": __file__}, "holds no PEM certificate"),
        ({"ASKEW_TLS_CERT_FILE": __file__, "ASKEW_TLS_KEY_FILE": __file__}, "and its own key"),
        ({"ASKEW_TLS_CERT_FILE": __file__, "ASKEW_TLS_KEY_FILE": "hunter2"}, "ASKEW_TLS_KEY_FILE names"),
    ],
)
def test_a_wrong_setting_is_named_and_never_shown_or_ignored(settings, words):
    message = refusal(Gate, LOCAL, **settings)
    assert (words in message, "hunter2" in message, ONE in message) == (True, False, False), message


def test_services_that_would_not_trust_each_other_do_not_start(keys, tmp_path):
    def check():
        Gate(LOCAL).tls.require_self_trust("127.0.0.1")

    other = str(Keys(tmp_path).tls.ca)
    assert "mismatch" in refusal(check, **keys.settings | {"ASKEW_TLS_NAME": ""})
    assert "Set ASKEW_TLS_CA_FILE" in refusal(check, **keys.settings | {"ASKEW_TLS_CA_FILE": other})
    assert "one for clients" in refusal(check, **keys.settings | {"ASKEW_TLS_CLIENT_CA_FILE": other})


def test_every_token_of_a_role_is_taken_and_the_first_is_sent():
    with only_settings(ASKEW_SERVICE_TOKENS=f"{ONE}, {TWO}\n", ASKEW_TOKEN=THREE):
        assert [Tokens().role_of(token) for token in (ONE, TWO, THREE, ONE[1:], "")] == [Role.SERVICE] * 2 + [None] * 3
        assert (Credentials.of_service().token, Credentials.of_user().token) == (ONE, THREE)
        assert THREE not in repr(Credentials.of_user())


def test_secrets_come_from_files(tmp_path):
    (tmp_path / "one").write_text("from a file\n")
    (tmp_path / "all").write_text(f"# Ours\nA=1\r\n\nexport B='x=#y'\nC=3\nASKEW_KAFKA_FILE={tmp_path / 'one'}\n")
    with only_settings(ASKEW_SECRETS_FILE=str(tmp_path / "all"), C="own", D_FILE=str(tmp_path / "one")):
        assert expand_variables("${A} ${B} ${C} ${D}") == "1 x=#y own from a file"
        settings = Settings(folder=tmp_path, listen="")
        assert (settings.kafka, secret("UNSET_HERE"), "from a file" in repr(settings)) == ("from a file", "", False)


def test_the_tokens_command_writes_a_private_file_once(tmp_path):
    said = askew("tokens", tmp_path / "askew.env").stderr
    text = (tmp_path / "askew.env").read_text()
    assert stat.S_IMODE((tmp_path / "askew.env").stat().st_mode) == 0o600
    with only_settings(ASKEW_SECRETS_FILE=str(tmp_path / "askew.env")):
        assert list(Tokens().roles.values()) == list(Role)
        assert Credentials.of_user().token not in said
    assert "exists" in askew("tokens", tmp_path / "askew.env", status=2).stderr
    assert (tmp_path / "askew.env").read_text() == text
    assert set(askew("tokens", "-").stdout.split()).isdisjoint(text.split())

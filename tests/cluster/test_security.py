"""A cluster under tokens and mutual TLS, and the compose profile's NATS and Dask as plain processes."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import dask.config
import distributed
import pytest

from askew import Client, InvalidInput, PermissionDenied
from askew.runtime.ports import LOOPBACK, free_ports
from askew.training.dask_executor import DaskExecutor
from tests.support.backends import Process, await_port, program
from tests.support.compose import compose_file
from tests.support.processes import environment
from tests.support.replicas import ClusterStack, await_partitions
from tests.support.security import Keys, only_settings
from tests.support.stack import Story, eventually

PASSWORD, WORKER_TOKEN = "0a" * 24, "0b" * 24


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")


@pytest.fixture
def profile(keys):
    return compose_file(**keys.token_settings, ASKEW_CLUSTER_PASSWORD=PASSWORD, ASKEW_WORKER_TOKEN=WORKER_TOKEN)


@pytest.fixture
def dask_address(undo, profile, keys):
    services, port = profile["services"], free_ports(1)

    def here(text):
        return (
            text.replace("/keys/", f"{keys.folder}/")
            .replace("dask:8786", f"{LOOPBACK}:8786")
            .replace("8786", str(port))
        )

    def words_of(name):
        return [*map(here, services[name]["entrypoint"] + services[name]["command"])]

    def settings_of(name):
        return {key: here(text) for key, text in services[name]["environment"].items() if key != "ASKEW_TLS"}

    subprocess.run(words_of("dask-key"), check=True, capture_output=True)
    for name, more in (("dask", []), ("dask-worker", ["--no-nanny"])):
        command = [sys.executable, "-m", *words_of(name), "--host", LOOPBACK, *more]
        settings = environment(**settings_of(name), **keys.tls_settings)
        undo.callback(Process(command, keys.folder / "dask.log", env=settings, cwd=keys.folder).stop)
    await_port(port)
    # Dask has read this process's environment already.
    own = {key: text for key, text in settings_of("modeler").items() if key.startswith("DASK_")}
    names = {key.removeprefix("DASK_").lower().replace("__", "."): text for key, text in own.items()}
    undo.enter_context(dask.config.set(names))
    return settings_of("modeler")["ASKEW_DASK_ADDRESS"]


def test_replicas_train_judge_and_hand_over(undo, tmp_path, cluster, keys, profile, dask_address, slack):
    readers = profile["services"]["ingest"]["environment"]["ASKEW_READ_TOKENS"]
    undo.enter_context(only_settings(**keys.settings | {"ASKEW_READ_TOKENS": readers}, ASKEW_DASK_ADDRESS=dask_address))
    one, other = (undo.enter_context(ClusterStack(tmp_path, replace(cluster, shard_groups=1))).start() for _ in "ab")
    await_partitions((one, other), [1, 2])
    story = Story()
    assert story.train(other, slack.url).version == 1
    story.play(one, 400, 470)
    assert "host=web-b" in eventually(lambda: slack.messages)[0]["text"]

    # This replica passes these calls on with its own token, which must not widen what the caller may do.
    reader = undo.enter_context(Client(other.address, token=keys.tokens["read"]))
    assert eventually(lambda: reader.score("cpu", labels={"host": "web-b"})).version == 1
    assert [alert.state for alert in reader.alerts()] == ["firing"]
    for act in (lambda: reader.train("cpu"), lambda: reader.write_samples(story.rows(470, 471))):
        with pytest.raises(PermissionDenied):
            act()

    one.stop("ingest", "modeler", "detector", "alerter")
    story.play(other, 470, 500)
    eventually(lambda: "RESOLVED" in slack.messages[-1]["text"])

    stranger = distributed.Security(
        require_encryption=True,
        tls_ca_file=str(keys.folder / "dask.pem"),
        tls_client_cert=str(keys.tls.cert),
        tls_client_key=str(keys.tls.key),
    )
    with pytest.raises(OSError, match=r"(?i)timed out|tls|ssl|closed"):
        distributed.Client(dask_address, security=stranger, timeout=0.5, set_as_default=False)


def test_dask_beyond_loopback_needs_tls():
    """An executor dials nothing until it is given work."""
    for address in ("tcp://dask.test:8786", "dask.test:8786"):
        with only_settings(), pytest.raises(InvalidInput, match="must be tls://"):
            DaskExecutor(address)


def test_the_profiles_nats_asks_both_clients_and_servers_for_the_password(undo, tmp_path, profile):
    first = free_ports(6)
    # Debian's server is older than this setting.
    text = profile["configs"]["nats.conf"]["content"].replace(", sync_interval: always", "")
    text = re.sub(r"nats-(\d):6222", lambda match: f"{LOOPBACK}:{first + 2 + int(match[1])}", text)
    for node in range(3):
        own = text.replace("port: 6222", f"listen: {LOOPBACK}:{first + 3 + node}").replace("/data", f"data{node}")
        (tmp_path / f"{node}.conf").write_text(own)
        command = [program("nats-server"), "-c", f"{node}.conf", "-n", f"n{node}", "-a", LOOPBACK, "-p", first + node]
        undo.callback(Process(command, tmp_path / "nats.log", cwd=tmp_path).stop)
    eventually(lambda: re.search("new (JetStream cluster )?metadata leader", (tmp_path / "nats.log").read_text()))
    for port in (first, first + 3):
        with socket.create_connection((LOOPBACK, port), 60) as caller, caller.makefile() as lines:
            assert json.loads(lines.readline().removeprefix("INFO"))["auth_required"]

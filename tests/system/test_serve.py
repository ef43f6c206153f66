import signal
import socket
import subprocess

import httpx
import psutil
import pytest

from askew.client import Client
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import PORT_COUNT
from tests.support.processes import askew, environment, running
from tests.support.stack import Stack, Story, eventually


def is_ready(address):
    """Ask from here first, since a process for each try would take the cores from the services that are starting."""
    with Client(address) as client:
        for peer in client.connection.peers.values():
            peer.require_ready()
    return askew("status", "--address", address, status=None).returncode == 0


def serve(stack, *options):
    port = stack.address.rpartition(":")[2]
    return running("serve", "--data", stack.folder / "data", "--port", port, *options, env=environment())


def test_killed_services_come_back_and_nothing_is_lost_or_sent_twice(tmp_path, slack):
    story = Story()
    (tmp_path / "first.yml").write_text("monitors: []")
    with Stack(tmp_path) as stack, serve(stack, "--config", tmp_path / "first.yml") as process:
        eventually(lambda: is_ready(stack.address))
        eventually(lambda: askew("status", "--only", "console", "--address", stack.address, status=None).stdout)
        listening = [
            one.laddr.ip
            for child in psutil.Process(process.pid).children()
            for one in child.net_connections()
            if one.status == "LISTEN"
        ]
        assert [ip.removeprefix("::ffff:") for ip in listening] == [LOOPBACK] * 6
        story.train(stack, slack.url)
        for first, end, messages in ((400, 440, 0), (440, 470, 1), (470, 500, 2)):
            story.play(stack, first, end)
            for child in psutil.Process(process.pid).children():
                # Killed between sending and noting it, the alerter would rightly send again.
                if messages == 0 or "askew_alerter" not in child.cmdline():
                    child.kill()
            eventually(lambda: is_ready(stack.address))
            eventually(lambda messages=messages: len(slack.messages) == messages)
        stack.catch_up()
        assert stack.timeline() == [("opened", "web-b", 1), ("resolved", "web-b", 1)]
        assert (len(stack.samples("cpu_usage")), len(stack.scores()), len(slack.messages)) == (1000, 200, 2)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_serve_leaves_no_child_behind(tmp_path, ending):
    with Stack(tmp_path) as stack, serve(stack) as process:
        eventually(lambda: is_ready(stack.address))
        Story().train(stack)
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert len(descendants) > 4
        process.send_signal(ending)
        assert process.wait(60) == (0 if ending == signal.SIGTERM else -ending)

    def gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(gone, descendants)))


@pytest.mark.parametrize("offset", [2, 4, 5])
def test_a_port_in_use_is_named_before_anything_starts(tmp_path, offset):
    port = free_ports(PORT_COUNT)
    with socket.create_server((LOOPBACK, port + offset)):
        message = askew("serve", "--data", tmp_path / "data", "--port", port, status=2).stderr
    assert f"{LOOPBACK}:{port + offset}: address already in use" in message
    assert not (tmp_path / "data").exists()


def test_a_second_serve_on_the_same_data_stops_with_the_cause(tmp_path):
    port = free_ports(8)
    with running(
        "serve",
        "--only",
        "alerter",
        "--data",
        tmp_path,
        "--port",
        port,
        env=environment(ASKEW_ADDRESS=f"{LOOPBACK}:{port}"),
        stderr=subprocess.DEVNULL,
    ):
        with Client(f"{LOOPBACK}:{port}") as client:
            eventually(lambda: client.connection.peers["alerter"].require_ready() is None)
        assert (
            "Another Askew is using"
            in askew("serve", "--only", "alerter", "--data", tmp_path, "--port", port + 4, status=2).stderr
        )


def test_the_demo_stays_up_with_the_console_on_a_fault_of_its_own():
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with running("demo", "--stay", env=environment(), **pipes) as process:
        url = next(line for line in process.stderr if "The console is at" in line).split()[-1]
        assert "web-b" in httpx.get(url, trust_env=False, timeout=60).text
        eventually(lambda: "host=web-c is" in httpx.get(url, trust_env=False, timeout=60).text)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import pytest

from askew.client import Client
from askew.runtime.ports import LOOPBACK
from askew.runtime.settings import PORT_COUNT, PROCESSES
from askew.runtime.tokens import Unauthenticated
from tests.support.backends import await_port
from tests.support.compose import compose_file
from tests.support.processes import ROOT, STARTUP, askew, environment, running
from tests.support.stack import Story, eventually


def test_the_compose_files_commands_and_health_checks_run_the_story(stack, slack, tmp_path, monkeypatch):
    tokens = dict(line.split("=") for line in askew("tokens", "-").stdout.split())
    every = compose_file(**tokens)["services"]
    services = {name: service for name, service in every.items() if "profiles" not in service}
    for name, replica in every.items():
        if original := services.get(name.removeprefix("more-")):
            assert [replica[key] for key in ("command", "environment")] == [
                original["command"],
                original["environment"],
            ]
    assert [name for name in every.keys() - services.keys() if "ports" in every[name]] == []
    first_port = int(stack.address.rpartition(":")[2])
    monkeypatch.setenv("ASKEW_TOKEN", tokens["ASKEW_ADMIN_TOKENS"])

    def on_this_machine(text, name):
        text = re.sub(r"^(?:\w+(?=:770)|0\.0\.0\.0$)", LOOPBACK, text)
        text = re.sub(r"\b770(\d)$", lambda match: str(first_port + int(match[1])), text)
        return str(tmp_path / f"volume-{name}") if text == "/data" else text

    assert list(services) == list(PROCESSES)
    assert json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]) == ["askew"]
    with ExitStack() as containers:
        checks = []
        for port, (name, service) in enumerate(services.items(), 7700):
            ports = [f"{LOOPBACK}:{one}:{one}" for one in {"ingest": [port, 7704], "console": [7705]}.get(name, [port])]
            assert (service["ports"], service.get("volumes", [])[:1]) == (
                ports,
                [f"{name}:/data"] * (name != "console"),
            )
            settings = environment(
                **{key: on_this_machine(value, name) for key, value in service["environment"].items()}
            )
            containers.enter_context(
                running(*(on_this_machine(word, name) for word in service["command"]), env=settings)
            )
            checks.append((service["healthcheck"]["test"], settings))
        # A check is a process, and many would take the cores from the services that are starting.
        for port in range(PORT_COUNT):
            await_port(first_port + port)
        for words, settings in checks:
            assert words[:2] == ["CMD", "askew"]
            eventually(
                lambda words=words, settings=settings: askew(*words[2:], env=settings, status=None).returncode == 0
            )
        with pytest.raises(Unauthenticated):
            stack.ingest_status()
        stack.client = containers.enter_context(Client(stack.address))
        story = Story()
        story.train(stack, slack.url)
        story.play(stack, 400, 470)
        assert "host=web-b" in eventually(lambda: slack.messages)[0]["text"]


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_install_the_same_files_elsewhere_which_run_the_demo(tmp_path):
    # Nothing may be imported from this checkout.
    alone = environment(PYTHONPATH=str(STARTUP))

    def run(*words, folder=tmp_path):
        done = subprocess.run(list(map(str, words)), cwd=folder, env=alone, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    # Only what the Dockerfile copies, so that this shows it to be enough.
    source = tmp_path / "source"
    source.mkdir()
    copy_sources = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))
    for line in re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        for name in line.split():
            (copy_sources if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "--message", "test"]):
        run(*git, *words, folder=source)
    run(sys.executable, "-m", "venv", "venv")
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", source)

    def install(package):
        """Give the name and hash of each file, but for the note of where they came from."""
        run(*pip, "install", "--no-compile", "--constraint", source / "constraints.txt", package)
        (record,) = tmp_path.glob("venv/lib/*/site-packages/askew-*.dist-info/RECORD")
        return {line for line in record.read_text().splitlines() if "direct_url.json" not in line}

    from_wheel = install(next(tmp_path.glob("askew-*.whl")))
    run(*pip, "uninstall", "--yes", "askew")
    assert install(f"git+{source.as_uri()}") == from_wheel
    done = run(tmp_path / "venv/bin/askew", "demo")
    assert "Incidents: 0." in done.stderr
    titles = re.findall(r"\[(\w+)\] cpu_vs_orders: cpu_usage host=web-b", done.stdout)
    assert titles == ["CRITICAL", "CRITICAL", "RESOLVED", "RESOLVED"]

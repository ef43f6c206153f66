"""The manual's examples run, and it names every key and command."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer

from askew.cli import app
from askew.client import Client
from askew.specs.load import load_config
from askew.v1 import spec_pb2
from tests.support.processes import ROOT, askew, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_examples_run_in_order(stack, slack, tmp_path, monkeypatch):
    stack.start()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.url)
    options = {"cwd": tmp_path, "env": environment(ASKEW_ADDRESS=stack.address)}
    blocks = [block for page in PAGES for block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)]
    for language, code in blocks:
        if language == "yaml":
            (tmp_path / "example.yml").write_text(code)
            load_config(tmp_path / "example.yml")
        elif language == "python":
            subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True, **options)
        for program, *arguments in map(shlex.split, code.splitlines()) if language == "sh" else ():
            if program == "python":
                subprocess.run([sys.executable, *arguments], check=True, **options)
            elif arguments != ["serve"]:
                askew(*arguments, **options)
    assert {language for language, _ in blocks} == {"text", "sh", "python", "yaml"}


@pytest.mark.parametrize("message", sorted(set(spec_pb2.DESCRIPTOR.message_types_by_name) - {"Config"}))
def test_every_key_is_documented(message):
    text = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in getattr(spec_pb2, message).DESCRIPTOR.fields_by_name if f"`{key}`" not in text] == []


def test_every_command_and_client_method_is_documented():
    text = (ROOT / "docs/clients.md").read_text()
    assert [name for name in typer.main.get_command(app).commands if f"`askew {name}" not in text] == []
    assert [name for name in vars(Client) if not name.startswith("_") and f"`{name}`" not in text] == ["close"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

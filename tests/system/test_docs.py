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
from askew.v1.config_pb2 import Config
from tests.support.processes import ROOT, askew, environment
from tests.support.stack import eventually

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES[1:])


@pytest.mark.timeout(600)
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
    eventually(lambda: "host=web-b is 53.0" in str(slack.messages))  # As the README promises.
    assert {language for language, _ in blocks} == {"text", "sh", "python", "yaml"}


def keys_under(message, seen):
    seen.add(message)
    for field in message.fields:
        if not message.GetOptions().map_entry:
            yield field.name
        if field.message_type not in (None, *seen) and field.message_type.file.package == "askew.v1":
            yield from keys_under(field.message_type, seen)


def test_every_key_is_documented():
    keys = set(keys_under(Config.DESCRIPTOR, set())) - set(Config.DESCRIPTOR.fields_by_name)
    assert "group_wait" in keys
    assert [key for key in sorted(keys) if f"`{key}`" not in MANUAL] == []


def test_every_command_and_client_method_is_documented():
    assert [name for name in typer.main.get_command(app).commands if f"`askew {name}" not in MANUAL] == []
    methods = {name for name in dir(Client) if not name.startswith("_")} - {"close"}
    assert [name for name in sorted(methods) if f"`{name}`" not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", one.lower().replace(" ", "-")) for one in headings], name

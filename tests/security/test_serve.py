import psutil

from askew.runtime.settings import PROCESSES
from tests.support.processes import askew, environment, running
from tests.support.security import only_settings
from tests.support.stack import Stack, Story, eventually


def test_serving_beyond_loopback_without_credentials_starts_nothing(stack, tmp_path):
    options = ["--host", "0.0.0.0", "--port", stack.address.rpartition(":")[2], "--data", tmp_path / "data"]
    assert "askew tokens askew.env" in askew("serve", *options, env=environment(), status=2, timeout=60).stderr
    assert not (tmp_path / "data").exists()


def test_the_story_runs_with_every_safeguard_on_and_no_token_is_shown(keys, tmp_path, slack):
    (tmp_path / "askew.env").write_text("".join(f"{name}={value}\n" for name, value in keys.settings.items()))
    log, story = tmp_path / "log", Story()
    with only_settings(ASKEW_SECRETS_FILE=str(tmp_path / "askew.env")), Stack(tmp_path) as stack, log.open("w") as out:
        port = stack.address.rpartition(":")[2]
        with running("serve", "--data", tmp_path / "data", "--port", port, stdout=out, stderr=out) as process:
            eventually(lambda: "The console is at https://askew.test:" in log.read_text())
            story.train(stack, slack.url)
            story.play(stack, 400, 470)
            assert "host=web-b" in eventually(lambda: slack.messages)[0]["text"]
            shown = askew("status", "--address", stack.address, *(f"--only={name}" for name in PROCESSES)).stdout
            assert shown.count("  ready") == len(PROCESSES)
            shown += str([child.cmdline() for child in psutil.Process(process.pid).children(recursive=True)])
    assert [role for role, token in keys.tokens.items() if token in shown + log.read_text()] == []
    assert "Traceback" not in log.read_text()
